//! A SEG-Y file as a model: an array with one row per depth, whose traces form a regular grid.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::geometry::{Extent, compute_distance};
use super::layout::SegyLayout;
use super::trace_code::TraceKind;
use super::trace_header::TraceHeader;
use crate::dtype::{Dtype, Encoding};
use crate::image::ImageGrid;
use crate::storage::{ColumnRun, FrameBuffer, ReadAt, Table, TableLayout};

/// The weighted samples of a model, with one column per trace. Those of a dead trace are NaN.
///
/// A trace's header is read with its samples, since a migration may need few of the traces.
pub struct ModelTable {
    pub source: Arc<dyn ReadAt>,
    pub layout: SegyLayout,
}

impl ModelTable {
    /// Returns the grid of the traces. If they have coordinates, its affine transform holds their
    /// spacing and the position of the first.
    pub fn infer_grid(&self) -> Result<ImageGrid> {
        ModelHeaders::new(&*self.source, self.layout)?.infer_grid()
    }
}

impl Table for ModelTable {
    fn layout(&self) -> TableLayout {
        TableLayout {
            row_count: self.layout.sample_count as u64,
            column_count: self.layout.trace_count as usize,
            encoding: Encoding::little_endian(Dtype::Float32),
        }
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        let Self { source, layout } = self;
        let mut samples = vec![0.0; output.row_count()];
        let mut buffer = Vec::new();
        for run in runs {
            for (source_column, target_column) in run.source_columns().zip(run.target_columns()) {
                let trace_index = source_column as u64;
                let header =
                    layout.parse_trace_header(&layout.read_header_bytes(&**source, trace_index)?);
                if header.code.kind() == TraceKind::Dead {
                    samples.fill(f32::NAN);
                } else {
                    let byte_range = layout.sample_offset(trace_index, rows.start)
                        ..layout.sample_offset(trace_index, rows.end);
                    let stored = source.view_range(byte_range, &mut buffer)?;
                    layout.decode_samples(&header, stored, &mut samples);
                }
                let frames = output.bytes.chunks_exact_mut(output.row_bytes);
                for (frame, sample) in frames.zip(&samples) {
                    frame.as_chunks_mut().0[target_column] = sample.to_le_bytes();
                }
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.layout.sample_count as u64
    }
}

type GetPositionFn = fn(&TraceHeader) -> [f64; 2];

/// Reads the trace headers of a model, whose traces form a regular grid.
struct ModelHeaders<'a> {
    source: &'a dyn ReadAt,
    layout: SegyLayout,
    /// Selects the header coordinates that vary between traces, if any do.
    get_position: Option<GetPositionFn>,
}

impl<'a> ModelHeaders<'a> {
    fn new(source: &'a dyn ReadAt, layout: SegyLayout) -> Result<Self> {
        let mut headers = Self {
            source,
            layout,
            get_position: None,
        };
        let first = layout.parse_trace_header(&headers.read_header_bytes(0)?);
        let last = layout.parse_trace_header(&headers.read_header_bytes(layout.trace_count - 1)?);
        let candidates: [GetPositionFn; 3] = [
            |header| header.midpoint,
            |header| header.receiver,
            |header| header.source,
        ];
        headers.get_position = candidates
            .into_iter()
            .find(|get_position| get_position(&first) != get_position(&last));
        Ok(headers)
    }

    fn read_header_bytes(&self, trace_index: u64) -> Result<Vec<u8>> {
        self.layout.read_header_bytes(self.source, trace_index)
    }

    fn read_position(&self, trace_index: u64) -> Result<[f64; 2]> {
        let header = self
            .layout
            .parse_trace_header(&self.read_header_bytes(trace_index)?);
        Ok(self
            .get_position
            .map_or([0.0; 2], |get_position| get_position(&header)))
    }

    fn read_inline_number(&self, trace_index: u64) -> Result<i32> {
        Ok(self
            .layout
            .decoder
            .parse_inline_number(&self.read_header_bytes(trace_index)?))
    }

    /// The first line ends where the inline number changes. Without inline numbers, it ends where
    /// a trace is closer to the first trace than the previous trace is.
    fn count_first_line_traces(&self) -> Result<u64> {
        let trace_count = self.layout.trace_count;
        let origin = self.read_position(0)?;
        let first_inline = self.read_inline_number(0)?;
        let has_inline_numbers = first_inline != self.read_inline_number(trace_count - 1)?
            && first_inline == self.read_inline_number(1)?;
        for trace_index in 1..trace_count {
            let is_on_first_line = if has_inline_numbers {
                self.read_inline_number(trace_index)? == first_inline
            } else {
                compute_distance(origin, self.read_position(trace_index)?)
                    >= compute_distance(origin, self.read_position(trace_index - 1)?)
            };
            if !is_on_first_line {
                return Ok(trace_index);
            }
        }
        Ok(trace_count)
    }

    /// If the traces have coordinates, x must increase along a line, and y from line to line.
    fn infer_grid(&self) -> Result<ImageGrid> {
        let trace_count = self.layout.trace_count;
        let width = self.count_first_line_traces()?;
        ensure!(
            trace_count.is_multiple_of(width),
            "its first line has {width} traces, which does not divide its {trace_count} traces"
        );
        let mut grid = ImageGrid::from_size(vec![width as usize, (trace_count / width) as usize]);
        if self.get_position.is_none() {
            return Ok(grid);
        }

        let origin = self.read_position(0)?;
        let mut affine = [[0.0; 4]; 3];
        [affine[0][3], affine[1][3]] = origin;
        for (axis, noun, last_trace) in
            [(0, "traces", width - 1), (1, "lines", trace_count - width)]
        {
            if last_trace == 0 {
                continue;
            }
            let end = self.read_position(last_trace)?;
            let length = end[axis] - origin[axis];
            let deviation = (end[1 - axis] - origin[1 - axis]).abs();
            let extent = Extent {
                min: [0.0; 2],
                max: [length, deviation],
            };
            ensure!(
                length > 0.0 && extent.is_line(),
                "its {noun} go from {origin:?} to {end:?} m\n  \
                 help: sort or rotate it so that x rises along a line, and y from line to line"
            );
            affine[axis][axis] = length / (grid.size[axis] - 1) as f64;
        }
        grid.affine = Some(affine);
        Ok(grid)
    }
}
