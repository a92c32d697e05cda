//! SpikeGLX: 16-bit frames in a `.bin` file, described by a `.meta` file.

use anyhow::Result;

use super::candidate::{Candidate, Format};
use super::cbin;
use super::frame_size::{check_column_count, warn_if_incomplete, warn_if_length_differs};
use super::header_text::parse_setting;
use super::raw::open_frames;
use super::spikeglx_meta::{apply_meta, find_declared_frame_count};
use crate::dtype::{Dtype, Encoding};
use crate::stream::Stream;

pub const FORMAT: Format = Format {
    name: "spikeglx",
    detect: |file| {
        file.has_extension(&["bin", "meta"])
            && file.find_sibling("meta").is_some()
            && !file.is_declared_raw()
    },
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let Some(samples_path) = file.find_sibling("bin") else {
        return cbin::read_stream(file);
    };
    let meta = file.read_text(&file.require_sibling("meta")?)?;
    let source = file.open_file(&samples_path)?;
    let channel_count = parse_setting(&meta, "nSavedChans")?;
    // The `.meta` of an excerpt still has the size of the original, so the file's size counts.
    let encoding = Encoding::little_endian(Dtype::Int16);
    let table = open_frames(source.clone(), 0, channel_count, encoding)?;
    let trailing_bytes = source.size() % table.layout().frame_bytes();
    let mut stream = apply_meta(table, &meta)?;
    if let Some(frame_count) = find_declared_frame_count(&meta)
        && warn_if_length_differs(&mut stream, file, frame_count, "fileSizeBytes")
    {
        check_column_count(&source, channel_count, frame_count)?;
    } else {
        warn_if_incomplete(&mut stream, file, trailing_bytes, "frame");
    }
    Ok(stream)
}
