//! Numbers the recordings that are different times of one file and stream.

use std::collections::{HashMap, HashSet};

use crate::study::discovery::DiscoveredRecording;
use crate::study::history::{KnownRecording, extract_time_settings};
use crate::study::settings::REPEAT_KEY;

/// Sets each recording's `repeat_index`. One that selects the same time as one of `finished` takes
/// its index, and so keeps its name and results when rows are sorted or removed. The others take the
/// lowest free indices, in the manifest's order.
pub fn assign_repeat_indices(recordings: &mut [DiscoveredRecording], finished: &[KnownRecording]) {
    let mut finished_by_source = HashMap::<_, Vec<&KnownRecording>>::new();
    for known in finished {
        let key = (known.path.clone(), known.stream.clone());
        finished_by_source.entry(key).or_default().push(known);
    }
    let mut recordings_by_source = HashMap::<_, Vec<&mut DiscoveredRecording>>::new();
    for recording in recordings {
        let source = &recording.source;
        let key = (source.path.clone(), source.options.stream.clone());
        recordings_by_source.entry(key).or_default().push(recording);
    }
    for (key, repeats) in recordings_by_source {
        number_repeats(
            repeats,
            &finished_by_source.remove(&key).unwrap_or_default(),
        );
    }
}

/// All of `repeats` and `finished` have one file and stream.
fn number_repeats(repeats: Vec<&mut DiscoveredRecording>, finished: &[&KnownRecording]) {
    let mut used_indices = HashSet::new();
    let mut new_repeats = Vec::new();
    for recording in repeats {
        let job = recording.job.as_ref().ok();
        let time_settings = job.map(|job| extract_time_settings(&job.plan.settings));
        let known = finished.iter().find(|known| {
            known.time_settings == time_settings && !used_indices.contains(&known.repeat_index)
        });
        match known {
            Some(known) => {
                used_indices.insert(known.repeat_index);
                set_repeat_index(recording, known.repeat_index);
            }
            None => new_repeats.push(recording),
        }
    }
    let free_indices = (0..).filter(|index| !used_indices.contains(index));
    for (recording, index) in new_repeats.into_iter().zip(free_indices) {
        set_repeat_index(recording, index);
    }
}

fn set_repeat_index(recording: &mut DiscoveredRecording, index: usize) {
    recording.repeat_index = index;
    if index > 0
        && let Ok(job) = &mut recording.job
    {
        job.plan.settings[REPEAT_KEY] = index.into();
    }
}
