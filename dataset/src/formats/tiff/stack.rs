//! A stack in one file: plain pages, or the axes in a description by ImageJ or tifffile.

use anyhow::Result;
use corral_common::format_count;
use serde_json::Value;
use tiff::tags::Tag;

use super::hyperstack::{
    Axis, AxisKind, Hyperstack, open_pages_as_frames, parse_time_unit, select_plane,
};
use super::page::{Page, PageList, open_frames};
use crate::formats::candidate::Candidate;
use crate::formats::header_text::{find_setting, parse_setting};
use crate::stream::{Stream, StreamInfo};

/// Consecutive pages, and their order.
struct Series {
    pages: Vec<Page>,
    hyperstack: Hyperstack,
}

impl Series {
    fn list_frames(&self, plane: u64) -> Vec<Page> {
        let max_frame_count = if self.hyperstack.is_time_slowest() {
            u64::MAX
        } else {
            self.hyperstack.frame_count
        };
        (0..max_frame_count)
            .map(|frame| self.hyperstack.compute_page_index(plane, frame))
            .map_while(|index| self.pages.get(index as usize).cloned())
            .collect()
    }
}

pub fn open_imagej_stack(
    file: &Candidate,
    mut list: PageList,
    description: &str,
) -> Result<Stream> {
    let order = find_setting(description, "order").filter(|order| order.len() == 3);
    let axes = order.unwrap_or("czt").chars().map(|letter| {
        let kind = AxisKind::from_letter(letter);
        let key = match kind {
            AxisKind::Channel => "channels",
            AxisKind::Slice => "slices",
            AxisKind::Time | AxisKind::Unknown => "frames",
        };
        let length = parse_setting(description, key).unwrap_or(1);
        Axis { kind, length }
    });
    let mut hyperstack = Hyperstack::new(axes.collect())?;
    let image_count = parse_setting(description, "images").unwrap_or(0);
    if hyperstack.frame_count == 1 {
        hyperstack.frame_count = (image_count / hyperstack.plane_count).max(1);
    }
    list.extend_contiguous_pages(hyperstack.count_pages().max(image_count));

    let pages = list.pages;
    if hyperstack.frame_count == 1 && hyperstack.plane_count > 1 && file.options.stream.is_none() {
        return open_pages_as_frames(file, pages);
    }
    let mut stream = open_series(file, vec![Series { pages, hyperstack }])?;
    if let Ok(interval) = parse_setting::<f64>(description, "finterval") {
        let unit = find_setting(description, "tunit").unwrap_or("s");
        stream.sample_rate = parse_time_unit(file, unit)?.map(|units| units / interval);
    }
    Ok(stream)
}

/// tifffile describes each array that it writes in its first page. Any other page is one frame.
pub fn open_plain_stack(file: &Candidate, mut list: PageList) -> Result<Stream> {
    list.pages.retain(|page| !page.is_thumbnail);
    let first_hyperstack = match list.pages.first() {
        Some(page) => read_array_shape(page)?.filter(|stack| stack.count_pages() > 1),
        None => None,
    };
    let Some(mut hyperstack) = first_hyperstack else {
        return open_frames(list.pages);
    };
    list.extend_contiguous_pages(hyperstack.count_pages());
    let mut series = Vec::new();
    let mut remaining = &list.pages[..];
    loop {
        let page_count = hyperstack.count_pages() as usize;
        let next_hyperstack = match remaining.get(page_count) {
            Some(page) => read_array_shape(page)?,
            None => None,
        };
        let Some(next_hyperstack) = next_hyperstack else {
            let pages = remaining.to_vec();
            series.push(Series { pages, hyperstack });
            return open_series(file, series);
        };
        let (pages, rest) = remaining.split_at(page_count);
        let pages = pages.to_vec();
        series.push(Series { pages, hyperstack });
        remaining = rest;
        hyperstack = next_hyperstack;
    }
}

/// Parses JSON such as `{"shape": [100, 2, 64, 64], "axes": "TCYX"}`.
fn read_array_shape(page: &Page) -> Result<Option<Hyperstack>> {
    let descriptions = page.read_texts(&[Tag::ImageDescription])?;
    let json = descriptions
        .iter()
        .find_map(|text| serde_json::from_str::<Value>(text).ok());
    let json = json.unwrap_or_default();
    let Some(shape) = json["shape"].as_array() else {
        return Ok(None);
    };
    let mut letters = json["axes"].as_str().unwrap_or_default().chars().rev();
    let mut pixel_count: u64 = 1;
    let mut axes = Vec::new();
    for length in shape.iter().rev().filter_map(Value::as_u64) {
        let is_time = letters.next() == Some('T');
        if pixel_count < page.format.count_pixels() {
            pixel_count = pixel_count.saturating_mul(length);
        } else {
            let kind = if is_time {
                AxisKind::Time
            } else {
                AxisKind::Unknown
            };
            axes.push(Axis { kind, length });
        }
    }
    Hyperstack::new(axes).map(Some)
}

fn open_series(file: &Candidate, series: Vec<Series>) -> Result<Stream> {
    let mut planes = Vec::new();
    for (index, Series { hyperstack, pages }) in series.iter().enumerate() {
        let series_number = (series.len() > 1).then_some(index + 1);
        // A truncated file may have no page of the later planes.
        for plane in 0..hyperstack.plane_count.min(pages.len() as u64) {
            let frames = series[index].list_frames(plane);
            if !frames.is_empty() {
                let stream = hyperstack.describe_plane(series_number, plane, frames.len() as u64);
                planes.push((stream, (frames, hyperstack.frame_count)));
            }
        }
    }
    // A program may also write one recording in batches.
    if series.len() > 1
        && series
            .iter()
            .all(|series| series.hyperstack.plane_count == 1)
    {
        let frames: Vec<Page> = series
            .iter()
            .flat_map(|series| series.pages.clone())
            .collect();
        let description = format!(
            "{}: the series in turn",
            format_count(frames.len() as u64, "frame")
        );
        let declared_counts = series.iter().map(|series| series.hyperstack.frame_count);
        let declared_count = declared_counts.fold(0, u64::saturating_add);
        planes.push((
            StreamInfo::new("all", description, false),
            (frames, declared_count),
        ));
    }
    let (frames, declared_count) = select_plane(file, planes)?;
    let mut stream = open_frames(frames)?;
    stream.warn_if_truncated(declared_count);
    Ok(stream)
}
