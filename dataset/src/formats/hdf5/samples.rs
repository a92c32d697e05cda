//! Opens a dataset as a table, or as a stream that reports the frames that were never written.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use corral_common::format_count;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::DataLayout;

use super::chunked::{ArrayFormat, ChunkedStorage, StoredTable};
use super::chunks::list_chunks;
use super::coverage::Coverage;
use super::file::Hdf5Reader;
use super::filters::check_filter;
use super::object::Dataset;
use super::sample_type::SampleType;
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::formats::fill_search::{FillSearch, TablePrefix, UnwrittenRows, exclude_final_fill};
use crate::formats::raw::open_frames;
use crate::image::ImageGrid;
use crate::storage::{ReadAt, StoredArray, Table, TableBytes};
use crate::stream::Stream;

/// Returns the grid of a dataset whose first axis is time, if it has at least two more axes.
pub fn get_image_grid(dataset: &Dataset) -> Option<ImageGrid> {
    let size = dataset
        .shape()
        .iter()
        .skip(1)
        .rev()
        .map(|&length| length as usize);
    (dataset.ndim() > 2).then(|| ImageGrid::from_size(size.collect()))
}

/// Opens `dataset`. Time is its first axis if `is_time_first`, or else the second of two axes.
/// The table ends with the last chunk that was written, and reading an unwritten chunk fails.
pub fn open_table(
    reader: &Hdf5Reader,
    dataset: &Dataset,
    is_time_first: bool,
) -> Result<Arc<dyn Table>> {
    let sample_type = SampleType::read(dataset)?;
    let stored = open_stored_table(reader, dataset, sample_type, is_time_first, None)?;
    Ok(sample_type.convert_table(stored.table))
}

/// Like [`open_table`], but for a signal: its unwritten frames are left out and reported.
pub fn open_samples(reader: &Hdf5Reader, dataset: &Dataset, is_time_first: bool) -> Result<Stream> {
    let samples = WrittenSamples::open(reader, dataset, is_time_first)?;
    let mut stream = samples.create_stream(samples.table.clone(), 1);
    stream.warn_if_truncated(samples.declared_rows);
    if let Some(limits) = samples.sample_type.get_reduced_limits() {
        stream.saturation_limits = Some(limits);
    }
    if !samples.unwritten_columns.is_empty() {
        let mut channels: Vec<_> = (0..stream.table.layout().column_count)
            .map(|column| stream.create_default_channel(column))
            .collect();
        for &column in &samples.unwritten_columns {
            channels[column].is_bad = true;
        }
        stream.channels = Some(channels);
        let count = format_count(samples.unwritten_columns.len() as u64, "channel");
        let message = format!("no sample was written for {count}");
        stream.add_finding(FindingKind::Truncated, message);
    }
    Ok(stream)
}

/// Like [`open_samples`], for a 1-D dataset of consecutive frames of 16-bit samples, which it may
/// declare as bytes. `declared_frames` is the length that other metadata gives.
pub fn open_interleaved_samples(
    reader: &Hdf5Reader,
    dataset: &Dataset,
    channel_count: usize,
    declared_frames: u64,
) -> Result<Stream> {
    let samples = WrittenSamples::open(reader, dataset, true)?;
    let stored = samples.table.layout();
    let mut encoding = stored.encoding;
    if stored.sample_bytes() == 1 {
        encoding = Encoding::little_endian(Dtype::Uint16);
    }
    let bytes = Arc::new(TableBytes(samples.table.clone()));
    let table = open_frames(bytes, 0, channel_count, encoding)?;
    let rows_per_frame = table.layout().frame_bytes() / stored.sample_bytes() as u64;
    let mut stream = samples.create_stream(table, rows_per_frame);
    stream.warn_if_truncated(declared_frames.max(samples.declared_rows.div_ceil(rows_per_frame)));
    Ok(stream)
}

/// A dataset up to its last written row.
struct WrittenSamples {
    table: Arc<dyn Table>,
    sample_type: SampleType,
    declared_rows: u64,
    /// The unwritten ranges of rows within `table`.
    holes: Vec<Range<u64>>,
    /// The row from which a dataset without unwritten chunks holds only its fill value.
    final_fill_start: Option<u64>,
    unwritten_columns: Vec<usize>,
}

impl WrittenSamples {
    fn open(reader: &Hdf5Reader, dataset: &Dataset, is_time_first: bool) -> Result<Self> {
        let sample_type = SampleType::read(dataset)?;
        let sample_bytes = sample_type.encoding.dtype.size_bytes();
        let fill_value = dataset
            .fill_value()
            .and_then(|message| message.value.clone())
            .filter(|value| value.len() == sample_bytes)
            .unwrap_or_else(|| vec![0; sample_bytes]);
        let StoredTable {
            table, coverage, ..
        } = open_stored_table(
            reader,
            dataset,
            sample_type,
            is_time_first,
            Some(fill_value.clone()),
        )?;
        let declared_rows = dataset.shape()[usize::from(!is_time_first)];
        let search = FillSearch {
            table: &*table,
            fill_value: &fill_value,
        };
        let UnwrittenRows { holes, row_count } = search.find_unwritten_rows(
            coverage.stored_frames,
            coverage.band_rows,
            declared_rows,
        )?;
        let mut final_fill_start = None;
        if coverage.is_cheap_to_probe && !reader.candidate.options.keep_invalid {
            final_fill_start = search.find_final_fill(row_count);
        }
        Ok(Self {
            table: sample_type.convert_table(Arc::new(TablePrefix { table, row_count })),
            sample_type,
            declared_rows,
            holes,
            final_fill_start,
            unwritten_columns: coverage.unwritten_columns,
        })
    }

    /// Each frame of `table` consists of `rows_per_frame` rows of the dataset.
    fn create_stream(&self, table: Arc<dyn Table>, rows_per_frame: u64) -> Stream {
        let mut stream = Stream::new(table);
        for rows in &self.holes {
            let frames = rows.start / rows_per_frame..rows.end.div_ceil(rows_per_frame);
            stream.invalid_frames.push(frames);
        }
        if !self.holes.is_empty() {
            let count = format_count(self.holes.len() as u64, "range");
            let message = format!("the dataset has {count} of samples that were never written");
            stream.add_finding(FindingKind::Truncated, message);
        }
        if let Some(row) = self.final_fill_start {
            exclude_final_fill(&mut stream, row / rows_per_frame);
        }
        stream
    }
}

fn open_stored_table(
    reader: &Hdf5Reader,
    dataset: &Dataset,
    sample_type: SampleType,
    is_time_first: bool,
    fill_value: Option<Vec<u8>>,
) -> Result<StoredTable> {
    let name = dataset.name();
    let shape = dataset.shape();
    let file = &dataset.file;
    ensure!(
        shape.len() == 2 || (is_time_first && !shape.is_empty()),
        "{name} has {} axes",
        shape.len()
    );
    let mut data_layout = None;
    let mut filters = Vec::new();
    for message in &file.hdf5.get_or_parse_header(dataset.address())?.messages {
        match message {
            HdfMessage::DataLayout(message) => data_layout = Some(message.layout.clone()),
            HdfMessage::FilterPipeline(pipeline) => filters.clone_from(&pipeline.filters),
            HdfMessage::ExternalFiles(_) => bail!(
                "{name} is stored in external raw files\n  help: read those with --dtype and --channels"
            ),
            _ => {}
        }
    }
    filters.iter().try_for_each(check_filter)?;

    let format = ArrayFormat {
        time_axis: usize::from(!is_time_first),
        encoding: sample_type.encoding,
    };
    match data_layout.with_context(|| format!("{name} has no layout that corral knows"))? {
        DataLayout::Compact { data } => open_contiguous_table(Arc::new(data), 0, format, shape),
        DataLayout::Contiguous { address, .. } => {
            ensure!(
                address < file.hdf5.storage().len(),
                "{name} was never written"
            );
            let offset = file.locate_address(address);
            open_contiguous_table(file.source.clone(), offset, format, shape)
        }
        DataLayout::Chunked {
            address,
            mut dims,
            chunk_indexing,
            ..
        } => {
            // The latest layout version appends the sample size to the chunk's shape.
            dims.truncate(shape.len());
            ensure!(
                dims.len() == shape.len() && !dims.contains(&0),
                "{name} has the shape {shape:?}, and the invalid chunk shape {dims:?}"
            );
            let entries = list_chunks(dataset, address, &dims, chunk_indexing)?;
            let storage = ChunkedStorage {
                dataset,
                format,
                chunk_shape: dims.into_iter().map(u64::from).collect(),
                filters,
                fill_value,
            };
            let stored = storage.open_table(entries)?;
            if stored.requires_full_decode {
                reader.requires_full_decode.set(true);
            }
            Ok(stored)
        }
    }
}

/// If the source is truncated and time is the first axis, the table has the frames that remain.
fn open_contiguous_table(
    source: Arc<dyn ReadAt>,
    offset: u64,
    format: ArrayFormat,
    shape: &[u64],
) -> Result<StoredTable> {
    let mut layout = format.create_layout(shape);
    let available_bytes = source.size().saturating_sub(offset);
    if format.time_axis == 0
        && let Some(stored_rows) = available_bytes.checked_div(layout.frame_bytes())
    {
        layout.row_count = layout.row_count.min(stored_rows);
    }
    Ok(StoredTable {
        table: StoredArray::new(source, offset, layout, format.sample_order()).into_table()?,
        coverage: Coverage {
            stored_frames: std::iter::once(0..layout.row_count).collect(),
            band_rows: 0,
            unwritten_columns: Vec::new(),
            is_cheap_to_probe: true,
        },
        requires_full_decode: false,
    })
}
