//! The least-squares line through evenly spaced frames.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// Each lane's line, from sums to which the frames may be added in parts.
pub(super) struct LinearTrend {
    frame_count: f64,
    sums: Vector,
    /// The sums of the samples times their distance from the middle frame.
    moments: Vector,
}

impl LinearTrend {
    /// Creates the sums for a series of `frame_count` frames, none of which has been added.
    pub fn new(frame_count: usize) -> Self {
        Self {
            frame_count: frame_count as f64,
            sums: [0.0; LANES],
            moments: [0.0; LANES],
        }
    }

    fn get_position(&self, index: usize) -> f64 {
        index as f64 - (self.frame_count - 1.0) / 2.0
    }

    /// Adds `frames`, of which the first has `first_index` in the series.
    pub fn add_frames(&mut self, first_index: usize, frames: &[Vector], isa: Isa) {
        let mut position = self.get_position(first_index);
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let mut sums = self.sums;
                let mut moments = self.moments;
                for frame in frames {
                    for lane in 0..LANES {
                        sums[lane] += frame[lane];
                        moments[lane] = frame[lane].mul_add(position, moments[lane]);
                    }
                    position += 1.0;
                }
                self.sums = sums;
                self.moments = moments;
            },
        );
    }

    /// Subtracts the line from `frames`, once the whole series has been added.
    pub fn subtract_from(&self, first_index: usize, frames: &mut [Vector], isa: Isa) {
        let count = self.frame_count;
        // The lower limit gives a single frame the slope 0.
        let position_squares = (count * (count * count - 1.0) / 12.0).max(0.5);
        let means = self.sums.map(|sum| sum / count);
        let slopes = self.moments.map(|moment| moment / position_squares);
        let mut position = self.get_position(first_index);
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for frame in frames {
                    for lane in 0..LANES {
                        frame[lane] -= slopes[lane].mul_add(position, means[lane]);
                    }
                    position += 1.0;
                }
            },
        );
    }
}
