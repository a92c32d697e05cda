//! The chunks of a dataset that are stored.

use std::ops::Range;

/// What the storage of a dataset shows about the frames that were written.
pub struct Coverage {
    /// The ranges of frames that are stored for every written column, in order.
    pub stored_frames: Vec<Range<u64>>,
    /// The length of a chunk along time. Writing may start and stop anywhere within one.
    pub band_rows: u64,
    /// The columns of which no sample is stored.
    pub unwritten_columns: Vec<usize>,
    /// Whether reading one sample takes little time.
    pub is_cheap_to_probe: bool,
}
