//! Finds the [`SegyLayout`] of a file.
//!
//! The binary header and the first trace header often disagree about the sample count, and the
//! count of extended textual headers may be arbitrary bytes. Each combination is a candidate. The
//! file's size, and the headers that a candidate predicts, decide between them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use corral_common::format_thousands;

use super::fields::{TEXT_HEADER_BYTES, TRACE_HEADER_BYTES, extension_field};
use super::file_header::{FileHeader, decode_ebcdic, is_stanza_start};
use super::layout::{FileEnd, SegyLayout};
use super::reading_version::ReadingVersion;
use super::trace_header::{DeclaredSampling, HeaderDecoder};
use crate::storage::ReadAt;

const EXTENSION_NAME: &[u8] = b"SEG00001";

/// The evidence for a candidate layout, from the strongest to the weakest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// The size matches, and later trace headers repeat the sampling of the first.
    SizeAndHeaders,
    /// Later trace headers repeat the sampling of the first.
    Headers,
    /// The size matches.
    Size,
    /// Later trace headers declare no sampling, like the first.
    BlankHeaders,
}

/// Reads the layout of `file`. `relocated_fields` overrides positions in
/// [`RELOCATABLE_FIELDS`](super::RELOCATABLE_FIELDS).
pub fn read_layout(
    file: &dyn ReadAt,
    relocated_fields: &BTreeMap<String, u16>,
) -> Result<SegyLayout> {
    let header = FileHeader::read(file)?;
    let decoder = HeaderDecoder::new(&header, relocated_fields);
    let mut candidates = Vec::new();
    for first_trace_offset in header.list_first_trace_offsets(file)? {
        candidates.extend(list_candidates(file, &header, decoder, first_trace_offset)?);
    }
    let mut plausible_candidates = Vec::new();
    for candidate in &candidates {
        if let Some(evidence) = assess_candidate(file, candidate)? {
            plausible_candidates.push((evidence, candidate));
        }
    }
    let best = plausible_candidates
        .into_iter()
        .min_by(|(left, _), (right, _)| left.cmp(right));
    if let Some((_, layout)) = best {
        return Ok(*layout);
    }

    let first = candidates
        .first()
        .context("it does not say how many samples a trace has")?;
    if first.trace_count == 0 {
        bail!(
            "it holds no traces: it has {} bytes, and the first trace would end at {}",
            format_thousands(file.size()),
            format_thousands(
                first
                    .first_trace_offset
                    .saturating_add(first.trace_bytes() as u64)
            )
        );
    }
    bail!(
        "its traces vary in length, or it is truncated and its headers do not confirm their length: \
         {} bytes are not a whole number of traces of {} samples",
        format_thousands(file.size()),
        first.sample_count
    )
}

/// Returns one layout for each sample count that the headers declare.
fn list_candidates(
    file: &dyn ReadAt,
    header: &FileHeader,
    mut decoder: HeaderDecoder,
    first_trace_offset: u64,
) -> Result<Vec<SegyLayout>> {
    let extended = &header.extended;
    // The headers that a short file lacks count as blank.
    let mut first_headers = [0; 2 * TRACE_HEADER_BYTES];
    let available_bytes = file.size().saturating_sub(first_trace_offset);
    let length = available_bytes.min(first_headers.len() as u64) as usize;
    if length > 0 {
        file.read_at(first_trace_offset, &mut first_headers[..length])?;
    }
    decoder.has_extension =
        extended.additional_header_count > 0 && is_extension(&first_headers[TRACE_HEADER_BYTES..]);
    let first_sampling = decoder.parse_sampling(&first_headers);

    let additional_header_count = match first_sampling.additional_header_count {
        0 => extended.additional_header_count,
        count => count.min(extended.additional_header_count),
    };
    let short_interval = match header.interval {
        0 => first_sampling.interval,
        interval => interval.into(),
    };
    let interval = if extended.interval > 0.0 {
        extended.interval
    } else {
        short_interval
    };
    // A trace's two-byte field can hold only a rounded extended interval, and not a long one.
    let has_conflicting_interval = !extended.has_fixed_sampling
        && first_sampling.interval > 0.0
        && interval <= u16::MAX.into()
        && (first_sampling.interval - interval).abs() >= 1.0;
    let mut sample_counts = vec![
        extended.sample_count,
        header.sample_count.into(),
        first_sampling.sample_count,
    ];
    sample_counts.retain(|&count| count > 0);
    sample_counts.dedup();

    let mut candidates = Vec::new();
    for sample_count in sample_counts {
        let mut layout = SegyLayout {
            sample_count: sample_count as usize,
            interval,
            conflicting_interval: has_conflicting_interval.then_some(first_sampling.interval),
            first_trace_offset,
            trace_count: 0,
            reading_version: ReadingVersion::V1,
            sample_format: header.sample_format,
            header_bytes: TRACE_HEADER_BYTES * (1 + usize::from(additional_header_count)),
            decoder,
            has_fixed_sampling: extended.has_fixed_sampling,
            end: FileEnd::Complete,
        };
        if first_trace_offset <= file.size() {
            (layout.trace_count, layout.end) = count_traces(file, header, &layout)?;
        }
        layout.reading_version = ReadingVersion::require_v2_if(
            interval != short_interval
                || additional_header_count > 0
                || layout.trace_offset(layout.trace_count) != file.size(),
        );
        candidates.push(layout);
    }
    Ok(candidates)
}

/// Returns whether an additional trace header is extension 1, which some writers leave unnamed.
fn is_extension(header: &[u8]) -> bool {
    let name = &header[usize::from(extension_field::NAME) - 1..];
    let decoded_name: Vec<u8> = name.iter().copied().map(decode_ebcdic).collect();
    name == EXTENSION_NAME || decoded_name == EXTENSION_NAME || name == [0; 8]
}

/// Returns the number of whole traces that `layout` gives the file, and what follows them.
fn count_traces(
    file: &dyn ReadAt,
    header: &FileHeader,
    layout: &SegyLayout,
) -> Result<(u64, FileEnd)> {
    let trace_bytes = layout.trace_bytes() as u64;
    let available_bytes = file.size() - layout.first_trace_offset;
    let max_count = available_bytes / trace_bytes;
    // `None` if the size is unknown.
    let trailer_bytes = u64::try_from(header.extended.trailer_record_count)
        .ok()
        .map(|record_count| record_count * TEXT_HEADER_BYTES as u64);

    let declared_count = header.extended.trace_count;
    if declared_count > max_count {
        return Ok((max_count, FileEnd::MissingTraces { declared_count }));
    }
    if declared_count > 0 {
        let remaining_bytes = available_bytes - declared_count * trace_bytes;
        let end = match remaining_bytes.saturating_sub(trailer_bytes.unwrap_or(remaining_bytes)) {
            0 => FileEnd::Complete,
            byte_count => FileEnd::Undeclared { byte_count },
        };
        return Ok((declared_count, end));
    }

    let min_data_bytes = trailer_bytes.and_then(|bytes| available_bytes.checked_sub(bytes));
    if let Some(data_bytes) = min_data_bytes
        && data_bytes.is_multiple_of(trace_bytes)
    {
        return Ok((data_bytes / trace_bytes, FileEnd::Complete));
    }
    // A trailer of unknown size, or one that is itself truncated, is recognised by its text.
    for trace_count in min_data_bytes.unwrap_or(0).div_ceil(trace_bytes)..=max_count {
        if is_stanza_start(file, layout.trace_offset(trace_count))? {
            return Ok((trace_count, FileEnd::Complete));
        }
    }
    let end = match available_bytes % trace_bytes {
        0 if trailer_bytes.is_some() => FileEnd::MissingTrailer,
        0 => FileEnd::Complete,
        byte_count => FileEnd::PartialTrace { byte_count },
    };
    Ok((max_count, end))
}

/// Returns `None` if nothing supports `layout`.
fn assess_candidate(file: &dyn ReadAt, layout: &SegyLayout) -> Result<Option<Evidence>> {
    if layout.trace_count == 0 {
        return Ok(None);
    }
    let matches_size = match layout.end {
        FileEnd::Complete => true,
        FileEnd::PartialTrace { .. } | FileEnd::Undeclared { .. } => false,
        FileEnd::MissingTraces { .. } | FileEnd::MissingTrailer => {
            layout.trace_offset(layout.trace_count) == file.size()
        }
    };
    let first_sampling = layout.read_sampling(file, 0)?;
    let is_repeated_at = |trace_index| {
        // A header that is not in the file confirms nothing.
        let sampling = layout.read_sampling(file, trace_index);
        sampling.is_ok_and(|sampling| sampling == first_sampling)
    };
    let is_repeated = is_repeated_at(1) && is_repeated_at(layout.trace_count - 1);
    let is_blank = first_sampling == DeclaredSampling::default();
    Ok(match (matches_size, is_repeated) {
        (true, true) if !is_blank => Some(Evidence::SizeAndHeaders),
        (true, _) => Some(Evidence::Size),
        (false, true) if is_blank => Some(Evidence::BlankHeaders),
        (false, true) => Some(Evidence::Headers),
        (false, false) => None,
    })
}
