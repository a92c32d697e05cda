//! The annotation signals of EDF+ and BDF+.
//!
//! Each record holds lists of the form `+onset[\x15duration]\x14text\x14text\x14\0`. The first list
//! of the first annotation signal starts with an empty text, and gives the record's own onset.

use anyhow::{Context, Result};

use super::records::{RecordLayout, SignalField};
use crate::event::Event;
use crate::formats::event_list::EventList;
use crate::table::decode_text;

const TEXT_SEPARATOR: u8 = 0x14;
const DURATION_SEPARATOR: u8 = 0x15;

struct AnnotationList<'a> {
    /// NaN if it is not a number.
    onset_seconds: f64,
    duration_seconds: f64,
    texts: &'a [u8],
}

impl<'a> AnnotationList<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (times, texts) = bytes.split_at(memchr::memchr(TEXT_SEPARATOR, bytes)?);
        let mut times = times
            .split(|&byte| byte == DURATION_SEPARATOR)
            .map(|number| fast_float2::parse(number.trim_ascii()).ok());
        Some(Self {
            onset_seconds: times.next()?.unwrap_or(f64::NAN),
            duration_seconds: times.next().flatten().unwrap_or(0.0),
            texts: &texts[1..],
        })
    }

    fn is_record_onset(&self) -> bool {
        self.texts
            .first()
            .is_none_or(|&byte| byte == TEXT_SEPARATOR)
    }
}

/// Adds the annotations in `fields` to `events`. If the file `is_discontinuous`, also returns the
/// onset of each record. As in MNE, times count from the first record's onset.
pub fn read_annotations(
    records: &RecordLayout,
    fields: &[SignalField],
    is_discontinuous: bool,
    events: &mut EventList,
) -> Result<Vec<f64>> {
    let mut record_onsets = Vec::new();
    let mut origin_seconds = 0.0;
    for (field_index, &field) in fields.iter().enumerate() {
        records.visit_field(field, |record_index, bytes| {
            // Most of the field is padding, which starts at the first empty list.
            let mut lists = bytes
                .split(|&byte| byte == 0)
                .take_while(|list| !list.is_empty())
                .filter_map(AnnotationList::parse)
                .peekable();
            if field_index == 0 {
                let first_list = lists.peek().filter(|list| list.onset_seconds.is_finite());
                if record_index == 0
                    && let Some(list) = first_list
                    && (is_discontinuous || list.is_record_onset())
                {
                    origin_seconds = list.onset_seconds;
                }
                if is_discontinuous {
                    let list = first_list.with_context(|| {
                        format!("it has gaps, but record {record_index} has no onset")
                    })?;
                    record_onsets.push(list.onset_seconds - origin_seconds);
                }
            }
            for list in lists {
                let texts = list.texts.split(|&byte| byte == TEXT_SEPARATOR);
                for text in texts.filter(|text| !text.is_empty()) {
                    events.push(Event::new(
                        list.onset_seconds - origin_seconds,
                        list.duration_seconds,
                        &decode_text(text),
                    ))?;
                }
            }
            Ok(())
        })?;
    }
    Ok(record_onsets)
}
