//! A directory with one file per channel.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_count};

use super::candidate::{Candidate, Format};
use super::channel_kinds::{assign_kinds, assign_kinds_by_label_and_unit};
use crate::channel::{Channel, ChannelKind};
use crate::electrode_grid::assign_grid_positions;
use crate::file_system::{check_file_count, natural_sort_key};
use crate::read_options::ReadOptions;
use crate::storage::{
    CachePolicy, ChunkAxis, ChunkedTable, ColumnRun, FrameBuffer, RowBands, Table, TableLayout,
};
use crate::stream::{Stream, StreamInfo};

/// The names of a file that holds the time of each frame.
const COUNTER_STEMS: [&str; 4] = ["time", "times", "timestamp", "timestamps"];

pub const FORMAT: Format = Format {
    name: "folder",
    detect: |file| file.is_directory,
    read: read_stream,
};

fn read_stream(directory: &Candidate) -> Result<Stream> {
    let mut paths = directory.select_stream(group_files_by_extension(directory)?)?;
    check_file_count(paths.len())?;
    paths.sort_by_cached_key(|path| natural_sort_key(&get_file_stem(path)));

    let file_options = ReadOptions {
        dtype: directory.options.dtype,
        channel_count: directory.options.dtype.is_some().then_some(1),
        header_bytes: directory.options.header_bytes,
        header_lines: directory.options.header_lines,
        time_axis: directory.options.time_axis,
        time_unit: directory.options.time_unit,
        sample_rate: directory.options.sample_rate,
        ..ReadOptions::default()
    };
    let mut channels = Vec::new();
    let mut columns = Vec::new();
    let mut streams: Vec<Stream> = Vec::new();
    for path in &paths {
        let stream = directory.open_nested_stream(path, &file_options)?;
        let Some(channel) = find_only_channel(&stream) else {
            bail_usage!(
                "a directory must hold one file per channel, but {} has several\n  help: name one file",
                path.display()
            );
        };
        columns.push(TableColumn {
            table: stream.table.clone(),
            column: channel.column,
        });
        channels.push(Channel {
            column: channels.len(),
            label: get_file_stem(path),
            ..channel.clone()
        });
        if let Some(first) = streams.first() {
            ensure!(
                stream.sample_rate == first.sample_rate
                    && stream.start_seconds == first.start_seconds
                    && stream.segment_starts == first.segment_starts,
                "{} differs from {} in its sample rate, its start time or its gaps",
                get_file_stem(path),
                get_file_stem(&paths[0])
            );
        }
        streams.push(stream);
    }
    assign_grid_positions(&mut channels);
    assign_kinds(&mut channels, |channel| {
        if COUNTER_STEMS.contains(&channel.label.to_lowercase().as_str()) {
            ChannelKind::Counter
        } else {
            ChannelKind::Neural
        }
    });
    assign_kinds_by_label_and_unit(&mut channels);
    let joined_stream = Stream {
        channels: Some(channels),
        ..Stream::new(join_columns(columns)?)
    };
    Ok(merge_metadata(joined_stream, streams))
}

/// Returns the only column of `stream`, apart from its time and status columns.
fn find_only_channel(stream: &Stream) -> Option<&Channel> {
    match stream.channels.as_deref() {
        None => (stream.table.layout().column_count == 1).then_some(&stream.channel_template),
        Some([channel]) => Some(channel),
        Some(channels) => {
            let mut signals = channels
                .iter()
                .filter(|channel| channel.kind == ChannelKind::Neural);
            let signal = signals.next()?;
            signals.next().is_none().then_some(signal)
        }
    }
}

/// Gives `joined` the timing that all `streams` share, and the events and findings of any of them.
fn merge_metadata(mut joined: Stream, streams: Vec<Stream>) -> Stream {
    let mut seen_events = HashSet::new();
    for stream in streams {
        joined.sample_rate = stream.sample_rate;
        joined.start_seconds = stream.start_seconds;
        joined.segment_starts = stream.segment_starts;
        joined.requires_full_decode |= stream.requires_full_decode;
        joined.invalid_frames.extend(stream.invalid_frames);
        joined
            .events
            .extend(stream.events.into_iter().filter(|event| {
                let times = [event.onset_seconds, event.duration_seconds].map(f64::to_bits);
                seen_events.insert((times, event.label.clone()))
            }));
        for finding in stream.findings {
            if !joined.findings.contains(&finding) {
                joined.findings.push(finding);
            }
        }
    }
    joined
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Returns one stream per extension, with its files. Hidden files are ignored.
fn group_files_by_extension(directory: &Candidate) -> Result<Vec<(StreamInfo, Vec<PathBuf>)>> {
    let mut paths_by_extension = BTreeMap::<String, Vec<PathBuf>>::new();
    for name in directory.list_names()? {
        if name.starts_with('.') {
            continue;
        }
        let path = directory.path.join(&name);
        ensure!(
            !name.contains(char::REPLACEMENT_CHARACTER) || path.exists(),
            "the name {name:?} is not valid Unicode\n  help: rename that file"
        );
        if path.is_file() {
            let extension = path
                .extension()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            paths_by_extension.entry(extension).or_default().push(path);
        }
    }
    let streams = paths_by_extension.into_iter().map(|(extension, paths)| {
        let description = format_count(paths.len() as u64, "file");
        (
            StreamInfo::new(format!("*.{extension}"), description, paths.len() > 1),
            paths,
        )
    });
    Ok(streams.collect())
}

/// One column of a table, as a table.
pub struct TableColumn {
    pub table: Arc<dyn Table>,
    pub column: usize,
}

impl Table for TableColumn {
    fn layout(&self) -> TableLayout {
        TableLayout {
            column_count: 1,
            ..self.table.layout()
        }
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        let run = ColumnRun {
            source_column: self.column,
            ..runs[0]
        };
        self.table.read_rows(rows, &[run], output)
    }

    fn efficient_row_count(&self) -> u64 {
        self.table.efficient_row_count()
    }
}

/// Joins columns of equal length and encoding into one table.
pub fn join_columns(columns: Vec<TableColumn>) -> Result<Arc<dyn Table>> {
    let column_layout = columns.first().context("it has no channels")?.layout();
    let describe = |layout: TableLayout| {
        format!(
            "{} of {}",
            format_count(layout.row_count, "sample"),
            layout.encoding
        )
    };
    for (index, column) in columns.iter().enumerate() {
        ensure!(
            column.layout() == column_layout,
            "channel {index} has {}, but channel 0 has {}",
            describe(column.layout()),
            describe(column_layout)
        );
    }
    let layout = TableLayout {
        column_count: columns.len(),
        ..column_layout
    };
    let axis = ChunkAxis {
        frame_length: columns.len(),
        chunk_length: 1,
    };
    let chunks: Vec<Arc<TableColumn>> = columns.into_iter().map(Arc::new).collect();
    let table = ChunkedTable::new(
        layout,
        RowBands::Uniform(u64::MAX),
        CachePolicy::None,
        move |_, column| Ok(chunks[column].clone()),
    );
    Ok(Arc::new(table.with_column_groups(vec![axis], true)))
}
