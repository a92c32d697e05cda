//! SEG-Y as a recording, with one channel per trace.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::{bail_usage, format_thousands};

use super::candidate::{Candidate, Format};
use crate::channel::{Channel, ChannelKind};
use crate::channel_selection::{select_channels, select_default_channels};
use crate::dtype::Encoding;
use crate::finding::{Finding, FindingKind};
use crate::segy::{
    ByteOrder, SampleFormat, SegyLayout, TraceCode, TraceHeader, TraceKind, has_segy_extension,
    read_layout,
};
use crate::storage::{ColumnRun, FrameBuffer, SampleOrder, StoredArray, Table, TableLayout};
use crate::stream::Stream;

/// The most channels that a recording can have.
const MAX_TRACES: u64 = 500_000;
/// Delays that differ from a whole number of samples by less than this many samples are aligned.
const ALIGNMENT_TOLERANCE_SAMPLES: f64 = 1e-3;

pub const FORMAT: Format = Format {
    name: "segy",
    detect: |file| has_segy_extension(&file.logical_name) && !file.is_declared_raw(),
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    if let Some(axis) = file.options.time_axis
        && axis != 1
    {
        bail_usage!(
            "--time-axis is {axis}, but each trace of {} is a channel\n  help: leave out --time-axis",
            file.path.display()
        );
    }
    let layout = read_layout(&*file.source, &file.options.trace_fields)?;
    ensure!(
        layout.trace_count <= MAX_TRACES,
        "it has too many traces to read each as a channel: {}, and the limit is {}",
        format_thousands(layout.trace_count),
        format_thousands(MAX_TRACES)
    );
    if file.options.sample_rate.is_none()
        && let Some(interval) = layout.conflicting_interval
    {
        bail_usage!(
            "{} has a sample interval of {} µs in its header, and of {interval} in its first trace\n  help: give --rate",
            file.path.display(),
            layout.interval
        );
    }

    let headers = layout
        .scan_trace_headers(&*file.source, |_, headers| headers)?
        .concat();
    let channels: Vec<Channel> = headers.iter().enumerate().map(create_channel).collect();
    let is_depth_domain = headers
        .iter()
        .any(|header| header.code == TraceCode::DEPTH_DOMAIN);
    let file_rate = (layout.interval > 0.0 && !is_depth_domain).then(|| 1e6 / layout.interval);
    let alignment = align_traces(file, &layout, &headers, &channels)?;

    let mut stream = Stream::new(create_table(file, &layout, &alignment));
    stream.sample_rate = file_rate;
    stream.saturation_limits = layout.sample_format.saturation_limits();
    stream.channels = Some(channels);
    if !is_depth_domain {
        stream.start_seconds = alignment.start_seconds;
    }
    stream.findings = layout.list_findings();
    stream.findings.extend(alignment.findings);
    Ok(stream)
}

fn create_channel((column, header): (usize, &TraceHeader)) -> Channel {
    let mut channel =
        Channel::new(column, column.to_string()).with_calibration(header.gain(), 0.0, "");
    match header.code.kind() {
        TraceKind::Live => {}
        TraceKind::Dead => channel.is_bad = true,
        TraceKind::Auxiliary => channel.kind = ChannelKind::Auxiliary,
    }
    channel
}

/// The time span that traces with different delays have in common.
struct Alignment {
    start_seconds: f64,
    frame_count: u64,
    /// For each trace, the index of its sample in the first frame.
    first_samples: Vec<u64>,
    findings: Vec<Finding>,
}

/// Aligns the traces that are selected by default or picked. Any other trace is never read.
fn align_traces(
    file: &Candidate,
    layout: &SegyLayout,
    headers: &[TraceHeader],
    channels: &[Channel],
) -> Result<Alignment> {
    let sample_count = layout.sample_count as u64;
    let mut alignment = Alignment {
        start_seconds: headers[0].delay_seconds,
        frame_count: sample_count,
        first_samples: vec![0; headers.len()],
        findings: Vec::new(),
    };
    if headers
        .iter()
        .all(|header| header.delay_seconds == alignment.start_seconds)
    {
        return Ok(alignment);
    }

    let mut indices = select_default_channels(channels);
    indices.extend(select_channels(channels, file.options)?);
    let delays = || indices.iter().map(|&index| headers[index].delay_seconds);
    let min_delay = delays().fold(f64::INFINITY, f64::min);
    let max_delay = delays().fold(f64::NEG_INFINITY, f64::max);
    alignment.start_seconds = max_delay;
    if min_delay == max_delay {
        return Ok(alignment);
    }

    let path = file.path.display();
    let sample_rate = file.options.sample_rate.unwrap_or(1e6 / layout.interval);
    if !sample_rate.is_finite() {
        bail_usage!(
            "the traces of {path} start from {min_delay} to {max_delay} s, and it has no sample interval to align them by\n  help: give --rate"
        );
    }
    let mut max_error_samples: f64 = 0.0;
    for &index in &indices {
        let shift = (max_delay - headers[index].delay_seconds) * sample_rate;
        max_error_samples = max_error_samples.max((shift - shift.round()).abs());
        let first_sample = shift.round() as u64;
        ensure!(
            first_sample < sample_count,
            "its traces have no time in common: they start from {min_delay} to {max_delay} s, and last {} s\n  \
             help: to ignore their delays, read them through a virtual dataset with header-bytes = {{ delay = 0 }}",
            sample_count as f64 / sample_rate
        );
        alignment.first_samples[index] = first_sample;
        alignment.frame_count = alignment.frame_count.min(sample_count - first_sample);
    }
    alignment.findings.push(Finding::new(
        FindingKind::ExcludedData,
        format!(
            "the traces start from {min_delay} to {max_delay} s, so only the {} of their {} samples that are simultaneous are used",
            format_thousands(alignment.frame_count),
            format_thousands(sample_count)
        ),
    ));
    if max_error_samples > ALIGNMENT_TOLERANCE_SAMPLES {
        alignment.findings.push(Finding::new(
            FindingKind::Assumption,
            format!(
                "the traces are aligned to the nearest sample, with an error of up to {max_error_samples:.2} samples"
            ),
        ));
    }
    Ok(alignment)
}

fn create_table(file: &Candidate, layout: &SegyLayout, alignment: &Alignment) -> Arc<dyn Table> {
    let format = layout.sample_format;
    let byte_order = layout.byte_order();
    let needs_decoding =
        !matches!(format, SampleFormat::Native(_)) || byte_order == ByteOrder::PairSwapped;
    let table_layout = TableLayout {
        row_count: alignment.frame_count,
        column_count: alignment.first_samples.len(),
        encoding: Encoding {
            dtype: format.dtype(),
            big_endian: byte_order == ByteOrder::BigEndian && !needs_decoding,
        },
    };
    let order = SampleOrder::Scattered {
        channel_offsets: (0..)
            .zip(&alignment.first_samples)
            .map(|(trace_index, &sample_index)| layout.sample_offset(trace_index, sample_index))
            .collect(),
        stored_sample_bytes: format.stored_bytes(),
    };
    let stored = StoredArray::new(file.source.clone(), 0, table_layout, order);
    if needs_decoding {
        Arc::new(DecodedTable {
            stored,
            format,
            byte_order,
        })
    } else {
        Arc::new(stored)
    }
}

/// Converts samples that no [`Encoding`] describes to little-endian values.
struct DecodedTable {
    stored: StoredArray,
    format: SampleFormat,
    byte_order: ByteOrder,
}

impl Table for DecodedTable {
    fn layout(&self) -> TableLayout {
        self.stored.layout
    }

    fn read_rows(
        &self,
        rows: Range<u64>,
        runs: &[ColumnRun],
        mut output: FrameBuffer,
    ) -> Result<()> {
        self.stored.read_rows(rows, runs, output.reborrow())?;
        let sample_bytes = self.stored.layout.sample_bytes();
        let column_count: usize = runs.iter().map(|run| run.column_count).sum();
        if column_count * sample_bytes == output.row_bytes {
            self.format.decode_in_place(self.byte_order, output.bytes);
            return Ok(());
        }
        // The other columns of the output belong to another table.
        for frame in output.bytes.chunks_mut(output.row_bytes) {
            for run in runs {
                let samples = &mut frame[run.target_column * sample_bytes..]
                    [..run.column_count * sample_bytes];
                self.format.decode_in_place(self.byte_order, samples);
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.stored.efficient_row_count()
    }
}
