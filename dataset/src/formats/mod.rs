//! The file format readers.
//!
//! Each format is a module with a `FORMAT` constant: a function that detects the format, and one
//! that reads a file's metadata into a [`Stream`](crate::stream::Stream). To add a format, write
//! such a module and list it in `registry.rs`. If a recording has several files, list them in
//! `companions.rs`.

mod blackrock;
mod borrowed;
mod brainvision;
mod candidate;
mod cbin;
mod channel_kinds;
mod channel_types;
mod codecs;
mod companions;
mod directory;
mod edf;
mod electrode_table;
mod event_list;
mod fill_search;
mod frame_size;
mod hdf5;
mod header_text;
mod hierarchy;
mod intan;
mod mat5;
mod matlab;
mod mcs_raw;
mod neuropixels;
mod nifti;
mod npy;
mod nwb;
mod nwb_file;
mod open_ephys;
mod raw;
mod registry;
mod segy;
mod spike_data_error;
mod spikeglx;
mod spikeglx_meta;
mod spikes;
mod stream_selection;
mod suite2p;
mod text;
mod tiff;
mod unsupported;
mod xml;
mod zarr;

pub use self::companions::{CompanionFile, list_companion_files};
pub use self::registry::{open_spike_trains, open_stream, read_nwb_trials};
pub use self::spike_data_error::SpikeDataError;
pub use self::spikes::{SPIKE_COLUMNS, SPIKE_SEGMENTS_FILE, SPIKES_FILE};
pub use self::stream_selection::{AmbiguousStreamError, find_stream_index};
pub use self::zarr::is_zarr_directory;
