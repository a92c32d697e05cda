//! BrainVision: a `.vhdr` header that names a file of samples and a file of markers.

mod markers;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use self::markers::apply_markers;
use crate::channel::Channel;
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::formats::candidate::{Candidate, Format};
use crate::formats::channel_kinds::assign_kinds_by_label_and_unit;
use crate::formats::frame_size::{warn_if_incomplete, warn_if_length_differs};
use crate::formats::header_text::{find_setting, parse_setting};
use crate::formats::raw::open_frames;
use crate::storage::{ReadAt, SampleOrder, StoredArray};
use crate::stream::Stream;
use crate::table::decode_text;
use crate::timeline::{SegmentStart, push_segment_start};

pub const FORMAT: Format = Format {
    name: "brainvision",
    detect: |file| {
        file.has_extension(&["vhdr", "vmrk", "eeg", "dat"])
            && !file.is_declared_raw()
            && file.find_sibling("vhdr").is_some()
    },
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let header_path = file.require_sibling("vhdr")?;
    let header = read_header_text(file, &header_path)?;
    // The comment section is free text, which may contain lines that look like settings.
    let settings = header.split("[Comment]").next().unwrap_or_default();
    let encoding = parse_encoding(settings)?;

    let data_path = locate_companion(
        file,
        &header_path,
        find_setting(settings, "DataFile"),
        "eeg",
    )
    .context("it names no DataFile")?;
    let mut stream = open_samples(file, file.open_file(&data_path)?, settings, encoding)?;
    let mut channels = parse_channels(&header, stream.table.layout().column_count)?;
    assign_kinds_by_label_and_unit(&mut channels);
    let sample_rate = 1e6 / parse_setting::<f64>(settings, "SamplingInterval")?;
    stream.sample_rate = Some(sample_rate);
    stream.channels = Some(channels);
    stream.y_points_up = true;

    let marker_file = find_setting(settings, "MarkerFile").filter(|name| !name.is_empty());
    match locate_companion(file, &header_path, marker_file, "vmrk") {
        Some(path) if path.is_file() && file.open_file(&path)?.size() > 0 => {
            let markers = read_header_text(file, &path)?;
            apply_markers(&mut stream, &markers, sample_rate, file.options.is_growing)?;
        }
        Some(_) => stream.add_finding(
            FindingKind::Assumption,
            "the header's MarkerFile is missing or empty, so the recording is assumed to have no pause and no bad interval",
        ),
        None => {}
    }
    if stream.segment_starts.is_empty() {
        stream.segment_starts = list_trial_starts(settings, stream.table.layout().row_count)?;
    }
    Ok(stream)
}

/// Returns the boundaries of the trials of a segmented export, for a file without markers.
fn list_trial_starts(settings: &str, frame_count: u64) -> Result<Vec<SegmentStart>> {
    let mut starts = Vec::new();
    let is_segmented = ["MARKERBASED", "FIXTIME"]
        .iter()
        .any(|name| has_setting(settings, "SegmentationType", name));
    if is_segmented && let Ok(trial_length @ 1..) = parse_setting(settings, "SegmentDataPoints") {
        for frame in (0..frame_count).step_by(trial_length).skip(1) {
            push_segment_start(
                &mut starts,
                SegmentStart {
                    frame,
                    seconds: None,
                },
            )?;
        }
    }
    Ok(starts)
}

fn has_setting(settings: &str, key: &str, expected: &str) -> bool {
    find_setting(settings, key).is_some_and(|value| value.eq_ignore_ascii_case(expected))
}

/// Reads a header or a marker file. Their `Codepage` is often missing or wrong.
fn read_header_text(file: &Candidate, path: &Path) -> Result<String> {
    let source = file.open_file(path)?;
    let text = decode_text(&source.read_to_vec(0, source.size())?);
    Ok(text.replace('\r', "\n"))
}

fn parse_encoding(settings: &str) -> Result<Encoding> {
    ensure!(
        !has_setting(settings, "DataFormat", "ASCII"),
        "its samples are text (DataFormat=ASCII)\n  help: give corral the data file itself, with --rate"
    );
    let data_type = find_setting(settings, "DataType").unwrap_or("TIMEDOMAIN");
    ensure!(
        data_type.eq_ignore_ascii_case("TIMEDOMAIN"),
        "it holds spectra or complex values, not a recording (DataType={data_type})"
    );
    for key in ["ChannelOffset", "SegmentHeaderSize", "TrailerSize"] {
        let size = find_setting(settings, key).unwrap_or("0");
        ensure!(
            size == "0",
            "it has other data among its samples ({key}={size})\n  help: export it again from BrainVision Analyzer"
        );
    }
    let binary_format = find_setting(settings, "BinaryFormat").unwrap_or("INT_16");
    let dtype = match binary_format.to_uppercase().as_str() {
        "INT_16" => Dtype::Int16,
        "UINT_16" => Dtype::Uint16,
        "INT_32" => Dtype::Int32,
        "IEEE_FLOAT_32" => Dtype::Float32,
        other => bail!("its samples are {other}, which is not in the standard"),
    };
    Ok(Encoding {
        dtype,
        big_endian: has_setting(settings, "UseBigEndianOrder", "YES"),
    })
}

/// Returns the file that the header names or, if that does not exist, the sibling with `extension`.
/// Files are often renamed without updating the names in the header.
fn locate_companion(
    file: &Candidate,
    header_path: &Path,
    declared_name: Option<&str>,
    extension: &str,
) -> Option<PathBuf> {
    let declared_path = declared_name
        .map(|name| header_path.with_file_name(name.rsplit(['/', '\\']).next().unwrap_or(name)));
    match declared_path {
        Some(path) if path.is_file() => Some(path),
        missing_path => file.find_sibling(extension).or(missing_path),
    }
}

fn open_samples(
    file: &Candidate,
    source: Arc<dyn ReadAt>,
    settings: &str,
    encoding: Encoding,
) -> Result<Stream> {
    let channel_count = parse_setting(settings, "NumberOfChannels")?;
    let offset = parse_setting(settings, "DataOffset").unwrap_or(0);
    let declared_frame_count = parse_setting(settings, "DataPoints")
        .ok()
        .filter(|&count| count > 0);
    let table = open_frames(source.clone(), offset, channel_count, encoding)?;
    let layout = table.layout();
    let trailing_bytes = source.size().saturating_sub(offset) % layout.frame_bytes();
    if !has_setting(settings, "DataOrientation", "VECTORIZED") {
        let mut stream = Stream::new(table);
        let is_reported = declared_frame_count
            .is_some_and(|count| warn_if_length_differs(&mut stream, file, count, "DataPoints"));
        if !is_reported {
            warn_if_incomplete(&mut stream, file, trailing_bytes, "frame");
        }
        return Ok(stream);
    }

    // Each channel starts where the previous one ends, so the frame count must be certain.
    ensure!(
        declared_frame_count.is_some() || trailing_bytes == 0,
        "it is truncated: it stores {channel_count} channels one after another, but {trailing_bytes} bytes are left over and it has no DataPoints"
    );
    let frame_count = declared_frame_count.unwrap_or(layout.row_count);
    let array = StoredArray::new(
        source,
        offset,
        layout.with_row_count(frame_count),
        SampleOrder::ChannelMajor,
    );
    let mut stream = Stream::new(array.into_table()?);
    if frame_count < layout.row_count {
        let message = format!(
            "the file has room for {} samples, but DataPoints={frame_count} is used",
            layout.row_count
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    Ok(stream)
}

/// Returns the lines after `heading`, which is in lower case, up to the next section.
fn find_section<'a>(header: &'a str, heading: &str) -> &'a str {
    let Some(start) = header.to_ascii_lowercase().find(heading) else {
        return "";
    };
    header[start..].split("\n[").next().unwrap_or_default()
}

fn parse_channels(header: &str, channel_count: usize) -> Result<Vec<Channel>> {
    let mut channels: Vec<Channel> = find_section(header, "[channel infos]")
        .lines()
        .filter_map(parse_channel)
        .collect();
    channels.sort_by_key(|channel| channel.column);
    ensure!(
        channels
            .iter()
            .map(|channel| channel.column)
            .eq(0..channel_count),
        "it does not describe each of its {channel_count} channels: [Channel Infos] has {} valid entries",
        channels.len()
    );
    let coordinates = find_section(header, "[coordinates]");
    for channel in &mut channels {
        channel.position = find_setting(coordinates, &format!("Ch{}", channel.column + 1))
            .and_then(parse_position);
    }
    Ok(channels)
}

/// Parses `Ch<number>=<label>,<reference>,<gain>,<unit>`.
fn parse_channel(line: &str) -> Option<Channel> {
    let (key, value) = line.split_once('=')?;
    let channel_number: usize = key.trim().strip_prefix("Ch")?.parse().ok()?;
    let fields: Vec<&str> = value.split(',').map(str::trim).collect();
    let get_field = |index: usize| fields.get(index).copied().filter(|field| !field.is_empty());
    // `\1` is the escape sequence for a comma.
    let label = fields[0].replace("\\1", ",");
    let gain = get_field(2).unwrap_or("1").parse().ok()?;
    let unit = get_field(3).unwrap_or("uV");
    Some(Channel::new(channel_number.checked_sub(1)?, label).with_calibration(gain, 0.0, unit))
}

/// Projects `<radius>,<theta>,<phi>` onto the head seen from above, in degrees from the vertex.
fn parse_position(coordinates: &str) -> Option<[f64; 2]> {
    let numbers: Vec<f64> = coordinates
        .split(',')
        .filter_map(|number| number.trim().parse().ok())
        .collect();
    match numbers[..] {
        [radius, theta, phi] if radius > 0.0 => Some([
            theta * phi.to_radians().cos(),
            theta * phi.to_radians().sin(),
        ]),
        _ => None,
    }
}
