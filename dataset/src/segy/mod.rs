//! The SEG-Y seismic format: file layout, trace headers, survey summaries and virtual datasets.
//!
//! Byte positions in this module are one-based, as in the SEG-Y standard.

mod byte_order;
mod fields;
mod file_header;
mod geometry;
mod layout;
mod layout_detection;
mod model;
mod reading_version;
mod sample_format;
mod survey;
mod trace_code;
mod trace_header;
mod virtual_format;
mod virtual_spec;
pub mod write;

pub(crate) use self::byte_order::ByteOrder;
pub use self::fields::{
    FILE_HEADER_BYTES, RELOCATABLE_FIELDS, TEXT_HEADER_BYTES, TRACE_HEADER_BYTES,
};
pub use self::geometry::{ElevationRange, Extent, is_swath};
pub use self::layout::SegyLayout;
pub use self::layout_detection::read_layout;
pub(crate) use self::model::ModelTable;
pub use self::reading_version::ReadingVersion;
pub(crate) use self::sample_format::SampleFormat;
pub use self::survey::{Shot, Survey};
pub use self::trace_code::{TraceCode, TraceKind};
pub use self::trace_header::{METRES_PER_FOOT, TraceHeader};
pub(crate) use self::virtual_format::open_virtual_segy;
pub use self::virtual_format::{OpenVirtualSegyFn, VirtualInputSummary, register_virtual_segy};
pub use self::virtual_spec::{SegyFile, VirtualSegySpec, list_segy_files};
pub(crate) use self::virtual_spec::{has_segy_extension, parse_wavelet};
