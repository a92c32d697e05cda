//! Headerless binary, described by `--dtype`, `--channels` and `--header-bytes`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use corral_common::{bail_usage, format_thousands};

use super::candidate::{Candidate, Format};
use crate::dtype::Encoding;
use crate::finding::FindingKind;
use crate::storage::{ReadAt, SampleOrder, StoredArray, Table, TableLayout};
use crate::stream::Stream;

pub const FORMAT: Format = Format {
    name: "raw",
    detect: |_| true,
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let path = file.path.display();
    let options = file.options;
    let (Some(encoding), Some(column_count @ 1..)) = (options.dtype, options.channel_count) else {
        bail_usage!(
            "{path} has no header that corral recognises, so it needs --dtype and --channels\n  \
             help: for example --dtype int16 --channels 60"
        );
    };
    let header_bytes = options.header_bytes.unwrap_or(0);
    let Some(data_bytes) = file.source.size().checked_sub(header_bytes) else {
        bail_usage!(
            "{path} holds {} bytes, fewer than --header-bytes {header_bytes}",
            format_thousands(file.source.size())
        );
    };
    let layout = fit_layout(data_bytes, column_count, encoding);
    let trailing_bytes = data_bytes % layout.frame_bytes();
    if trailing_bytes > 0 && !options.is_growing {
        bail!(
            "{path} holds {} bytes{}, which is not a whole number of {column_count}-channel {encoding} frames\n  \
             help: check --channels and --dtype, or skip a header with --header-bytes",
            format_thousands(data_bytes),
            if header_bytes > 0 {
                " after its header"
            } else {
                ""
            },
        );
    }

    // The channel count is known, so the shape is never ambiguous.
    let order = if file.is_time_first(1, 1)? {
        SampleOrder::TimeMajor
    } else {
        SampleOrder::ChannelMajor
    };
    let mut stream = Stream::new(
        StoredArray::new(file.source.clone(), header_bytes, layout, order).into_table()?,
    );
    if trailing_bytes > 0 {
        stream.add_finding(FindingKind::Truncated, format!(
            "the last {trailing_bytes} bytes are only part of a frame, and were left out: check --channels and --dtype"
        ));
    }
    Ok(stream)
}

/// Returns the layout with as many whole frames as fit into `data_bytes`.
fn fit_layout(data_bytes: u64, column_count: usize, encoding: Encoding) -> TableLayout {
    let layout = TableLayout {
        row_count: 0,
        column_count,
        encoding,
    };
    layout.with_row_count(data_bytes / layout.frame_bytes())
}

/// Opens the whole frames from `offset` to the end of `source`. A partial last frame, which a
/// crashed recorder leaves, is ignored.
pub fn open_frames(
    source: Arc<dyn ReadAt>,
    offset: u64,
    column_count: usize,
    encoding: Encoding,
) -> Result<Arc<dyn Table>> {
    ensure!(column_count > 0, "it has no channels");
    let layout = fit_layout(source.size().saturating_sub(offset), column_count, encoding);
    StoredArray::new(source, offset, layout, SampleOrder::TimeMajor).into_table()
}
