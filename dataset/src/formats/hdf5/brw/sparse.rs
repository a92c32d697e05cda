//! Event-based compression: a well stores each channel only in snippets around detected events.
//!
//! Each block of the recording is a list of channel records: an electrode index and a byte length,
//! both 32-bit, and then snippets. A snippet is a 64-bit start and end frame, and 16-bit samples.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::median;

use super::settings::Settings;
use crate::channel::Channel;
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::formats::hdf5::file::Hdf5Reader;
use crate::formats::hdf5::samples::open_table;
use crate::storage::{
    CachePolicy, ChunkedTable, ColumnRun, FrameBuffer, ReadAt, RowBands, Table, TableBytes,
    TableLayout,
};
use crate::stream::Stream;

pub const SPARSE_DATASET: &str = "EventsBasedSparseRaw";
const SAMPLE_BYTES: usize = 2;
/// The noise table has an entry for each channel and block. This many evenly spaced parts of it are
/// read, each with twice as many entries as there are channels.
const NOISE_PART_COUNT: u64 = 16;

/// Opens the snippets as a signal that is at its baseline between them, and gives `channels` the
/// noise that the recorder measured.
pub fn open_sparse_samples(
    reader: &Hdf5Reader,
    well: &str,
    settings: &Settings,
    blocks: &[Range<u64>],
    electrodes: &[usize],
    channels: &mut [Channel],
) -> Result<Stream> {
    let path = format!("{well}/{SPARSE_DATASET}");
    let dataset = reader.open_dataset(&path)?;
    let offsets = reader.read_numbers(&format!("{path}TOC"))?;
    let mut offsets: Vec<u64> = offsets.into_iter().map(|offset| offset as u64).collect();
    offsets.push(dataset.num_elements()?);
    let bytes = TableBytes(open_table(reader, &dataset, true)?);
    ensure!(
        bytes.0.layout().frame_bytes() == 1 && offsets.len() > blocks.len() && offsets.is_sorted(),
        "{path} must hold bytes, and {path}TOC an ascending offset for each of the {} blocks in /TOC",
        blocks.len()
    );
    let [digital_min, digital_max] = settings.digital_limits;
    let baseline = digital_min.midpoint(digital_max + 1.0);
    ensure!(
        baseline.is_finite(),
        "its settings give no digital range, whose middle is the baseline between its snippets"
    );

    // The blocks that a truncated file still has.
    let stored_block_count = offsets[1..=blocks.len()].partition_point(|&end| end <= bytes.size());
    let mut first_rows = vec![0];
    for block in blocks {
        first_rows.push(first_rows[first_rows.len() - 1] + (block.end - block.start));
    }
    let declared_frames = first_rows[blocks.len()];
    let layout = TableLayout {
        row_count: first_rows[stored_block_count],
        column_count: electrodes.len(),
        encoding: Encoding::little_endian(Dtype::Uint16),
    };
    let columns_by_electrode: HashMap<usize, usize> = electrodes.iter().copied().zip(0..).collect();
    let deviations = read_noise(reader, well, &columns_by_electrode, channels.len())?;
    for (channel, deviation) in channels.iter_mut().zip(deviations) {
        channel.recorded_noise = Some(deviation * channel.gain.abs());
    }
    let decoder = BlockDecoder {
        bytes,
        offsets,
        blocks: blocks[..stored_block_count].to_vec(),
        columns_by_electrode,
        layout,
        baseline: (baseline as u16).to_le_bytes(),
    };
    first_rows.truncate(stored_block_count);
    let load_chunk = move |block_index, _| decoder.decode_block(block_index);
    let bands = RowBands::Explicit(first_rows);
    let table = ChunkedTable::new(layout, bands, CachePolicy::Recent, load_chunk);
    let mut stream = Stream::new(Arc::new(table));
    stream.warn_if_truncated(declared_frames);
    stream.add_finding(
        FindingKind::Assumption,
        "the file stores only snippets around events, and the signal between them is read as the \
         baseline: r compares the snippets, and differs from r of the full signal; --spike-threshold uses the \
         noise that the recorder measured",
    );
    Ok(stream)
}

/// Returns the median standard deviation of each channel's noise, in sample steps. A channel
/// without an entry gets the median of the others, and all get 0 if the file has no entry.
fn read_noise(
    reader: &Hdf5Reader,
    well: &str,
    columns_by_electrode: &HashMap<usize, usize>,
    channel_count: usize,
) -> Result<Vec<f64>> {
    let mut deviations_by_column = vec![Vec::new(); channel_count];
    let deviation_path = format!("{well}/NoiseStdDev");
    let electrode_path = ["NoiseChIdxs", "NoisePlateElIdxs"]
        .into_iter()
        .map(|name| format!("{well}/{name}"))
        .find(|path| reader.has_member(path) && reader.has_member(&deviation_path));
    if let Some(electrode_path) = electrode_path {
        let open_column = |path| open_table(reader, &reader.open_dataset(path)?, true);
        let electrodes = open_column(&electrode_path)?;
        let deviations = open_column(&deviation_path)?;
        let entry_count = electrodes.layout().row_count;
        let entry_count = entry_count.min(deviations.layout().row_count);
        let part_length = 2 * channel_count.max(1) as u64;
        let step = entry_count.div_ceil(NOISE_PART_COUNT).max(part_length);
        for start in (0..entry_count).step_by(step as usize) {
            let rows = start..entry_count.min(start + part_length);
            let part = electrodes.read_column_f64(rows.clone(), 0)?;
            for (electrode, deviation) in part.into_iter().zip(deviations.read_column_f64(rows, 0)?)
            {
                if let Some(&column) = columns_by_electrode.get(&(electrode as usize))
                    && deviation > 0.0
                    && deviation.is_finite()
                {
                    deviations_by_column[column].push(deviation);
                }
            }
        }
    }
    let find_median = |values: &mut Vec<f64>| (!values.is_empty()).then(|| median(values));
    let medians: Vec<_> = deviations_by_column.iter_mut().map(find_median).collect();
    let typical = find_median(&mut medians.iter().flatten().copied().collect()).unwrap_or(0.0);
    Ok(medians
        .iter()
        .map(|value| value.unwrap_or(typical))
        .collect())
}

struct BlockDecoder {
    bytes: TableBytes,
    /// The offset of each block in `bytes`, and the end of the last.
    offsets: Vec<u64>,
    /// The frames of each block, on the clock that the snippets use.
    blocks: Vec<Range<u64>>,
    columns_by_electrode: HashMap<usize, usize>,
    layout: TableLayout,
    baseline: [u8; SAMPLE_BYTES],
}

impl BlockDecoder {
    fn decode_block(&self, block_index: usize) -> Result<Arc<dyn Table>> {
        let frames = &self.blocks[block_index];
        let mut block = SparseBlock {
            layout: self.layout.with_row_count(frames.end - frames.start),
            baseline: self.baseline,
            snippets: Vec::new(),
            samples: Vec::new(),
            max_snippet_rows: 0,
        };
        // A snippet of a neighboring block may reach into this one.
        for index in block_index.saturating_sub(1)..self.blocks.len().min(block_index + 2) {
            let offset = self.offsets[index];
            let bytes = self
                .bytes
                .read_to_vec(offset, self.offsets[index + 1] - offset)?;
            self.collect_snippets(&bytes, frames, &mut block)
                .with_context(|| format!("block {index} of {SPARSE_DATASET} is corrupt"))?;
        }
        block.snippets.sort_by_key(|snippet| snippet.rows.start);
        Ok(Arc::new(block))
    }

    /// Adds to `block` the parts of the snippets in `bytes` that are within `frames`.
    fn collect_snippets(
        &self,
        mut bytes: &[u8],
        frames: &Range<u64>,
        block: &mut SparseBlock,
    ) -> Result<()> {
        while !bytes.is_empty() {
            let electrode = u32::from_le_bytes(take_bytes(&mut bytes, 4)?.try_into()?);
            let length = u32::from_le_bytes(take_bytes(&mut bytes, 4)?.try_into()?);
            let mut record = take_bytes(&mut bytes, length as usize)?;
            let column = self.columns_by_electrode.get(&(electrode as usize));
            let &column = column
                .with_context(|| format!("electrode {electrode} is not among the stored ones"))?;
            while !record.is_empty() {
                let start = i64::from_le_bytes(take_bytes(&mut record, 8)?.try_into()?);
                let end = i64::from_le_bytes(take_bytes(&mut record, 8)?.try_into()?);
                ensure!(start <= end, "a snippet has the frames {start} to {end}");
                let sample_bytes = (end.abs_diff(start) as usize).saturating_mul(SAMPLE_BYTES);
                let samples = take_bytes(&mut record, sample_bytes)?;
                let [first_frame, end_frame] =
                    [start, end].map(|frame| (frame.max(0) as u64).clamp(frames.start, frames.end));
                if first_frame < end_frame {
                    let skipped_count = (first_frame as i64).abs_diff(start) as usize;
                    let rows = first_frame - frames.start..end_frame - frames.start;
                    block.push_snippet(column, rows, &samples.as_chunks().0[skipped_count..]);
                }
            }
        }
        Ok(())
    }
}

fn take_bytes<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    let available = bytes.len();
    bytes
        .split_off(..length)
        .with_context(|| format!("a field needs {length} bytes, but {available} remain"))
}

struct Snippet {
    column: usize,
    rows: Range<u64>,
    /// The index of its first sample in [`SparseBlock::samples`].
    first_sample: usize,
}

/// One block, which is expanded only as it is read.
struct SparseBlock {
    layout: TableLayout,
    baseline: [u8; SAMPLE_BYTES],
    /// In order of their first row.
    snippets: Vec<Snippet>,
    samples: Vec<[u8; SAMPLE_BYTES]>,
    max_snippet_rows: u64,
}

impl SparseBlock {
    fn push_snippet(&mut self, column: usize, rows: Range<u64>, samples: &[[u8; SAMPLE_BYTES]]) {
        let row_count = rows.end - rows.start;
        self.max_snippet_rows = self.max_snippet_rows.max(row_count);
        self.snippets.push(Snippet {
            column,
            rows,
            first_sample: self.samples.len(),
        });
        self.samples
            .extend_from_slice(&samples[..row_count as usize]);
    }
}

impl Table for SparseBlock {
    fn layout(&self) -> TableLayout {
        self.layout
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        let frame_length = output.row_bytes / SAMPLE_BYTES;
        let (output, _) = output.bytes.as_chunks_mut();
        for frame in output.chunks_exact_mut(frame_length) {
            for run in runs {
                frame[run.target_columns()].fill(self.baseline);
            }
        }
        let mut column_pairs: Vec<(usize, usize)> = runs
            .iter()
            .flat_map(|run| run.source_columns().zip(run.target_columns()))
            .collect();
        column_pairs.sort_unstable();

        let earliest_start = rows.start.saturating_sub(self.max_snippet_rows);
        let [first_index, end_index] = [earliest_start, rows.end].map(|row| {
            self.snippets
                .partition_point(|snippet| snippet.rows.start < row)
        });
        for snippet in &self.snippets[first_index..end_index] {
            let samples = &self.samples[snippet.first_sample..];
            let first_pair = column_pairs.partition_point(|&(source, _)| source < snippet.column);
            let pairs = column_pairs[first_pair..].iter();
            for &(_, target) in pairs.take_while(|&&(source, _)| source == snippet.column) {
                for row in snippet.rows.start.max(rows.start)..snippet.rows.end.min(rows.end) {
                    output[(row - rows.start) as usize * frame_length + target] =
                        samples[(row - snippet.rows.start) as usize];
                }
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        1
    }
}
