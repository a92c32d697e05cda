//! Advances both passes of a filter over a batch of frames without filtering them.
//!
//! A filter is linear. So the state with which a pass leaves a batch is the sum of two parts: the
//! response to the batch's samples from zero state, and the response to the states with which the
//! passes entered it. The first part takes about as long as one pass, and serves both passes of every
//! block whose margins include the batch.

use std::array::from_fn;

use corral_simd::{Isa, LANES};

use crate::cascade::{CascadeState, Direction, Vector};
use crate::design::Biquad;
use crate::linear_map::{LinearMap, OutputPair};

const ZEROS: Vector = [0.0; LANES];

/// What the passes need to know about the samples of one batch of one group of channels.
pub(crate) struct BatchSummary {
    pub first_frame: Vector,
    pub last_frame: Vector,
    /// The final delays of the forward and then the backward pass, from zero state, for the samples
    /// minus `first_frame`.
    delays: Vec<OutputPair>,
}

/// One filter's response to batches of one length.
pub(crate) struct BatchResponse {
    section_count: usize,
    isa: Isa,
    /// From the samples to [`BatchSummary::delays`].
    sample_map: LinearMap,
    /// From the encoded forward state to its final delays.
    forward_map: LinearMap,
    /// From the encoded forward and backward states to the final backward delays.
    backward_map: LinearMap,
}

impl BatchResponse {
    /// Measures the response of `sections` to batches of `frame_count` frames.
    pub fn new(sections: &[Biquad], frame_count: usize, isa: Isa) -> Self {
        let section_count = sections.len();
        let encoded_len = 2 * section_count + 1;
        let zero_state = vec![ZEROS; encoded_len];
        let filter_batch = |mut samples: Vec<Vector>, forward: &[Vector], backward: &[Vector]| {
            [
                (Direction::Forward, forward),
                (Direction::Backward, backward),
            ]
            .map(|(direction, encoded)| {
                let mut state = decode_state(direction, encoded);
                state.filter_vectors(sections, &mut samples, isa);
                state.delays
            })
        };
        Self {
            section_count,
            isa,
            sample_map: LinearMap::from_function(frame_count, |samples| {
                filter_batch(samples, &zero_state, &zero_state).concat()
            }),
            forward_map: LinearMap::from_function(encoded_len, |state| {
                let [delays, _] = filter_batch(vec![ZEROS; frame_count], &state, &zero_state);
                delays
            }),
            backward_map: LinearMap::from_function(2 * encoded_len, |states| {
                let (forward, backward) = states.split_at(encoded_len);
                let [_, delays] = filter_batch(vec![ZEROS; frame_count], forward, backward);
                delays
            }),
        }
    }

    /// Summarizes a batch's `samples`, and overwrites them.
    pub fn summarize_batch(&self, samples: &mut [Vector]) -> BatchSummary {
        let first_frame = samples[0];
        let last_frame = samples[samples.len() - 1];
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                for vector in &mut *samples {
                    *vector = subtract_vectors(*vector, first_frame);
                }
            },
        );
        let mut delays = vec![[ZEROS; 2]; 2 * self.section_count];
        self.sample_map.add_outputs(samples, &mut delays, self.isa);
        BatchSummary {
            first_frame,
            last_frame,
            delays,
        }
    }

    /// Moves the `forward` pass from the start of a batch to its end.
    pub fn advance_forward(&self, summary: &BatchSummary, forward: &mut CascadeState) {
        let inputs = encode_state(forward, summary.first_frame);
        let delays = &mut forward.delays;
        delays.copy_from_slice(&summary.delays[..self.section_count]);
        self.forward_map.add_outputs(&inputs, delays, self.isa);
    }

    /// Moves the `backward` pass from the end of a batch to its start. `forward` is the state of the
    /// forward pass at that start.
    pub fn advance_backward(
        &self,
        summary: &BatchSummary,
        forward: &CascadeState,
        backward: &mut CascadeState,
    ) {
        let mut inputs = encode_state(forward, summary.first_frame);
        inputs.extend(encode_state(backward, ZEROS));
        let delays = &mut backward.delays;
        delays.copy_from_slice(&summary.delays[self.section_count..]);
        self.backward_map.add_outputs(&inputs, delays, self.isa);
    }
}

/// Lists each section's older delay and its difference from the newer one, and then the constant
/// that the pass receives if every frame is `frame`.
///
/// The two delays of a very low cutoff are nearly equal, so their separate responses would cancel.
fn encode_state(state: &CascadeState, frame: Vector) -> Vec<Vector> {
    let mut encoded = Vec::with_capacity(2 * state.delays.len() + 1);
    for &[newer, older] in &state.delays {
        encoded.extend([older, subtract_vectors(newer, older)]);
    }
    encoded.push(subtract_vectors(frame, state.get_origin()));
    encoded
}

/// The inverse of [`encode_state`] for frames of zeros.
fn decode_state(direction: Direction, encoded: &[Vector]) -> CascadeState {
    let (sections, constant) = encoded.as_chunks();
    let decode_delays = |&[older, difference]: &[Vector; 2]| {
        [from_fn(|lane| older[lane] + difference[lane]), older]
    };
    CascadeState {
        direction,
        origin: Some(subtract_vectors(ZEROS, constant[0])),
        delays: sections.iter().map(decode_delays).collect(),
    }
}

#[inline(always)]
fn subtract_vectors(left: Vector, right: Vector) -> Vector {
    from_fn(|lane| left[lane] - right[lane])
}
