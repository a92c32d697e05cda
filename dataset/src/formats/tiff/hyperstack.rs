//! Pages that run through time, depths and colour channels. A *plane* is one channel at one depth.

use anyhow::{Result, ensure};
use corral_common::{bail_usage, format_count};

use super::page::{Page, open_frames};
use crate::formats::candidate::Candidate;
use crate::stream::{Stream, StreamInfo};
use crate::time::TimeUnit;

pub const MAX_PLANES: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum AxisKind {
    Time,
    Channel,
    Slice,
    Unknown,
}

impl AxisKind {
    pub fn from_letter(letter: char) -> Self {
        match letter.to_ascii_uppercase() {
            'T' => Self::Time,
            'C' => Self::Channel,
            'Z' => Self::Slice,
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub kind: AxisKind,
    pub length: u64,
}

/// The order of a stack's pages.
pub struct Hyperstack {
    /// The axes other than time, the fastest first.
    plane_axes: Vec<Axis>,
    /// The number of pages from one frame of a plane to the next.
    time_stride: u64,
    /// The declared number of frames in each plane.
    pub frame_count: u64,
    pub plane_count: u64,
    /// Whether the slowest axis is read as time, although it is declared as depth.
    pub has_slices_as_time: bool,
}

impl Hyperstack {
    /// `axes` has the fastest axis first. Without a time axis, the slowest axis is time, unless
    /// that is the colour channel.
    pub fn new(mut axes: Vec<Axis>) -> Result<Self> {
        axes.retain(|axis| axis.length > 1);
        let time_index = axes
            .iter()
            .position(|axis| axis.kind == AxisKind::Time)
            .or(axes.iter().rposition(|axis| axis.kind != AxisKind::Channel));
        let multiply_lengths = |axes: &[Axis]| {
            axes.iter()
                .map(|axis| axis.length)
                .fold(1, u64::saturating_mul)
        };
        let time_stride = multiply_lengths(&axes[..time_index.unwrap_or(axes.len())]);
        let time_axis = time_index.map(|index| axes.remove(index));
        let plane_count = multiply_lengths(&axes);
        ensure!(
            plane_count <= MAX_PLANES,
            "its description has {plane_count} planes, over the limit of 100,000"
        );
        Ok(Self {
            plane_axes: axes,
            time_stride,
            frame_count: time_axis.map_or(1, |axis| axis.length),
            plane_count,
            has_slices_as_time: time_axis.is_some_and(|axis| axis.kind == AxisKind::Slice),
        })
    }

    pub fn count_pages(&self) -> u64 {
        self.plane_count.saturating_mul(self.frame_count)
    }

    /// Returns whether pages beyond the declared ones continue the planes.
    pub fn is_time_slowest(&self) -> bool {
        self.time_stride == self.plane_count
    }

    pub fn compute_page_index(&self, plane: u64, frame: u64) -> u64 {
        let slower_index = plane / self.time_stride;
        let row = slower_index
            .saturating_mul(self.frame_count)
            .saturating_add(frame);
        row.saturating_mul(self.time_stride)
            .saturating_add(plane % self.time_stride)
    }

    pub fn compute_plane(&self, page_index: u64) -> u64 {
        let slower_index = page_index / self.time_stride / self.frame_count;
        slower_index * self.time_stride + page_index % self.time_stride
    }

    /// Describes a plane, with a name such as `series2/channel1/slice3`. Depths and series are
    /// separate recordings, but the colour channels of one are alternatives.
    pub fn describe_plane(
        &self,
        series_number: Option<usize>,
        plane: u64,
        frame_count: u64,
    ) -> StreamInfo {
        let mut parts = Vec::from_iter(series_number.map(|number| format!("series{number}")));
        let mut remaining = plane;
        for axis in &self.plane_axes {
            let name = match axis.kind {
                AxisKind::Channel => "channel",
                AxisKind::Slice => "slice",
                AxisKind::Time | AxisKind::Unknown => "plane",
            };
            parts.push(format!("{name}{}", remaining % axis.length + 1));
            remaining /= axis.length;
        }
        let has_depths = self
            .plane_axes
            .iter()
            .any(|axis| axis.kind != AxisKind::Channel);
        let description = format_count(frame_count, "frame");
        if has_depths || series_number.is_some() {
            StreamInfo::new_separate_recording(parts.join("/"), description)
        } else {
            StreamInfo::new(parts.join("/"), description, true)
        }
    }
}

/// Like [`Candidate::select_stream`], but a file with one plane has no named streams.
pub fn select_plane<T>(file: &Candidate, mut planes: Vec<(StreamInfo, T)>) -> Result<T> {
    match planes.pop_if(|(stream, _)| stream.name.is_empty()) {
        Some((_, only_plane)) => Ok(only_plane),
        None => file.select_stream(planes),
    }
}

/// Opens the `pages` of a file whose description gives each plane one frame. Writers produce that
/// for a movie whose axes were not named, so `--time-axis 0` reads the pages as frames.
pub fn open_pages_as_frames(file: &Candidate, pages: Vec<Page>) -> Result<Stream> {
    if file.options.time_axis.is_none() {
        bail_usage!(
            "{} has no time axis: it describes its {} pages as colour channels or series\n  \
             help: if each page is a frame, give --time-axis 0",
            file.path.display(),
            pages.len()
        );
    }
    open_frames(pages)
}

/// Returns how many of `unit` are in a second, or `None` if it counts frames. An unknown unit is
/// an error unless `--rate` replaces it.
pub fn parse_time_unit(file: &Candidate, unit: &str) -> Result<Option<f64>> {
    // ImageJ escapes the micro sign.
    match unit.replace("\\u00B5", "u").parse::<TimeUnit>() {
        Ok(unit) => Ok(unit.per_second()),
        Err(_) if file.options.sample_rate.is_some() => Ok(None),
        Err(_) => bail_usage!(
            "{} gives its times in {unit:?}, which is not a known unit\n  help: give --rate in Hz",
            file.path.display()
        ),
    }
}
