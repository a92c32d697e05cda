//! A linear function of vectors, stored as a matrix. It applies to each lane separately.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// Inputs that contribute to all outputs together: few enough that they stay in L1.
const CHUNK_LEN: usize = 64;

/// Two outputs, which are computed together in registers.
pub(crate) type OutputPair = [Vector; 2];

/// The weight of each input in each pair of outputs.
pub(crate) struct LinearMap {
    weights: Vec<Vec<[f64; 2]>>,
}

impl LinearMap {
    /// Finds the matrix of `function` by calling it with a different unit input in each lane. It must
    /// be linear, and take `input_count` inputs.
    pub fn from_function(
        input_count: usize,
        mut function: impl FnMut(Vec<Vector>) -> Vec<OutputPair>,
    ) -> Self {
        let mut weights: Vec<Vec<[f64; 2]>> = Vec::new();
        for first_input in (0..input_count).step_by(LANES) {
            let lane_count = LANES.min(input_count - first_input);
            let mut inputs = vec![[0.0; LANES]; input_count];
            for lane in 0..lane_count {
                inputs[first_input + lane][lane] = 1.0;
            }
            let outputs = function(inputs);
            weights.resize(outputs.len(), Vec::new());
            for (row, [first, second]) in weights.iter_mut().zip(outputs) {
                row.extend((0..lane_count).map(|lane| [first[lane], second[lane]]));
            }
        }
        Self { weights }
    }

    /// Adds the function's values for `inputs` to `outputs`.
    pub fn add_outputs(&self, inputs: &[Vector], outputs: &mut [OutputPair], isa: Isa) {
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (index, chunk) in inputs.chunks(CHUNK_LEN).enumerate() {
                    for (row, output) in self.weights.iter().zip(&mut *outputs) {
                        add_weighted_inputs(chunk, &row[index * CHUNK_LEN..], output);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn add_weighted_inputs(inputs: &[Vector], weights: &[[f64; 2]], output: &mut OutputPair) {
    let [mut first, mut second] = *output;
    for (input, &[first_weight, second_weight]) in inputs.iter().zip(weights) {
        for lane in 0..LANES {
            first[lane] = input[lane].mul_add(first_weight, first[lane]);
            second[lane] = input[lane].mul_add(second_weight, second[lane]);
        }
    }
    *output = [first, second];
}
