//! OME-TIFF: one plane of one series, whose pages may be in several files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::cast_slice;
use corral_common::format_count;

use super::hyperstack::{MAX_PLANES, open_pages_as_frames, parse_time_unit, select_plane};
use super::ome_xml::{OmeMetadata, OmeSeries, Time};
use super::page::{Page, PageList, open_frames};
use crate::dtype::{Dtype, Encoding};
use crate::file_system::check_file_count;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::storage::{SampleOrder, StoredArray, Table, TableLayout};
use crate::stream::{Stream, StreamInfo};
use crate::timeline::{SegmentStart, infer_rate_and_gaps, push_segment_start};

/// The largest relative difference between the declared rate and that of the frames' times.
const RATE_TOLERANCE: f64 = 0.01;

pub fn open_stack(
    file: &Candidate,
    own_pages: Vec<Page>,
    metadata: &OmeMetadata,
) -> Result<Stream> {
    let planes = list_planes(metadata, own_pages.len() as u64)?;
    let has_time_axis = metadata
        .series
        .iter()
        .any(|series| series.hyperstack.frame_count > 1);
    let own_plane_count = planes
        .iter()
        .filter(|(stream, _)| stream.is_plausible)
        .count();
    if !has_time_axis && own_plane_count > 1 && file.options.stream.is_none() {
        return open_pages_as_frames(file, own_pages);
    }
    let (series, plane) = select_plane(file, planes)?;
    let mut files = FileSet {
        file,
        own_pages,
        pages_by_name: HashMap::new(),
        missing_name: None,
    };
    let mut frame_indices = Vec::new();
    let mut pages = Vec::new();
    for frame in 0..series.hyperstack.frame_count {
        let index = series.hyperstack.compute_page_index(plane, frame);
        if let Some(page) = files.find_page(series, index)? {
            frame_indices.push(frame);
            pages.push(page);
        }
    }
    if let Some(name) = files.missing_name
        && pages.is_empty()
    {
        bail!("its pixels are in {name}, which is missing");
    }

    let mut stream = open_frames(pages)?;
    match files.missing_name {
        Some(name) => {
            let message = format!(
                "{name} is missing, so there are only {} of {}",
                frame_indices.len(),
                format_count(series.hyperstack.frame_count, "frame")
            );
            stream.add_finding(FindingKind::Truncated, message);
        }
        None => stream.warn_if_truncated(series.hyperstack.frame_count),
    }
    if series.hyperstack.has_slices_as_time {
        let message = "the series has no time axis, so its depths (SizeZ) are read as time";
        stream.add_finding(FindingKind::Assumption, message);
    }
    set_timing(file, &mut stream, series, plane, &frame_indices)?;
    Ok(stream)
}

/// Every file of a set describes all planes. Only those with a page in this file are plausible.
fn list_planes(
    metadata: &OmeMetadata,
    own_page_count: u64,
) -> Result<Vec<(StreamInfo, (&OmeSeries, u64))>> {
    let mut planes = Vec::new();
    for (index, series) in metadata.series.iter().enumerate() {
        let hyperstack = &series.hyperstack;
        let mut own_planes = HashSet::new();
        for run in series
            .page_runs
            .iter()
            .filter(|run| run.file_name.is_none())
        {
            let page_count = run.page_count.unwrap_or(u64::MAX).min(own_page_count);
            let end_index = (run.first_index + page_count).min(hyperstack.count_pages());
            own_planes
                .extend((run.first_index..end_index).map(|index| hyperstack.compute_plane(index)));
        }
        let series_number = (metadata.series.len() > 1).then_some(index + 1);
        for plane in 0..hyperstack.plane_count {
            let mut stream =
                hyperstack.describe_plane(series_number, plane, hyperstack.frame_count);
            stream.is_plausible = own_planes.contains(&plane);
            stream.is_separate_recording &= stream.is_plausible;
            planes.push((stream, (series, plane)));
        }
        ensure!(
            planes.len() as u64 <= MAX_PLANES,
            "its OME-XML describes over 100,000 planes"
        );
    }
    Ok(planes)
}

/// The files of a set, which are opened when one of their pages is needed.
struct FileSet<'a> {
    file: &'a Candidate<'a>,
    own_pages: Vec<Page>,
    pages_by_name: HashMap<&'a str, Vec<Page>>,
    /// The first file that was needed, and does not exist.
    missing_name: Option<&'a str>,
}

impl<'a> FileSet<'a> {
    /// Returns the page with `index` in `series`, if it was written.
    fn find_page(&mut self, series: &'a OmeSeries, index: u64) -> Result<Option<Page>> {
        let run_count = series
            .page_runs
            .partition_point(|run| run.first_index <= index);
        let Some(run) = series.page_runs[..run_count].last() else {
            return Ok(None);
        };
        let offset = index - run.first_index;
        if run.page_count.is_some_and(|count| offset >= count) {
            return Ok(None);
        }
        let pages = match &run.file_name {
            Some(name) => self.read_pages(name)?,
            None => &self.own_pages,
        };
        Ok(pages
            .get(run.first_file_page.saturating_add(offset) as usize)
            .cloned())
    }

    fn read_pages(&mut self, name: &'a str) -> Result<&[Page]> {
        if !self.pages_by_name.contains_key(name) {
            check_file_count(self.pages_by_name.len() + 1)?;
            let path = self.file.path.with_file_name(name);
            let mut pages = Vec::new();
            if path.is_file() {
                let list = self.file.open_file(&path).and_then(PageList::read);
                pages = list.with_context(|| format!("cannot read {name}"))?.pages;
            } else {
                self.missing_name.get_or_insert(name);
            }
            self.pages_by_name.insert(name, pages);
        }
        Ok(&self.pages_by_name[name])
    }
}

/// Sets the rate, the start time and the gaps. `frame_indices` has the index along the time axis of each frame.
fn set_timing(
    file: &Candidate,
    stream: &mut Stream,
    series: &OmeSeries,
    plane: u64,
    frame_indices: &[u64],
) -> Result<()> {
    let convert_to_seconds = |time: &Time| -> Result<Option<f64>> {
        Ok(parse_time_unit(file, &time.unit)?.map(|units| time.value / units))
    };
    if let Some(increment) = &series.time_increment {
        let seconds = convert_to_seconds(increment)?;
        stream.sample_rate = seconds.filter(|&seconds| seconds > 0.0).map(f64::recip);
    }

    let times_by_index: HashMap<u64, &Time> = series
        .page_times
        .iter()
        .map(|(index, time)| (*index, time))
        .collect();
    let mut times = Vec::new();
    for &frame in frame_indices {
        if let Some(time) = times_by_index.get(&series.hyperstack.compute_page_index(plane, frame))
        {
            times.extend(convert_to_seconds(time)?);
        }
    }
    let has_times = times.len() == frame_indices.len();
    if has_times && let (Some(measured_rate), gaps) = infer_rate_and_gaps(&*create_column(&times)?)?
    {
        stream.segment_starts = gaps;
        choose_sample_rate(stream, measured_rate);
    }

    if let Some(&first_frame) = frame_indices.first() {
        let first_page = series.hyperstack.compute_page_index(plane, first_frame);
        let start_seconds = match times_by_index.get(&first_page) {
            Some(time) => convert_to_seconds(time)?,
            None => stream.sample_rate.map(|rate| first_frame as f64 / rate),
        };
        stream.start_seconds = start_seconds.unwrap_or(0.0);
    }

    for (frame, [previous, next]) in (1..).zip(frame_indices.array_windows()) {
        if next - previous > 1 {
            let seconds = if has_times {
                Some(times[frame as usize] - times[0])
            } else {
                let elapsed_frames = (next - frame_indices[0]) as f64;
                stream.sample_rate.map(|rate| elapsed_frames / rate)
            };
            push_segment_start(&mut stream.segment_starts, SegmentStart { frame, seconds })?;
        }
    }
    stream.segment_starts.sort_by_key(|start| start.frame);
    Ok(())
}

/// `TimeIncrement` is what the user asked for, and a camera may be slower.
fn choose_sample_rate(stream: &mut Stream, measured_rate: f64) {
    if let Some(declared_rate) = stream.sample_rate {
        if (declared_rate / measured_rate - 1.0).abs() <= RATE_TOLERANCE {
            return;
        }
        let message = format!(
            "TimeIncrement gives {declared_rate} Hz, but the times of the frames give \
             {measured_rate} Hz, which is used"
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    stream.sample_rate = Some(measured_rate);
}

fn create_column(values: &[f64]) -> Result<Arc<dyn Table>> {
    let layout = TableLayout {
        row_count: values.len() as u64,
        column_count: 1,
        encoding: Encoding::little_endian(Dtype::Float64),
    };
    StoredArray::from_bytes(cast_slice(values).to_vec(), layout, SampleOrder::TimeMajor)
        .into_table()
}
