//! Explicit thresholds, gaps and statistics, against brute force and closed forms.

use std::collections::BTreeSet;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::simulation::analyze_spikes;
use super::simulation::create_settings;
use crate::{BurstSettings, InvalidSpike, SpikeList};

const CHANNEL_COUNT: usize = 5;
/// The first two segments touch, as trials do.
const SEGMENTS: [Range<u64>; 3] = [0..200, 200..350, 360..500];

fn create_spike_list(spikes: &BTreeSet<(u64, u64)>) -> SpikeList<'static> {
    let frames = spikes.iter().map(|&(frame, _)| frame).collect();
    let channels = spikes.iter().map(|&(_, channel)| channel as u32).collect();
    SpikeList::new(frames, channels, CHANNEL_COUNT, SEGMENTS.to_vec()).unwrap()
}

/// Returns up to 300 random spikes, of which about half are in a few clusters.
fn generate_spikes(rng: &mut SmallRng) -> BTreeSet<(u64, u64)> {
    let mut spikes = BTreeSet::new();
    for _ in 0..rng.random_range(0..300) {
        let frame = if rng.random() {
            rng.random_range(0..500)
        } else {
            [0, 90, 190, 345, 480][rng.random_range(0..5)] + rng.random_range(0..20)
        };
        if SEGMENTS.iter().any(|segment| segment.contains(&frame)) {
            spikes.insert((frame, rng.random_range(0..CHANNEL_COUNT as u64)));
        }
    }
    spikes
}

/// Returns the first and last frame of each burst, by deciding for each pair of consecutive times
/// whether a run or a merge joins them.
fn find_bursts_by_brute_force(
    times: &BTreeSet<u64>,
    spike_count: u32,
    threshold: u64,
    merge_interval: u64,
) -> Vec<[u64; 2]> {
    let mut bursts = Vec::new();
    for segment in SEGMENTS {
        let times: Vec<u64> = times.range(segment).copied().collect();
        let runs: Vec<&[u64]> = times
            .windows(spike_count as usize)
            .filter(|run| run[run.len() - 1] - run[0] <= threshold)
            .collect();
        let mut burst_times = times.clone();
        burst_times.retain(|time| runs.iter().any(|run| run.contains(time)));
        let is_joined = |first: &u64, next: &u64| {
            next - first <= merge_interval
                || runs
                    .iter()
                    .any(|run| run.contains(first) && run.contains(next))
        };
        for group in burst_times.chunk_by(is_joined) {
            bursts.push([group[0], group[group.len() - 1]]);
        }
    }
    bursts
}

#[test]
fn explicit_thresholds_match_brute_force() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..200 {
        let spikes = generate_spikes(&mut rng);
        let spike_count = rng.random_range(2..12);
        let threshold = rng.random_range(1..30);
        let merge_interval = rng.random_range(0..30);
        let mut settings = create_settings(1000.0);
        settings.bursts = BurstSettings {
            spike_count: Some(spike_count),
            threshold: Some(threshold),
            merge_interval,
            channel_spike_count: 3,
            channel_threshold: Some(threshold),
            ..settings.bursts
        };
        let activity = analyze_spikes(&create_spike_list(&spikes), &settings);

        let times = spikes.iter().map(|&(frame, _)| frame).collect();
        let mut expected = Vec::new();
        for [first, last] in
            find_bursts_by_brute_force(&times, spike_count, threshold, merge_interval)
        {
            let inside = spikes.range((first, 0)..(last + 1, 0));
            let channels: BTreeSet<u64> = inside.clone().map(|&(_, channel)| channel).collect();
            if channels.len() >= 3 {
                expected.push((first, last, inside.count() as u64, channels.len() as u32));
            }
        }
        let actual = activity.network.bursts.iter().map(|entry| {
            let burst = entry.burst;
            (
                burst.first_frame,
                burst.last_frame,
                entry.spike_count,
                entry.channel_count,
            )
        });
        assert_eq!(Vec::from_iter(actual), expected);

        for (index, channel) in (0..).zip(&activity.channels) {
            let train = spikes.iter().filter(|spike| spike.1 == index);
            let times = train.map(|&(frame, _)| frame).collect();
            let bursts = channel.bursts.iter();
            assert_eq!(
                Vec::from_iter(bursts.map(|(burst, _)| [burst.first_frame, burst.last_frame])),
                find_bursts_by_brute_force(&times, 3, threshold, 0)
            );
        }
    }
}

#[test]
fn automatic_bursts_are_ordered_and_cross_no_gap() {
    let mut rng = SmallRng::seed_from_u64(2);
    let mut burst_count = 0;
    for _ in 0..300 {
        let mut settings = create_settings(1000.0);
        settings.bursts.max_threshold = rng.random_range(1..40);
        settings.bursts.spike_count = rng.random_bool(0.3).then(|| rng.random_range(2..30));
        let activity = analyze_spikes(&create_spike_list(&generate_spikes(&mut rng)), &settings);
        let mut end_frame = 0;
        for entry in activity.network.bursts {
            let burst = entry.burst;
            let segment = &SEGMENTS[burst.segment_index];
            assert!(
                end_frame.max(segment.start) <= burst.first_frame,
                "{burst:?}"
            );
            assert!(burst.first_frame < burst.last_frame && burst.last_frame < segment.end);
            end_frame = burst.last_frame + 1;
            burst_count += 1;
        }
    }
    assert!(burst_count > 20, "only {burst_count} bursts were checked");
}

#[test]
fn recording_without_spikes_has_only_counts() {
    let activity = analyze_spikes(
        &create_spike_list(&BTreeSet::new()),
        &create_settings(1000.0),
    );
    assert_eq!(activity.observed_seconds, 0.49);
    assert_eq!(activity.active_channel_count, 0);
    assert_eq!(activity.rates.median_hz, None);
    assert_eq!(activity.network_statistics.bursts_per_minute, Some(0.0));
    assert_eq!(activity.network_statistics.spike_fraction, None);
}

#[test]
fn invalid_spike_is_refused() {
    for (frame, channel) in [(99, 0), (355, 0), (500, 0), (101, 5)] {
        let frames = vec![100, frame].into();
        let channels = vec![0, channel].into();
        let list = SpikeList::new(frames, channels, CHANNEL_COUNT, SEGMENTS.to_vec());
        assert_eq!(list.err(), Some(InvalidSpike { frame, channel }));
    }
}
