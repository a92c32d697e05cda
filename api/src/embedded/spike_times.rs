//! Reads the input of a run on spike times again, since such a run stores no copy of them.

use anyhow::Result;
use corral_dataset::{DEFAULT_SPIKE_SAMPLE_RATE, LocalFileSystem, Source};

use super::input::RecordingInput;

/// Returns the time in seconds and the channel index of each spike. `settings_json` is the `job`
/// of a `run.json`. If its input was not a file, `input` must be that input.
pub fn read_spike_times(
    settings_json: &str,
    input: Option<RecordingInput>,
) -> Result<Vec<[f64; 2]>> {
    let mut source: Source = serde_json::from_str(settings_json)?;
    source.options.borrowed_input = input.and_then(RecordingInput::into_borrowed);
    // The positions are not needed, and their file may have been temporary.
    source.options.layout = None;
    let recording = source.open_spikes(&LocalFileSystem)?;
    let rate = recording.sample_rate.unwrap_or(DEFAULT_SPIKE_SAMPLE_RATE);
    let segments = &recording.info.segments;
    let rows = recording
        .dataset
        .read_f64(0..recording.dataset.shape().row_count)?;
    let spikes = rows.as_chunks().0.iter().map(|&[frame, channel]| {
        let frame = frame as u64;
        let next_index = segments.partition_point(|segment| segment.frames.start <= frame);
        [
            segments[next_index.saturating_sub(1)].seconds_at(frame, rate),
            channel,
        ]
    });
    Ok(spikes.collect())
}
