//! The automatic thresholds, on simulated cultures.

use super::simulation::analyze_spikes;
use super::simulation::{BurstShape, Culture, Envelope, create_settings};
use crate::channel_bursts::detect_channel_bursts;
use crate::network_bursts::detect_network_bursts;
use crate::{Activity, NetworkBurst};

const SAMPLE_RATE: f64 = 25_000.0;

const fn create_shape(
    envelope: Envelope,
    duration_seconds: f64,
    participation: f64,
    spike_count: usize,
) -> BurstShape {
    BurstShape {
        envelope,
        duration_seconds,
        participation,
        spike_count,
    }
}

const SHAPES: [BurstShape; 4] = [
    create_shape(Envelope::Uniform, 0.1, 0.4, 5),
    create_shape(Envelope::Decay, 0.5, 0.7, 9),
    create_shape(Envelope::Triangle, 0.35, 0.55, 8),
    create_shape(Envelope::Wave, 0.25, 0.9, 5),
];

fn analyze_culture(culture: &Culture) -> Activity {
    let spikes = culture.sample_spikes(SAMPLE_RATE);
    analyze_spikes(&spikes, &create_settings(SAMPLE_RATE))
}

fn detect_bursts(culture: &Culture, sample_rate: f64) -> Vec<NetworkBurst> {
    let spikes = culture.sample_spikes(sample_rate);
    detect_network_bursts(&spikes, &create_settings(sample_rate).bursts, &mut []).bursts
}

#[test]
fn planted_bursts_are_recovered_at_every_size_and_background_rate() {
    for (channel_count, burst_count) in [(16, 100), (60, 60), (512, 20), (4096, 4)] {
        for (seed, rate_hz) in (0..).zip([0.1, 1.0, 5.0]) {
            let mut culture = Culture::new(channel_count, 4.0 * burst_count as f64, seed);
            culture.add_background(rate_hz, 2);
            culture.add_network_bursts(burst_count, &SHAPES);
            let f1 = culture.compute_f1(&detect_bursts(&culture, SAMPLE_RATE), SAMPLE_RATE);
            assert!(
                f1 >= 0.95,
                "F1 is {f1} for {channel_count} channels at {rate_hz} Hz"
            );
        }
    }
}

#[test]
fn bounds_exclude_the_background_even_if_every_frame_has_a_spike() {
    let sample_rate = 1000.0;
    let mut culture = Culture::new(2000, 12.0, 1);
    culture.add_background(5.0, 1);
    culture.add_network_bursts(4, &SHAPES[..1]);
    let detected = detect_bursts(&culture, sample_rate);
    assert_eq!(detected.len(), 4);
    for (NetworkBurst { burst, .. }, planted) in detected.iter().zip(&culture.bursts) {
        let start_error = burst.first_frame as f64 / sample_rate - planted.start;
        let end_error = burst.last_frame as f64 / sample_rate - planted.end;
        assert!(
            start_error.abs().max(end_error.abs()) < 0.01,
            "{burst:?} {planted:?}"
        );
    }
}

#[test]
fn slowly_decaying_bursts_are_not_fragmented() {
    let mut culture = Culture::new(60, 400.0, 2);
    culture.add_background(0.5, 1);
    culture.add_network_bursts(40, &[create_shape(Envelope::Decay, 1.2, 0.9, 25)]);
    let f1 = culture.compute_f1(&detect_bursts(&culture, SAMPLE_RATE), SAMPLE_RATE);
    assert!(f1 >= 0.95, "F1 is {f1}");
}

#[test]
fn intense_bursts_of_a_few_channels_are_not_taken_for_the_background() {
    let mut culture = Culture::new(16, 200.0, 6);
    culture.add_background(0.1, 1);
    culture.add_network_bursts(30, &[create_shape(Envelope::Wave, 0.5, 0.3, 44)]);
    let f1 = culture.compute_f1(&detect_bursts(&culture, SAMPLE_RATE), SAMPLE_RATE);
    assert!(f1 >= 0.95, "F1 is {f1}");
}

#[test]
fn poisson_trains_have_no_bursts() {
    for (channel_count, duration_seconds) in [(16, 600.0), (60, 300.0), (4096, 10.0)] {
        for (seed, rate_hz) in (0..).zip([0.1, 1.0, 5.0]) {
            for inequality in [1, 3] {
                let mut culture = Culture::new(channel_count, duration_seconds, seed);
                culture.add_background(rate_hz, inequality);
                let activity = analyze_culture(&culture);
                let case = format!("{channel_count} channels at {rate_hz} Hz, {inequality}");
                assert_eq!(activity.network.bursts, [], "{case}");
                let burst_count = activity.channel_statistics.burst_count as usize;
                assert!(
                    burst_count <= 1 + channel_count / 200,
                    "{burst_count}: {case}"
                );
            }
        }
    }
}

#[test]
fn drifting_rate_is_not_a_burst() {
    let mut culture = Culture::new(256, 150.0, 7);
    culture.add_background(2.0, 1);
    // The rate rises steadily, to twice its initial value.
    for (time, _) in &mut culture.spikes {
        *time = 150.0 * ((1.0 + 3.0 * *time / 150.0).sqrt() - 1.0);
    }
    assert_eq!(detect_bursts(&culture, SAMPLE_RATE), []);
}

#[test]
fn independent_channel_bursts_are_found_and_are_not_network_bursts() {
    let mut culture = Culture::new(60, 300.0, 3);
    culture.add_channel_bursts(0.1, 10, 0.06);
    let planted_count = (culture.spikes.len() / 10) as f64;
    culture.add_background(2.0, 1);
    let activity = analyze_culture(&culture);
    assert_eq!(activity.network.bursts, []);
    let ratio = activity.channel_statistics.burst_count as f64 / planted_count;
    assert!((0.95..1.05).contains(&ratio), "{ratio}");
}

#[test]
fn channel_burst_is_found_if_its_segment_has_no_other_spikes() {
    let settings = create_settings(1000.0).bursts;
    for (segment_count, segment_frames) in [(1, 600_000), (40, 2000)] {
        let starts = (0..segment_count).map(|index| index * segment_frames);
        let segments = Vec::from_iter(starts.clone().map(|start| start..start + segment_frames));
        let train = Vec::from_iter(starts.flat_map(|start| (start + 500..start + 550).step_by(5)));
        let observed_frames = segment_count * segment_frames;
        let (_, bursts) = detect_channel_bursts(&train, &segments, observed_frames, &settings);
        assert_eq!(bursts.len(), segments.len());
        assert!(bursts.iter().all(|burst| burst.duration_frames() == 45));
    }
}

#[test]
fn poisson_train_in_part_of_the_recording_has_no_channel_bursts() {
    let mut culture = Culture::new(1, 100.0, 8);
    culture.add_background(20.0, 1);
    let train = culture.sample_spikes(SAMPLE_RATE).frames;
    let frame_count = (600.0 * SAMPLE_RATE) as u64;
    let segments = Vec::from_iter(Some(0..frame_count));
    let settings = create_settings(SAMPLE_RATE).bursts;
    let (_, bursts) = detect_channel_bursts(&train, &segments, frame_count, &settings);
    assert_eq!(bursts, []);
}

#[test]
fn simultaneous_artefact_is_not_a_burst() {
    let mut culture = Culture::new(60, 100.0, 4);
    culture.add_background(0.1, 1);
    culture
        .spikes
        .extend((0..60).map(|channel| (50.0, channel)));
    assert_eq!(detect_bursts(&culture, SAMPLE_RATE), []);
}

#[test]
fn threshold_adapts_if_n_is_given() {
    let mut culture = Culture::new(60, 200.0, 5);
    culture.add_background(4.0, 1);
    culture.add_network_bursts(30, &SHAPES[..1]);
    let mut settings = create_settings(SAMPLE_RATE).bursts;
    settings.spike_count = Some(20);
    let network = detect_network_bursts(&culture.sample_spikes(SAMPLE_RATE), &settings, &mut []);
    assert_eq!(network.run_spike_count, 20);
    assert!(network.threshold_frames < settings.max_threshold / 2);
    assert!(culture.compute_f1(&network.bursts, SAMPLE_RATE) >= 0.95);
}
