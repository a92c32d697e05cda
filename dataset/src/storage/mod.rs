//! Building blocks that describe how samples are stored. Every file format combines them.
//!
//! From the lowest layer to the highest:
//!
//! 1. [`ReadAt`] is a random-access byte source: a file, memory or a decompressed stream.
//! 2. [`Table`] is a frames-by-channels view of bytes. A [`StoredArray`] is an uncompressed table,
//!    and a [`ChunkedTable`] is assembled from smaller tables, such as compressed chunks.
//! 3. [`ColumnSelection`] exposes selected columns of a table as a [`Dataset`](crate::Dataset).

mod array;
mod band_cache;
mod chunk_buffer;
mod chunked_table;
mod converted_table;
mod disk_file;
mod inflated_stream;
mod interleave;
mod read_at;
mod reopenable_file;
mod scratch;
mod selection;
mod spill_file;
mod table;

pub use self::array::{SampleOrder, StoredArray};
pub use self::band_cache::get_chunk_cache_bytes;
pub use self::chunk_buffer::{DecodedChunk, take_chunk_buffer, with_chunk_scratch};
pub use self::chunked_table::{CachePolicy, ChunkAxis, ChunkedTable, RowBands};
pub use self::converted_table::{convert_table, widen_float16};
pub use self::disk_file::DiskFile;
pub use self::inflated_stream::InflatedStream;
pub use self::interleave::transpose_frames;
pub use self::read_at::{ReadAt, SequentialReader, check_read_bounds};
pub use self::reopenable_file::ReopenableFile;
pub use self::scratch::{reserve_prefix, with_scratch};
pub use self::selection::{
    ColumnSelection, create_byte_dataset, create_memory_dataset, create_table_dataset,
};
pub use self::spill_file::SpillFile;
pub use self::table::{ColumnRun, FrameBuffer, Table, TableBytes, TableLayout};
