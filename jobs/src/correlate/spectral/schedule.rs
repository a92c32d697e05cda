//! The distinct epochs of a job's windows, and where their records are in the intermediate file.
//!
//! The file has one region for each band and each block of channels. Within a region, the records of
//! any window are consecutive, and overlapping windows whose epochs coincide share theirs.

use std::ops::Range;

use anyhow::Result;
use corral_common::{bail_usage, format_thousands};

use super::record::compute_record_bytes;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spectral_plan::SpectralPlan;
use crate::correlate::windows::Windows;
use crate::network::TARGET_PARTITION_COUNT;

/// Limits the coordinator's lists of windows and of epochs to about 1 GB.
const MAX_COUNT: usize = 20_000_000;
/// A batch of this many samples outweighs the cost of leasing it.
const MIN_BATCH_SAMPLES: u64 = 1 << 20;
/// A batch's records are at most this large, unless it has only one epoch.
const MAX_BATCH_BYTES: u64 = 8 << 20;

/// The epochs that the `epoch_spectra` stage transforms.
pub struct EpochSchedule {
    /// The epoch of each record of a region.
    epochs: Vec<Span>,
    /// The records of each window.
    window_records: Vec<Range<u32>>,
    /// The records in the order of their epochs' first frames.
    time_order: Vec<u32>,
    /// The part of `time_order` that each task of a block transforms.
    batches: Vec<Range<usize>>,
    /// Indexed by band, and then by block.
    regions: Vec<Vec<Region>>,
    /// The size of the intermediate file.
    pub size_bytes: u64,
}

struct Region {
    offset: u64,
    record_bytes: u64,
}

impl EpochSchedule {
    /// Lists the epochs of `windows`. Fails if they are too many.
    pub fn new(spec: &CorrelateSpec, plan: &SpectralPlan, windows: &Windows) -> Result<Self> {
        check_count(windows.window_count() as usize, "windows")?;
        let list_spans = |window: usize| windows.list_window_spans(window as u64);
        let window_count = windows.window_count() as usize;
        let (epochs, window_records) =
            assign_records(window_count, &list_spans, plan.epoch_frames)?;
        let mut time_order = Vec::from_iter(0..epochs.len() as u32);
        time_order.sort_by_key(|&record| epochs[record as usize].frames.start);

        let blocks = spec.list_channel_blocks();
        let mut size_bytes = 0;
        let mut regions = Vec::new();
        for bins in &plan.bands {
            let add_region = |channels: &Range<usize>| {
                let region = Region {
                    offset: size_bytes,
                    record_bytes: compute_record_bytes(spec, plan, channels.len(), bins.len()),
                };
                size_bytes += region.record_bytes * epochs.len() as u64;
                region
            };
            regions.push(Vec::from_iter(blocks.iter().map(add_region)));
        }

        let epoch_bytes: u64 = regions.iter().map(|band| band[0].record_bytes).sum();
        let batch_len = (MIN_BATCH_SAMPLES / blocks[0].len() as u64 / plan.epoch_frames)
            .max(epochs.len() as u64 / TARGET_PARTITION_COUNT)
            .min(MAX_BATCH_BYTES / epoch_bytes)
            .max(1);
        Ok(Self {
            batches: split_into_batches(&epochs, &time_order, batch_len as usize),
            epochs,
            window_records,
            time_order,
            regions,
            size_bytes,
        })
    }

    /// Returns the number of tasks for each block of channels.
    pub fn count_batches(&self) -> u64 {
        self.batches.len() as u64
    }

    /// Returns the epochs of batch `index`, in time order. They are in one segment.
    pub fn list_batch_epochs(&self, index: u64) -> Vec<Span> {
        let records = self.get_batch_records(index).iter();
        records
            .map(|&record| self.epochs[record as usize].clone())
            .collect()
    }

    /// Returns the bytes that batch `index` of `block` writes: for each epoch, a record in each band.
    pub fn locate_batch(&self, index: u64, block: usize) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for &record in self.get_batch_records(index) {
            for band in &self.regions {
                let bytes = band[block].locate_records(record..record + 1);
                match ranges.last_mut() {
                    Some(last) if last.end == bytes.start => last.end = bytes.end,
                    _ => ranges.push(bytes),
                }
            }
        }
        ranges
    }

    /// Returns the bytes that hold the records of `window`.
    pub fn locate_window(&self, window: u64, band: usize, block: usize) -> Range<u64> {
        self.regions[band][block].locate_records(self.window_records[window as usize].clone())
    }

    fn get_batch_records(&self, index: u64) -> &[u32] {
        &self.time_order[self.batches[index as usize].clone()]
    }
}

impl Region {
    fn locate_records(&self, records: Range<u32>) -> Range<u64> {
        let locate = |record: u32| self.offset + u64::from(record) * self.record_bytes;
        locate(records.start)..locate(records.end)
    }
}

fn check_count(count: usize, noun: &str) -> Result<()> {
    if count > MAX_COUNT {
        bail_usage!(
            "the job would have over {} {noun}, which is the limit of a spectral measure\n  \
             help: give a longer --step or --epoch, or a shorter --duration",
            format_thousands(MAX_COUNT as u64)
        );
    }
    Ok(())
}

/// Returns the epoch of each record, and the records of each window.
fn assign_records(
    window_count: usize,
    list_spans: &dyn Fn(usize) -> Vec<Span>,
    epoch_frames: u64,
) -> Result<(Vec<Span>, Vec<Range<u32>>)> {
    // Windows of one span can share epochs if they start a whole number of epochs apart, so those
    // become neighbours. The windows of several spans have no key, and come first.
    let mut keyed_windows: Vec<(Option<[u64; 2]>, usize)> = Vec::new();
    for window in 0..window_count {
        let key = match &list_spans(window)[..] {
            [span] => Some([span.frames.start % epoch_frames, span.frames.start]),
            _ => None,
        };
        keyed_windows.push((key, window));
    }
    keyed_windows.sort_unstable();

    let mut epochs: Vec<Span> = Vec::new();
    let mut window_records = vec![0..0; window_count];
    // The previous window's key and its first record. All later records continue its epochs.
    let mut previous: Option<([u64; 2], usize)> = None;
    for (key, window) in keyed_windows {
        let mut first_record = epochs.len();
        if let (Some([phase, start]), Some(([previous_phase, previous_start], record))) =
            (key, previous)
            && phase == previous_phase
        {
            let skipped_count = ((start - previous_start) / epoch_frames) as usize;
            first_record = first_record.min(record + skipped_count);
        }
        let mut end_record = first_record;
        for span in list_spans(window) {
            let epoch_count = (span.frame_count() / epoch_frames) as usize;
            check_count(end_record + epoch_count, "epochs")?;
            let shared_frames = (epochs.len() - end_record).min(epoch_count) as u64 * epoch_frames;
            let unshared = span.subspan(shared_frames..span.frame_count());
            epochs.extend(unshared.iterate_epochs(epoch_frames));
            end_record += epoch_count;
        }
        window_records[window] = first_record as u32..end_record as u32;
        previous = key.map(|key| (key, first_record));
    }
    Ok((epochs, window_records))
}

/// Splits `time_order` into batches of at most `batch_len`. A task reads all frames from its first
/// epoch to its last, so a batch also ends at a segment's end, and before a gap as long as an epoch.
fn split_into_batches(epochs: &[Span], time_order: &[u32], batch_len: usize) -> Vec<Range<usize>> {
    let are_neighbors = |&first: &u32, &second: &u32| {
        let [first, second] = [first, second].map(|record| &epochs[record as usize]);
        first.segment == second.segment
            && second.frames.start < first.frames.end + first.frame_count()
    };
    let mut batches = Vec::new();
    let mut start = 0;
    for neighbors in time_order.chunk_by(are_neighbors) {
        for batch in neighbors.chunks(batch_len) {
            batches.push(start..start + batch.len());
            start += batch.len();
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH_FRAMES: u64 = 10;

    /// Asserts that each window's records are its epochs, and returns the number of records.
    fn count_records(windows: &[Vec<Range<u64>>]) -> usize {
        let list_spans = |window: usize| {
            let spans = windows[window].iter().cloned();
            Vec::from_iter(spans.map(|frames| Span::from_segment(0..1000).with_frames(frames)))
        };
        let (epochs, window_records) =
            assign_records(windows.len(), &list_spans, EPOCH_FRAMES).unwrap();
        for (window, records) in window_records.into_iter().enumerate() {
            let spans = list_spans(window);
            let expected = spans
                .iter()
                .flat_map(|span| span.iterate_epochs(EPOCH_FRAMES));
            let actual = &epochs[records.start as usize..records.end as usize];
            assert_eq!(actual, Vec::from_iter(expected), "window {window}");
        }
        epochs.len()
    }

    #[test]
    fn sliding_windows_share_the_epochs_that_coincide() {
        for (step, expected) in [(10, 11), (15, 26), (40, 32), (50, 32), (7, 32)] {
            let spans = (0..8).map(|window| window * step..window * step + 45);
            let windows = Vec::from_iter(spans.map(|frames| vec![frames]));
            assert_eq!(count_records(&windows), expected, "step {step}");
        }
    }

    #[test]
    fn nested_windows_and_windows_of_several_spans_have_their_own_epochs() {
        let mut windows = Vec::from_iter(
            [0..100, 20..40, 90..130, 20..40, 500..520].map(|frames| Vec::from([frames])),
        );
        windows.insert(2, vec![300..310, 0..10, 300..320]);
        assert_eq!(count_records(&windows), 13 + 2 + 4);
    }
}
