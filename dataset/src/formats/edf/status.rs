//! The `Status` signal of BioSemi's BDF files: 16 trigger inputs, followed by 8 status bits.

use anyhow::Result;

use super::records::{RecordLayout, SignalField};
use crate::event::Event;
use crate::formats::event_list::EventList;
use crate::timeline::{SegmentStart, push_segment_start};

/// The status bit that rises when saving starts, or resumes after a pause.
const NEW_EPOCH_BIT: u8 = 1;

/// Adds an event for each increase of the trigger code, as MNE's `find_events` does. Returns the
/// samples that follow a pause. `record_onsets` is empty if the records are contiguous.
pub fn read_status(
    records: &RecordLayout,
    field: SignalField,
    record_onsets: &[f64],
    events: &mut EventList,
) -> Result<Vec<SegmentStart>> {
    let mut epoch_starts = Vec::new();
    // No bit can rise from this value, so the first sample is neither a trigger nor a pause.
    let mut previous = [u8::MAX; 3];
    records.visit_field(field, |record_index, bytes| {
        // Most records are constant, which one comparison shows.
        if bytes.starts_with(&previous) && bytes[3..] == bytes[..bytes.len() - 3] {
            return Ok(());
        }
        let record_onset = record_onsets
            .get(record_index as usize)
            .copied()
            .unwrap_or(record_index as f64 * records.record_seconds);
        for (index, &sample) in (0..).zip(bytes.as_chunks::<3>().0) {
            let [low, high, status] = sample;
            let code = u16::from_le_bytes([low, high]);
            if code > u16::from_le_bytes([previous[0], previous[1]]) {
                let seconds = index as f64 * records.record_seconds / field.sample_count as f64;
                events.push(Event::new(record_onset + seconds, 0.0, &code.to_string()))?;
            }
            if status & !previous[2] & NEW_EPOCH_BIT != 0 {
                let frame = record_index * field.sample_count + index;
                push_segment_start(
                    &mut epoch_starts,
                    SegmentStart {
                        frame,
                        seconds: None,
                    },
                )?;
            }
            previous = sample;
        }
        Ok(())
    })?;
    Ok(epoch_starts)
}
