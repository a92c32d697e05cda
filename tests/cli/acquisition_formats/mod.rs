//! What the binary formats of acquisition systems say about their samples.

mod blackrock;
mod eeg;
mod helpers;
mod intan;
mod invalid_time;
mod mcs_raw;
mod open_ephys;
mod reference_channels;
mod reference_readers;
mod spikeglx;
