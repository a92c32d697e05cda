//! One pass of a cascade of biquads, vectorized across channels.

use std::convert::identity;

use corral_simd::{Isa, LANES};

use crate::design::Biquad;
use crate::row_prefetcher::RowPrefetcher;

/// Frames that pass through all sections together: few enough that they stay in L1.
pub(crate) const CHUNK_FRAMES: usize = 128;

/// One frame of [`LANES`] channels.
pub(crate) type Vector = [f64; LANES];

/// The order in which a pass visits the frames.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// The state of a pass, so that it can continue with further frames.
#[derive(Clone)]
pub(crate) struct CascadeState {
    pub direction: Direction,
    /// The pass's first frame, which is subtracted from every frame. Filtering `x - x[0]` from zero
    /// state equals filtering `x` from steady state, except for a constant.
    pub origin: Option<Vector>,
    /// Each section's intermediate value, delayed by one and by two frames.
    pub delays: Vec<[Vector; 2]>,
}

impl CascadeState {
    pub fn new(direction: Direction, section_count: usize) -> Self {
        Self {
            direction,
            origin: None,
            delays: vec![[[0.0; LANES]; 2]; section_count],
        }
    }

    /// Returns the frame that is subtracted, or zeros if the pass has not started.
    pub fn get_origin(&self) -> Vector {
        self.origin.unwrap_or_default()
    }

    /// Subtracts the origin from `vectors`, and applies `sections` without their gain.
    pub fn filter_vectors(&mut self, sections: &[Biquad], vectors: &mut [Vector], isa: Isa) {
        self.filter_and_prefetch(sections, vectors, RowPrefetcher::default(), isa);
    }

    /// Like [`Self::filter_vectors`], and prefetches one row for each vector while it computes. There
    /// should be about [`CHUNK_FRAMES`] vectors.
    pub fn filter_and_prefetch(
        &mut self,
        sections: &[Biquad],
        vectors: &mut [Vector],
        prefetcher: RowPrefetcher,
        isa: Isa,
    ) {
        isa.dispatch_simd(
            #[inline(always)]
            || match self.direction {
                Direction::Forward => self.filter_chunk::<false>(sections, vectors, prefetcher),
                Direction::Backward => self.filter_chunk::<true>(sections, vectors, prefetcher),
            },
        );
    }

    #[inline(always)]
    fn filter_chunk<const IS_BACKWARD: bool>(
        &mut self,
        sections: &[Biquad],
        chunk: &mut [Vector],
        mut prefetcher: RowPrefetcher,
    ) {
        let first_index = if IS_BACKWARD { chunk.len() - 1 } else { 0 };
        let origin = *self.origin.get_or_insert(chunk[first_index]);
        let mut subtract_origin = identity(
            #[inline(always)]
            |mut vector: Vector| {
                prefetcher.prefetch_row();
                for lane in 0..LANES {
                    vector[lane] -= origin[lane];
                }
                vector
            },
        );
        let mut remaining = sections.iter().zip(&mut self.delays);
        match remaining.next() {
            Some((section, delays)) => {
                apply_section::<IS_BACKWARD>(section, delays, chunk, subtract_origin)
            }
            None => {
                for vector in &mut *chunk {
                    *vector = subtract_origin(*vector);
                }
            }
        }
        for (section, delays) in remaining {
            apply_section::<IS_BACKWARD>(section, delays, chunk, identity);
        }
    }
}

/// Applies `convert_input` and then one section to each of `vectors`.
#[inline(always)]
fn apply_section<const IS_BACKWARD: bool>(
    &Biquad { b, a }: &Biquad,
    delays: &mut [Vector; 2],
    vectors: &mut [Vector],
    convert_input: impl FnMut(Vector) -> Vector,
) {
    // Additions and multiplications have separate execution units, so coefficients of 0 and ±1 are
    // special cases.
    match b {
        [0.0, -1.0] => apply_biquad::<IS_BACKWARD>(
            a,
            delays,
            vectors,
            convert_input,
            #[inline(always)]
            |w0, _, w2| w0 - w2,
        ),
        [_, 1.0] => apply_biquad::<IS_BACKWARD>(
            a,
            delays,
            vectors,
            convert_input,
            #[inline(always)]
            |w0, w1, w2| w1.mul_add(b[0], w2 + w0),
        ),
        _ => apply_biquad::<IS_BACKWARD>(
            a,
            delays,
            vectors,
            convert_input,
            #[inline(always)]
            |w0, w1, w2| w1.mul_add(b[0], w2.mul_add(b[1], w0)),
        ),
    }
}

/// Applies one section in direct form II, in which only one multiply-add depends on the previous
/// frame.
///
/// `apply_numerator` takes the intermediate value, delayed by zero, one and two frames.
#[inline(always)]
fn apply_biquad<const IS_BACKWARD: bool>(
    denominator: [f64; 2],
    delays: &mut [Vector; 2],
    vectors: &mut [Vector],
    mut convert_input: impl FnMut(Vector) -> Vector,
    apply_numerator: impl Fn(f64, f64, f64) -> f64,
) {
    let [a1, a2] = denominator.map(|coefficient| -coefficient);
    let frame_count = vectors.len();
    // Filters one frame, and returns its intermediate value.
    let mut filter_frame = identity(
        #[inline(always)]
        |step: usize, w1: Vector, w2: Vector| {
            let index = if IS_BACKWARD {
                frame_count - 1 - step
            } else {
                step
            };
            let mut samples = convert_input(vectors[index]);
            let mut w0 = [0.0; LANES];
            for lane in 0..LANES {
                w0[lane] = w1[lane].mul_add(a1, w2[lane].mul_add(a2, samples[lane]));
                samples[lane] = apply_numerator(w0[lane], w1[lane], w2[lane]);
            }
            vectors[index] = samples;
            w0
        },
    );
    let [mut w1, mut w2] = *delays;
    // The delays swap roles in the second of two frames, so no register is copied.
    for pair in 0..frame_count / 2 {
        w2 = filter_frame(2 * pair, w1, w2);
        w1 = filter_frame(2 * pair + 1, w2, w1);
    }
    *delays = if frame_count % 2 == 1 {
        [filter_frame(frame_count - 1, w1, w2), w1]
    } else {
        [w1, w2]
    };
}
