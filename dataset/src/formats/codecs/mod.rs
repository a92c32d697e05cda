//! The decompressors and byte orderings of HDF5 and Zarr chunks.

mod blosc;
mod lzf;
mod shuffle;

pub use self::blosc::decode_blosc;
pub use self::lzf::decode_lzf;
pub use self::shuffle::{VECTORISED_SAMPLE_BYTES, unshuffle_bytes};
