//! The indices of the job's inputs: the recording, then the column blocks of a tiled signal, then
//! what a cleaning stage reads, then the output files that later stages read.

use super::spec::CorrelateSpec;

/// The recording, after any cleaning, or the list of spikes.
pub const RECORDING_INPUT: u32 = 0;

/// Returns the input that holds `block` of [`CorrelateSpec::list_block_inputs`].
pub fn get_block_input(block: usize) -> u32 {
    1 + block as u32
}

/// Returns the first of the inputs that the cleaning stage reads.
pub fn get_cleaning_input(spec: &CorrelateSpec) -> u32 {
    get_block_input(spec.list_block_inputs().len())
}

/// Returns the input that holds the matrices. Only a job that reads them has it.
pub fn get_matrices_input(spec: &CorrelateSpec) -> u32 {
    get_cleaning_input(spec)
        + spec
            .cleaning
            .as_ref()
            .map_or(0, |cleaning| cleaning.input_count)
}

/// Returns the input that holds the intermediate file: span sums, waveform sums or preprocessed
/// frames.
pub fn get_intermediate_input(spec: &CorrelateSpec) -> u32 {
    get_matrices_input(spec) + u32::from(spec.reads_matrices())
}
