//! `scipy.signal.sosfiltfilt` of a series that is in memory.

use corral_simd::{Isa, LANES};

use crate::cascade::{CHUNK_FRAMES, CascadeState, Direction, Vector};
use crate::design::Filter;

/// Filters `series` forward and backward. `padded` is scratch space.
pub(super) fn filter_series(
    filter: &Filter,
    series: &mut [Vector],
    padded: &mut Vec<Vector>,
    isa: Isa,
) {
    let last = series.len() - 1;
    let padding = filter.padding_frames().min(last);
    let reflect = |end: usize, frame: usize| -> Vector {
        std::array::from_fn(|lane| 2.0 * series[end][lane] - series[frame][lane])
    };
    padded.clear();
    padded.extend((1..=padding).rev().map(|offset| reflect(0, offset)));
    padded.extend_from_slice(series);
    padded.extend((1..=padding).map(|offset| reflect(last, last - offset)));

    let mut forward = CascadeState::new(Direction::Forward, filter.section_count());
    for chunk in padded.chunks_mut(CHUNK_FRAMES) {
        forward.filter_vectors(&filter.sections, chunk, isa);
    }
    let mut backward = CascadeState::new(Direction::Backward, filter.section_count());
    for chunk in padded[padding..].rchunks_mut(CHUNK_FRAMES) {
        backward.filter_vectors(&filter.sections, chunk, isa);
    }

    // Each pass has subtracted its first frame.
    let mut offsets = [0.0; LANES];
    if filter.passes_dc {
        offsets = std::array::from_fn(|lane| {
            forward.get_origin()[lane] + filter.gain * backward.get_origin()[lane]
        });
    }
    let gain = filter.gain * filter.gain;
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for (frame, &filtered) in series.iter_mut().zip(&padded[padding..]) {
                for lane in 0..LANES {
                    frame[lane] = filtered[lane].mul_add(gain, offsets[lane]);
                }
            }
        },
    );
}
