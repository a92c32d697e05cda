//! TIFF stacks. Each pixel is a channel. Each page is a frame, unless the file's description says
//! that the pages also run through colour channels, depths or series.

mod directory;
mod hyperstack;
mod ome;
mod ome_xml;
mod page;
mod scanimage;
mod stack;

use anyhow::{Context, Result};
use corral_common::format_count;
use tiff::tags::Tag;

use self::directory::is_tiff;
pub use self::ome_xml::OmeMetadata;
use self::page::PageList;
use super::candidate::{Candidate, Format};
use crate::finding::FindingKind;
use crate::stream::Stream;

pub const FORMAT: Format = Format {
    name: "tiff",
    detect: |file| !file.is_declared_raw() && is_tiff(&file.head),
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    file.check_time_axis(&[0])?;
    let list = PageList::read(file.source.clone())?;
    let is_truncated = list.is_truncated;
    let first_page = list
        .pages
        .first()
        .context("it is truncated before its first frame")?;
    let texts = first_page.read_texts(&[Tag::ImageDescription, Tag::Software])?;
    let ome_metadata =
        OmeMetadata::read(file.path, file.source.clone(), &|path| file.open_file(path))?;

    let mut stream = if let Some(metadata) = ome_metadata {
        ome::open_stack(file, list.pages, &metadata)?
    } else if let Some(description) = texts.iter().find(|text| text.starts_with("ImageJ")) {
        stack::open_imagej_stack(file, list, description)?
    } else if let Some(settings) = scanimage::Settings::parse(&texts) {
        scanimage::open_stack(file, &list.pages, &settings)?
    } else {
        stack::open_plain_stack(file, list)?
    };
    if is_truncated && stream.find_truncation().is_none() {
        let message = format!(
            "the file is truncated: it holds {} that can be read",
            format_count(stream.table.layout().row_count, "whole frame")
        );
        stream.add_finding(FindingKind::Truncated, message);
    }
    Ok(stream)
}
