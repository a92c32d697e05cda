//! The implementation of [`ShiftCorrelator`] for the CPU.

use std::array::from_fn;
use std::ops::Range;

use anyhow::Result;
use corral_common::TileShape;
use corral_simd::RealSliceMut;
use wide::i16x8;

use crate::backend::{Backend, Epilogue, Sums};
use crate::device::{CancelCheck, FillSeries, ShiftCorrelator};
use crate::frame_reader::FrameReader;

/// The side of the square blocks in which channels are transposed into frames.
const TRANSPOSE_SIDE: usize = 8;
/// Frames transposed at a time: few enough that their cache lines stay in L1.
const TRANSPOSE_CHUNK_FRAMES: usize = 128;

/// Transposes the shifted window block by block, and passes it to the integer back end.
pub struct CpuShiftCorrelator {
    backend: Box<dyn Backend<i16>>,
    shape: TileShape,
    /// Allocated on first use.
    sums: Option<Sums>,
    /// Each channel's samples, followed by their circular continuation for one chunk.
    series: Vec<Vec<i16>>,
    frame_count: usize,
    frames: Vec<i16>,
}

impl CpuShiftCorrelator {
    pub fn new(backend: Box<dyn Backend<i16>>, shape: TileShape) -> Self {
        Self {
            backend,
            shape,
            sums: None,
            series: vec![Vec::new(); shape.channel_count()],
            frame_count: 0,
            frames: Vec::new(),
        }
    }
}

impl ShiftCorrelator for CpuShiftCorrelator {
    fn load_window(&mut self, frame_count: usize, fill_series: FillSeries) -> Result<bool> {
        self.frame_count = frame_count;
        for (channel, series) in self.series.iter_mut().enumerate() {
            series.resize(frame_count + TRANSPOSE_CHUNK_FRAMES, 0);
            if !fill_series(channel, &mut series[..frame_count]) {
                return Ok(false);
            }
            for index in 0..TRANSPOSE_CHUNK_FRAMES {
                series[frame_count + index] = series[index];
            }
        }
        Ok(true)
    }

    fn correlate_shifted(
        &mut self,
        shifts: &[u64],
        correlations: &mut [f64],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let sums = match &mut self.sums {
            Some(sums) => sums,
            None => self.sums.insert(self.backend.create_sums(self.shape)?),
        };
        let mut reader = ShiftedReader {
            series: &self.series,
            period: self.frame_count,
            shifts,
            frames: &mut self.frames,
            check_cancelled,
        };
        self.backend.clear_sums(sums)?;
        self.backend
            .accumulate_span(&mut reader, 0..self.frame_count as u64, sums)?;
        self.backend.apply_epilogue(
            Epilogue::Correlation,
            sums,
            RealSliceMut::F64(correlations),
        )?;
        Ok(())
    }
}

/// Presents circularly shifted series as time-major frames.
struct ShiftedReader<'a> {
    series: &'a [Vec<i16>],
    period: usize,
    shifts: &'a [u64],
    frames: &'a mut Vec<i16>,
    check_cancelled: CancelCheck<'a>,
}

impl<'a> ShiftedReader<'a> {
    /// Returns one chunk of a shifted channel. Indices past the last channel repeat it.
    fn get_chunk(&self, channel: usize, first_frame: usize) -> &'a [i16] {
        let channel = channel.min(self.series.len() - 1);
        let shift = self.shifts[channel] as usize;
        let start = first_frame
            .checked_sub(shift)
            .unwrap_or(first_frame + self.period - shift);
        &self.series[channel][start..][..TRANSPOSE_CHUNK_FRAMES]
    }
}

impl FrameReader<i16> for ShiftedReader<'_> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[i16]> {
        (self.check_cancelled)()?;
        let channel_count = self.series.len();
        let frame_count = (span.end - span.start) as usize;
        let padded_frame_count = frame_count.next_multiple_of(TRANSPOSE_SIDE);
        self.frames
            .resize(padded_frame_count * channel_count + TRANSPOSE_SIDE, 0);
        for offset in (0..frame_count).step_by(TRANSPOSE_CHUNK_FRAMES) {
            let chunk_frames = TRANSPOSE_CHUNK_FRAMES.min(padded_frame_count - offset);
            // Lanes past the last channel overwrite the start of the next frame, so go in reverse.
            for first_channel in (0..channel_count).step_by(TRANSPOSE_SIDE).rev() {
                let chunks: [_; TRANSPOSE_SIDE] = from_fn(|index| {
                    let chunk = self.get_chunk(first_channel + index, span.start as usize + offset);
                    chunk.as_chunks::<TRANSPOSE_SIDE>().0
                });
                let frames = &mut self.frames[offset * channel_count + first_channel..];
                for block in 0..chunk_frames / TRANSPOSE_SIDE {
                    let rows =
                        i16x8::transpose(chunks.map(|chunk| i16x8::from_array(chunk[block])));
                    for (index, row) in rows.iter().enumerate() {
                        let frame = block * TRANSPOSE_SIDE + index;
                        frames[frame * channel_count..][..TRANSPOSE_SIDE]
                            .copy_from_slice(row.as_array());
                    }
                }
            }
        }
        Ok(&self.frames[..frame_count * channel_count])
    }
}
