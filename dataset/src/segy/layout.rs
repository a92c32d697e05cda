//! Where the traces of a SEG-Y file are, and the reading of their headers and samples.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use corral_common::{format_count, format_thousands};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::byte_order::ByteOrder;
use super::fields::{FILE_HEADER_BYTES, SOURCE_LINE_PREFIX, TEXT_LINE_BYTES};
use super::reading_version::ReadingVersion;
use super::sample_format::SampleFormat;
use super::trace_header::{DeclaredSampling, HeaderDecoder, TraceHeader};
use crate::finding::{Finding, FindingKind};
use crate::storage::ReadAt;

/// The number of consecutive headers that one thread reads.
const BATCH_TRACE_COUNT: u64 = 2048;
/// Beyond this magnitude, a weighting factor would take samples out of the range of float32.
const MAX_WEIGHTING_FACTOR: u16 = 64;

/// Where the traces of a file are, and how they are encoded. All traces have the same length.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegyLayout {
    /// The number of samples in each trace.
    pub sample_count: usize,
    /// The sample interval: in microseconds, unless the samples are depths. 0 if unknown.
    pub interval: f64,
    /// The first trace's sample interval, if it contradicts that of the binary header.
    pub conflicting_interval: Option<f64>,
    /// The byte offset of the first trace header.
    pub first_trace_offset: u64,
    /// The number of whole traces, including dead ones.
    pub trace_count: u64,
    /// The rules that the layout depends on.
    pub reading_version: ReadingVersion,
    pub(crate) sample_format: SampleFormat,
    /// The size of the standard and the additional headers of one trace.
    pub(super) header_bytes: usize,
    pub(super) decoder: HeaderDecoder,
    /// Whether the sample counts and intervals in the trace headers must be ignored.
    pub(super) has_fixed_sampling: bool,
    pub(super) end: FileEnd,
}

/// What follows the last whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FileEnd {
    /// Nothing, or the trailer.
    Complete,
    /// The start of another trace.
    PartialTrace { byte_count: u64 },
    /// Less than the rest of the traces that the binary header declares.
    MissingTraces { declared_count: u64 },
    /// Nothing, although the binary header declares a trailer.
    MissingTrailer,
    /// Bytes that the binary header does not account for.
    Undeclared { byte_count: u64 },
}

impl SegyLayout {
    /// Returns the size of one trace, including its headers.
    pub fn trace_bytes(&self) -> usize {
        self.header_bytes + self.sample_count * self.sample_format.stored_bytes()
    }

    pub(super) fn trace_offset(&self, trace_index: u64) -> u64 {
        self.first_trace_offset + trace_index * self.trace_bytes() as u64
    }

    /// Returns the byte offset of a sample in the file.
    pub(crate) fn sample_offset(&self, trace_index: u64, sample_index: u64) -> u64 {
        let sample_bytes = self.sample_format.stored_bytes() as u64;
        self.trace_offset(trace_index) + self.header_bytes as u64 + sample_index * sample_bytes
    }

    /// Returns the byte range of `traces` in the file.
    pub fn trace_byte_range(&self, traces: Range<u64>) -> Range<u64> {
        self.trace_offset(traces.start)..self.trace_offset(traces.end)
    }

    /// Returns the sample interval.
    pub fn interval_seconds(&self) -> f64 {
        self.interval / 1e6
    }

    /// Returns whether the file's measurement system is feet.
    pub fn is_in_feet(&self) -> bool {
        self.decoder.is_in_feet
    }

    pub(crate) fn byte_order(&self) -> ByteOrder {
        self.decoder.byte_order
    }

    /// Decodes the headers at the start of `trace`.
    pub fn parse_trace_header(&self, trace: &[u8]) -> TraceHeader {
        self.decoder.parse_header(trace)
    }

    /// Decodes the samples of `trace`, which starts with `header`, into `output`.
    #[inline(always)]
    pub fn decode_trace(&self, header: &TraceHeader, trace: &[u8], output: &mut [f32]) {
        self.decode_samples(header, &trace[self.header_bytes..], output);
    }

    /// Decodes and weights `stored`, which are some samples of the trace that has `header`.
    #[inline(always)]
    pub(super) fn decode_samples(&self, header: &TraceHeader, stored: &[u8], output: &mut [f32]) {
        self.sample_format
            .decode_to_f32(self.byte_order(), stored, output);
        if header.weighting_factor != 0 {
            let gain = header.gain() as f32;
            for sample in output {
                *sample *= gain;
            }
        }
    }

    /// Reads the part of a trace's headers that corral decodes.
    pub(super) fn read_header_bytes(&self, file: &dyn ReadAt, trace_index: u64) -> Result<Vec<u8>> {
        let length = self.decoder.required_bytes() as u64;
        file.read_to_vec(self.trace_offset(trace_index), length)
    }

    pub(super) fn read_sampling(
        &self,
        file: &dyn ReadAt,
        trace_index: u64,
    ) -> Result<DeclaredSampling> {
        let header = self.read_header_bytes(file, trace_index)?;
        Ok(self.decoder.parse_sampling(&header))
    }

    /// Reads the headers of `traces`. Fails if a trace's length or sample interval differs from
    /// that of the file's first trace, or if a live trace has an unusable field.
    pub(super) fn read_trace_headers(
        &self,
        file: &dyn ReadAt,
        traces: Range<u64>,
    ) -> Result<Vec<TraceHeader>> {
        let first_sampling = self.read_sampling(file, 0)?;
        let mut headers = Vec::new();
        let mut bytes = vec![0; self.decoder.required_bytes()];
        for trace_index in traces {
            file.read_at(self.trace_offset(trace_index), &mut bytes)?;
            if !self.has_fixed_sampling {
                let sampling = self.decoder.parse_sampling(&bytes);
                check_same_sampling(first_sampling, sampling, trace_index)?;
            }
            let header = self.parse_trace_header(&bytes);
            if header.is_live() {
                check_live_header(&header, trace_index)?;
            }
            headers.push(header);
        }
        Ok(headers)
    }

    /// Reads and checks all trace headers in parallel. Returns the result of `summarize`, which
    /// receives a batch's first trace index and its headers, for each batch in order.
    pub fn scan_trace_headers<T: Send>(
        &self,
        file: &dyn ReadAt,
        summarize: impl Fn(u64, Vec<TraceHeader>) -> T + Sync,
    ) -> Result<Vec<T>> {
        // Collecting all results first makes the reported error that of the first bad trace.
        let results: Vec<Result<T>> = (0..self.trace_count.div_ceil(BATCH_TRACE_COUNT))
            .into_par_iter()
            .map(|batch_index| {
                let first_trace = batch_index * BATCH_TRACE_COUNT;
                let end_trace = self.trace_count.min(first_trace + BATCH_TRACE_COUNT);
                let headers = self.read_trace_headers(file, first_trace..end_trace)?;
                Ok(summarize(first_trace, headers))
            })
            .collect();
        results.into_iter().collect()
    }

    /// Fails if the sample interval is ambiguous, or if the coordinates of the live trace at
    /// `trace_index` are angles.
    pub fn check_survey_units(&self, file: &dyn ReadAt, trace_index: u64) -> Result<()> {
        let header = self.read_header_bytes(file, trace_index)?;
        if let Some(unit_code) = self.decoder.detect_angular_unit(&header) {
            bail!(
                "its coordinates are angles (unit code {unit_code})\n  help: project them to metres"
            );
        }
        if let Some(interval) = self.conflicting_interval {
            bail!(
                "its sample intervals are mixed: its header has {} µs, and its first trace {interval}",
                self.interval
            );
        }
        Ok(())
    }

    /// Returns what the user should know about the file's end and its sample format.
    pub fn list_findings(&self) -> Vec<Finding> {
        let traces = format_count(self.trace_count, "whole trace");
        let end_finding = match self.end {
            FileEnd::Complete => None,
            FileEnd::PartialTrace { byte_count } => Some(Finding::new(
                FindingKind::Truncated,
                format!(
                    "the file is truncated: after {traces}, it has only {} of the next trace's {} bytes",
                    format_thousands(byte_count),
                    format_thousands(self.trace_bytes() as u64)
                ),
            )),
            FileEnd::MissingTraces { declared_count } => Some(Finding::new(
                FindingKind::Truncated,
                format!(
                    "the file is truncated: it has {traces}, and its header declares {}",
                    format_thousands(declared_count)
                ),
            )),
            FileEnd::MissingTrailer => Some(Finding::new(
                FindingKind::Truncated,
                format!("the file is truncated: it ends after {traces}, without its trailer"),
            )),
            FileEnd::Undeclared { byte_count } => Some(Finding::new(
                FindingKind::Inconsistent,
                format!(
                    "the header declares {}; the {} after them are ignored",
                    format_count(self.trace_count, "trace"),
                    format_count(byte_count, "byte")
                ),
            )),
        };
        let mut findings = Vec::from_iter(end_finding);
        if self.sample_format == SampleFormat::FixedPointWithGain {
            findings.push(Finding::new(
                FindingKind::Assumption,
                "the obsolete sample format 4 is decoded as in revision 2.1: sign * magnitude * 2^-gain",
            ));
        }
        findings
    }

    /// Reads the source positions that a receiver stack lists in its extended textual headers.
    /// Returns none for any other file.
    pub fn read_simultaneous_sources(&self, file: &dyn ReadAt) -> Result<Vec<[f64; 2]>> {
        let start = FILE_HEADER_BYTES as u64;
        let extended_headers = file.read_to_vec(start, self.first_trace_offset - start)?;
        Ok(extended_headers
            .chunks(TEXT_LINE_BYTES)
            .filter_map(parse_source_line)
            .collect())
    }
}

fn check_same_sampling(
    first: DeclaredSampling,
    other: DeclaredSampling,
    trace_index: u64,
) -> Result<()> {
    let list_values = |sampling: DeclaredSampling| {
        [
            sampling.sample_count.into(),
            sampling.interval,
            sampling.additional_header_count.into(),
        ]
    };
    let problems = [
        "its traces vary in length",
        "its sample intervals are mixed",
        "its traces vary in their number of additional headers",
    ];
    let value_pairs = list_values(first).into_iter().zip(list_values(other));
    for (problem, (expected, actual)) in problems.into_iter().zip(value_pairs) {
        ensure!(
            actual == expected || actual == 0.0 || expected == 0.0,
            "{problem}: the first trace has {expected}, and trace {} has {actual}",
            format_thousands(trace_index + 1)
        );
    }
    Ok(())
}

fn check_live_header(header: &TraceHeader, trace_index: u64) -> Result<()> {
    ensure!(
        header.weighting_factor.unsigned_abs() <= MAX_WEIGHTING_FACTOR,
        "trace {} has a weighting factor of {}, outside the range of -{MAX_WEIGHTING_FACTOR} to {MAX_WEIGHTING_FACTOR}\n  \
         help: if bytes 169-170 hold something else, give --header-byte weighting=0, or header-bytes = {{ weighting = 0 }} in a virtual dataset",
        format_thousands(trace_index + 1),
        header.weighting_factor
    );
    let lengths = [
        header.source,
        header.receiver,
        header.midpoint,
        header.elevations,
    ];
    // Rejects NaN too. No standard field, with any scalar, reaches this limit.
    let invalid_length = lengths
        .as_flattened()
        .iter()
        .find(|length| !(-1e15..1e15).contains(*length));
    if let Some(length) = invalid_length {
        bail!(
            "trace {} has an invalid coordinate or elevation in its header extension: {length:e}",
            format_thousands(trace_index + 1)
        );
    }
    Ok(())
}

fn parse_source_line(line: &[u8]) -> Option<[f64; 2]> {
    let coordinates = str::from_utf8(line)
        .ok()?
        .strip_prefix(SOURCE_LINE_PREFIX)?;
    let (x, y) = coordinates.trim().split_once(' ')?;
    let position: [f64; 2] = [x.parse().ok()?, y.parse().ok()?];
    position
        .iter()
        .all(|coordinate| coordinate.is_finite())
        .then_some(position)
}
