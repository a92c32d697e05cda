//! The `spikes.csv` of a run with `--spike-threshold`. The run's other files supply the channels
//! without spikes, the sample rate and the segments.

use anyhow::{Context, Result, bail, ensure};
use corral_common::bail_usage;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::segment::Segment;
use crate::spike_file::{SpikeFile, SpikeTrain};
use crate::storage::SequentialReader;
use crate::time::TimeUnit;

/// The result file with one row for each detected spike.
pub const SPIKES_FILE: &str = "spikes.csv";
/// The header of [`SPIKES_FILE`].
pub const SPIKE_COLUMNS: [&str; 4] = ["channel", "label", "sample", "time_s"];
/// The result file with one row for each segment in which spikes were detected.
pub const SPIKE_SEGMENTS_FILE: &str = "spike_segments.csv";
const CHANNELS_FILE: &str = "channels.csv";
const WINDOWS_FILE: &str = "windows.csv";
const MANIFEST_FILE: &str = "run.json";

#[derive(Deserialize)]
struct ChannelRow {
    label: String,
    x: Option<f64>,
    y: Option<f64>,
}

/// A row of the segments file or of the windows file.
#[derive(Deserialize)]
struct SpanRow {
    start: u64,
    end: u64,
    start_s: Option<f64>,
    rate_hz: Option<f64>,
}

impl SpanRow {
    fn to_segment(&self) -> Segment {
        Segment {
            frames: self.start..self.end,
            start_seconds: self.start_s,
        }
    }
}

/// The time in which spikes were detected.
struct DetectionSpan {
    sample_rate: f64,
    segments: Vec<Segment>,
    /// False if the segments are only the time that the run's windows cover.
    is_exact: bool,
}

/// Returns whether `file` is a table of detected spikes in its run directory.
pub fn is_detected_spike_table(file: &Candidate) -> bool {
    let has_sibling = |name| file.path.with_file_name(name).is_file();
    let rest = file.head.strip_prefix(SPIKE_COLUMNS.join(",").as_bytes());
    file.path.ends_with(SPIKES_FILE)
        && matches!(rest, Some([b'\n' | b'\r', ..]))
        && has_sibling(CHANNELS_FILE)
        && (has_sibling(SPIKE_SEGMENTS_FILE) || has_sibling(MANIFEST_FILE))
}

pub fn read_detected_spikes(file: &Candidate) -> Result<SpikeFile> {
    let span = if file.path.with_file_name(SPIKE_SEGMENTS_FILE).is_file() {
        let rows: Vec<SpanRow> = read_rows(file, SPIKE_SEGMENTS_FILE)?;
        let sample_rate = rows.first().and_then(|row| row.rate_hz);
        DetectionSpan {
            sample_rate: sample_rate
                .with_context(|| format!("{SPIKE_SEGMENTS_FILE} has no rate_hz"))?,
            segments: rows.iter().map(SpanRow::to_segment).collect(),
            is_exact: true,
        }
    } else {
        recover_span(file)?
    };
    check_segments(&span.segments)?;
    if let Some(rate) = file.options.sample_rate
        && rate != span.sample_rate
    {
        bail_usage!(
            "--rate is {rate} Hz, but the spikes in {} were detected at {} Hz\n  help: leave out --rate",
            file.path.display(),
            span.sample_rate
        );
    }

    let channels: Vec<ChannelRow> = read_rows(file, CHANNELS_FILE)?;
    let mut spikes = SpikeFile {
        sample_rate: Some(span.sample_rate),
        signal_segments: Some(span.segments),
        ..SpikeFile::new(read_trains(file, &channels)?, Some(TimeUnit::Samples))
    };
    for (channel, row) in spikes.channels.iter_mut().zip(&channels) {
        channel.position = row.x.zip(row.y).map(<[f64; 2]>::from);
    }
    if !span.is_exact {
        let message = format!(
            "its run has no {SPIKE_SEGMENTS_FILE}, so the observed span is taken to be the time that {WINDOWS_FILE} covers"
        );
        spikes.add_finding(FindingKind::Assumption, message);
    }
    Ok(spikes)
}

fn check_segments(segments: &[Segment]) -> Result<()> {
    let mut previous_end = 0;
    for Segment {
        frames,
        start_seconds,
    } in segments
    {
        ensure!(
            previous_end <= frames.start
                && frames.start < frames.end
                && frames.end <= 1 << 53
                && start_seconds.is_none_or(f64::is_finite),
            "its run lists the invalid segment {frames:?} at {start_seconds:?} s, after sample {previous_end}"
        );
        previous_end = frames.end;
    }
    Ok(())
}

fn read_trains(file: &Candidate, channels: &[ChannelRow]) -> Result<Vec<SpikeTrain>> {
    let mut trains: Vec<SpikeTrain> = channels
        .iter()
        .map(|row| SpikeTrain {
            label: remove_formula_escape(&row.label).to_owned(),
            times: Vec::new(),
        })
        .collect();
    let mut reader = csv::Reader::from_reader(SequentialReader::new(file.source.clone()));
    let mut record = csv::StringRecord::new();
    while reader.read_record(&mut record)? {
        let (channel, label, sample, _): (usize, &str, f64, &str) = record.deserialize(None)?;
        ensure!(
            channels.get(channel).is_some_and(|row| row.label == label),
            "it has a spike of channel {channel}, {label:?}, which is not in the {CHANNELS_FILE} beside it\n  \
             help: rename it to read it as a plain table"
        );
        trains[channel].times.push(sample);
    }
    Ok(trains)
}

/// Result tables have an apostrophe before a label that a spreadsheet would evaluate.
fn remove_formula_escape(cell: &str) -> &str {
    let text = cell.trim_start_matches('\'');
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    match cell.strip_prefix('\'') {
        Some(label) if is_formula => label,
        _ => cell,
    }
}

fn read_rows<T: DeserializeOwned>(file: &Candidate, file_name: &str) -> Result<Vec<T>> {
    let path = file.path.with_file_name(file_name);
    let reader = csv::Reader::from_reader(SequentialReader::new(file.open_file(&path)?));
    let rows: csv::Result<Vec<T>> = reader.into_deserialize().collect();
    rows.with_context(|| format!("cannot read {}", path.display()))
}

/// Recovers the span of an older run, which has no segments file, from its summary and its windows.
fn recover_span(file: &Candidate) -> Result<DetectionSpan> {
    let text = file.read_text(&file.path.with_file_name(MANIFEST_FILE))?;
    let manifest: Value =
        serde_json::from_str(&text).with_context(|| format!("cannot parse {MANIFEST_FILE}"))?;
    let summary = manifest["summary"].as_array().into_iter().flatten();
    let find_count_after = |prefix: &str| -> Option<u64> {
        let mut lines = summary.clone().filter_map(Value::as_str);
        let (_, rest) = lines.find_map(|line| line.split_once(prefix))?;
        rest.split(' ').next()?.replace(',', "").parse().ok()
    };
    let (Some(sample_rate), Some(frame_count)) = (
        manifest["facts"]["rate_hz"].as_f64(),
        find_count_after(" channels x "),
    ) else {
        bail!(
            "the {MANIFEST_FILE} beside it has no sample rate or no sample count\n  \
             help: rename it to read it as a plain table"
        );
    };
    let Some(gap_count) = find_count_after("the recording has ") else {
        return Ok(DetectionSpan {
            sample_rate,
            segments: vec![Segment::from_frame_count(frame_count)],
            is_exact: true,
        });
    };

    let mut windows: Vec<SpanRow> = read_rows(file, WINDOWS_FILE)?;
    windows.sort_by_key(|window| window.start);
    // Windows on one clock are in one segment, unless a gap has no known length.
    let clock_offset = |row: &SpanRow| row.start_s.unwrap_or(0.0) * sample_rate - row.start as f64;
    let clock_runs = windows.chunk_by(|a, b| (clock_offset(a) - clock_offset(b)).abs() < 1e-3);
    let mut segments: Vec<Segment> = clock_runs.map(|run| run[0].to_segment()).collect();
    // Without `--ranges`, a segment starts with its first window, and ends where the next starts.
    let is_exact = manifest["job"]["ranges"].is_null()
        && (segments.len() as u64).checked_sub(1) == Some(gap_count);
    if is_exact {
        let mut end = frame_count;
        for segment in segments.iter_mut().rev() {
            segment.frames.end = end;
            end = segment.frames.start;
        }
    } else {
        segments = join_overlapping_windows(&windows);
    }
    Ok(DetectionSpan {
        sample_rate,
        segments,
        is_exact,
    })
}

/// `windows` must be sorted. Windows that only touch stay apart, because a gap may lie between them.
fn join_overlapping_windows(windows: &[SpanRow]) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    for window in windows {
        match segments.last_mut() {
            Some(last) if window.start < last.frames.end => {
                last.frames.end = last.frames.end.max(window.end);
            }
            _ => segments.push(window.to_segment()),
        }
    }
    segments
}
