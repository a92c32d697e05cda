//! The OME-XML that describes the series of an OME-TIFF file, or of a set of such files.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node};
use tiff::tags::Tag;

use super::directory::{MAX_PAGES, TiffFile, is_tiff};
use super::hyperstack::{Axis, AxisKind, Hyperstack};
use crate::formats::xml::{list_children, parse_optional_attribute};
use crate::storage::ReadAt;

pub type OpenFileFn<'a> = &'a dyn Fn(&Path) -> Result<Arc<dyn ReadAt>>;

pub struct OmeMetadata {
    pub series: Vec<OmeSeries>,
    /// The name of the file with the XML, if that is not the file that was opened.
    metadata_file_name: Option<String>,
}

/// An `Image` element, such as one stage position.
pub struct OmeSeries {
    pub hyperstack: Hyperstack,
    /// In the order of `first_index`.
    pub page_runs: Vec<PageRun>,
    pub time_increment: Option<Time>,
    /// The index within the series and the acquisition time of each page that has one.
    pub page_times: Vec<(u64, Time)>,
}

pub struct Time {
    pub value: f64,
    pub unit: String,
}

/// A `TiffData` element: consecutive pages of a series that are also consecutive in a file.
pub struct PageRun {
    /// The index of the first page within the series.
    pub first_index: u64,
    /// `None` for the file that was opened.
    pub file_name: Option<String>,
    /// The index of the first page within the file.
    pub first_file_page: u64,
    /// `None` for all pages of the file.
    pub page_count: Option<u64>,
}

/// Identifies the file that was opened, which may have been renamed.
struct OwnIdentity<'a> {
    uuid: Option<&'a str>,
    path: &'a Path,
}

impl OmeMetadata {
    /// Reads the XML in the file at `path`, or in the file that it refers to. Returns `None` if it
    /// is not an OME-TIFF file.
    pub fn read(
        path: &Path,
        source: Arc<dyn ReadAt>,
        open_file: OpenFileFn,
    ) -> Result<Option<Self>> {
        let Some(own_xml) = find_xml(source)? else {
            return Ok(None);
        };
        let own_document = Document::parse(&own_xml).context("its OME-XML is corrupt")?;
        let own_root = own_document.root_element();
        let identity = OwnIdentity {
            uuid: own_root.attribute("UUID"),
            path,
        };
        let Some(reference) = list_children(own_root, "BinaryOnly").next() else {
            return Ok(Some(Self {
                series: parse_series(own_root, &identity)?,
                metadata_file_name: None,
            }));
        };
        let name = strip_directory(reference.attribute("MetadataFile").unwrap_or_default());
        let read_series = || {
            let source = open_file(&path.with_file_name(name))?;
            let xml = if is_tiff(&source.read_to_vec(0, 4)?) {
                find_xml(source)?.context("it has no OME-XML")?
            } else {
                source.read_text()?
            };
            parse_series(Document::parse(&xml)?.root_element(), &identity)
        };
        Ok(Some(Self {
            series: read_series()
                .with_context(|| format!("cannot read its metadata from {name}"))?,
            metadata_file_name: Some(name.to_owned()),
        }))
    }

    /// Returns the names of the other files of the set.
    pub fn list_other_files(&self) -> BTreeSet<&str> {
        let runs = self.series.iter().flat_map(|series| &series.page_runs);
        let names = runs
            .map(|run| &run.file_name)
            .chain([&self.metadata_file_name]);
        names.filter_map(Option::as_deref).collect()
    }
}

fn find_xml(source: Arc<dyn ReadAt>) -> Result<Option<String>> {
    let file = TiffFile::open(source)?;
    let Some(directory) = file.read_directory(file.read_first_offset()?)? else {
        return Ok(None);
    };
    let descriptions = directory.read_texts(&[Tag::ImageDescription])?;
    let is_ome =
        |text: &&str| text.starts_with('<') && (text.contains("<OME") || text.contains(":OME"));
    let xml = descriptions.iter().map(|text| text.trim()).find(is_ome);
    Ok(xml.map(str::to_owned))
}

/// The files of a set are in one directory.
fn strip_directory(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// The schema's default unit is the second.
fn parse_time(node: Node, name: &str) -> Result<Option<Time>> {
    let unit = node
        .attribute(&*format!("{name}Unit"))
        .unwrap_or("s")
        .to_owned();
    Ok(parse_optional_attribute(node, name)?.map(|value| Time { value, unit }))
}

fn parse_series(root: Node, identity: &OwnIdentity) -> Result<Vec<OmeSeries>> {
    ensure!(
        !root
            .descendants()
            .any(|node| node.tag_name().name() == "ModuloAlongT"),
        "its time axis includes another axis (ModuloAlongT)\n  help: save one time series"
    );
    let images = list_children(root, "Image").flat_map(|image| list_children(image, "Pixels"));
    let mut series = images
        .map(|pixels| parse_pixels(pixels, identity))
        .collect::<Result<Vec<_>>>()?;
    if let [only_series] = &mut series[..]
        && only_series.page_runs.is_empty()
    {
        only_series.page_runs.push(PageRun {
            first_index: 0,
            file_name: None,
            first_file_page: 0,
            page_count: None,
        });
    }
    Ok(series)
}

fn parse_pixels(pixels: Node, identity: &OwnIdentity) -> Result<OmeSeries> {
    let order = pixels.attribute("DimensionOrder").unwrap_or_default();
    let mut axes = Vec::new();
    for letter in order.chars().filter(|letter| "CZT".contains(*letter)) {
        let length = parse_optional_attribute(pixels, &format!("Size{letter}"))?.unwrap_or(1);
        axes.push((letter, length));
    }
    ensure!(
        axes.len() == 3,
        "its OME-XML has the invalid DimensionOrder {order:?}"
    );
    let hyperstack_axes = axes.iter().map(|&(letter, length)| Axis {
        kind: AxisKind::from_letter(letter),
        length,
    });
    let hyperstack = Hyperstack::new(hyperstack_axes.collect())?;
    ensure!(
        hyperstack.count_pages() <= MAX_PAGES as u64,
        "its OME-XML describes {} pages, over the limit of ten million",
        hyperstack.count_pages()
    );

    // Returns `None` for coordinates that are out of range, which a cropped series may have.
    let parse_index = |node: Node, prefix: &str| -> Result<Option<u64>> {
        let mut index = 0;
        for &(letter, length) in axes.iter().rev() {
            let coordinate: u64 =
                parse_optional_attribute(node, &format!("{prefix}{letter}"))?.unwrap_or(0);
            if coordinate >= length {
                return Ok(None);
            }
            index = index * length + coordinate;
        }
        Ok(Some(index))
    };
    let mut page_runs = Vec::new();
    for node in list_children(pixels, "TiffData") {
        if let Some(first_index) = parse_index(node, "First")? {
            page_runs.push(parse_page_run(node, first_index, identity)?);
        }
    }
    page_runs.sort_by_key(|run| run.first_index);
    let mut page_times = Vec::new();
    for node in list_children(pixels, "Plane") {
        page_times.extend(parse_index(node, "The")?.zip(parse_time(node, "DeltaT")?));
    }
    Ok(OmeSeries {
        hyperstack,
        page_runs,
        time_increment: parse_time(pixels, "TimeIncrement")?,
        page_times,
    })
}

fn parse_page_run(node: Node, first_index: u64, identity: &OwnIdentity) -> Result<PageRun> {
    let first_file_page = parse_optional_attribute(node, "IFD")?;
    let page_count = parse_optional_attribute(node, "PlaneCount")?
        .or(parse_optional_attribute(node, "NumPlanes")?);
    let mut file_name = None;
    if let Some(uuid) = list_children(node, "UUID").next()
        && (identity.uuid.is_none() || uuid.text().map(str::trim) != identity.uuid)
        && let Some(name) = uuid.attribute("FileName").map(strip_directory)
        && !identity.path.ends_with(name)
    {
        file_name = Some(name.to_owned());
    }
    Ok(PageRun {
        first_index,
        file_name,
        first_file_page: first_file_page.unwrap_or(0),
        page_count: page_count.or(first_file_page.map(|_| 1)),
    })
}
