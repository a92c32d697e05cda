//! NumPy's `.npy`.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use corral_common::{bail_usage, format_count};
use npyz::{DType, NpyHeader, Order, TypeChar};

use super::candidate::{Candidate, Format};
use super::header_text::format_shape;
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::image::ImageGrid;
use crate::storage::{ReadAt, SampleOrder, StoredArray, TableLayout, widen_float16};
use crate::stream::Stream;

const SIGNATURE: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 16 << 10;
/// The header of a numeric array has two opening brackets. Parsing time explodes with their depth.
const MAX_OPENING_BRACKETS: usize = 8;

pub const FORMAT: Format = Format {
    name: "npy",
    detect: |file| file.head.starts_with(SIGNATURE) || file.has_extension(&["npy"]),
    read: read_stream,
};

/// An array of numbers. The file may be too short for its shape.
pub struct NpyArray {
    pub shape: Vec<u64>,
    source: Arc<dyn ReadAt>,
    data_offset: u64,
    encoding: Encoding,
    /// For `float16`, `encoding` is that of the bits.
    is_float16: bool,
    is_boolean: bool,
    is_c_order: bool,
}

impl NpyArray {
    pub fn open(source: Arc<dyn ReadAt>) -> Result<Self> {
        let (header, data_offset) = read_header(&*source)?;
        let DType::Plain(type_code) = header.dtype() else {
            bail!("it holds records, not plain numbers")
        };
        let is_boolean = type_code.type_char() == TypeChar::Bool;
        let code = type_code.to_string();
        let is_float16 = code.ends_with("f2");
        let encoding = match code.parse() {
            Ok(encoding) => encoding,
            Err(_) if is_float16 => Encoding {
                dtype: Dtype::Uint16,
                big_endian: code.starts_with('>'),
            },
            Err(_) if is_boolean => Encoding::little_endian(Dtype::Uint8),
            Err(_) => bail!(
                "it holds values of type {type_code}, which corral cannot read\n  help: save it as int16 or float32"
            ),
        };
        Ok(Self {
            shape: header.shape().to_vec(),
            source,
            data_offset,
            encoding,
            is_float16,
            is_boolean,
            is_c_order: header.order() == Order::C,
        })
    }

    /// Opens the array with time as its first axis, or else as its last. The other axes are the
    /// columns, in C order. If time varies slowest, a truncated file gives its whole frames.
    pub fn open_stream(&self, is_time_first: bool) -> Result<Stream> {
        let split_shape = if is_time_first {
            self.shape.split_first()
        } else {
            self.shape.split_last()
        };
        let (&frame_count, frame_shape) = split_shape.context("it holds a single number")?;
        let frame_shape: Vec<usize> = frame_shape.iter().map(|&length| length as usize).collect();
        let layout = TableLayout {
            row_count: frame_count,
            column_count: frame_shape.iter().copied().fold(1, usize::saturating_mul),
            encoding: self.encoding,
        };
        let is_time_major = self.is_c_order == is_time_first || layout.column_count == 1;
        let order = if is_time_major {
            SampleOrder::TimeMajor
        } else {
            SampleOrder::ChannelMajor
        };
        let mut array = StoredArray::new(self.source.clone(), self.data_offset, layout, order);
        if is_time_major {
            array.limit_to_stored_frames();
        }
        // This bounds the number of channel offsets below.
        array.check_size()?;

        let is_image = frame_shape.len() > 1;
        if is_image && !self.is_c_order && frame_count > 0 {
            ensure!(
                is_time_first,
                "it has {} axes in Fortran order, with time last\n  \
                 help: save np.ascontiguousarray() of it",
                self.shape.len()
            );
            array.order = locate_fortran_series(&frame_shape, array.layout);
        }
        let mut table = array.into_table()?;
        if self.is_float16 {
            table = widen_float16(table);
        }
        let mut stream = Stream::new(table);
        stream.warn_if_truncated(frame_count);
        if is_image {
            stream.image = Some(ImageGrid::from_size(
                frame_shape.into_iter().rev().collect(),
            ));
        }
        if self.is_boolean {
            stream.saturation_limits = None;
        }
        Ok(stream)
    }
}

/// In Fortran order each pixel's series is contiguous, and the first axis of a frame varies fastest.
fn locate_fortran_series(frame_shape: &[usize], layout: TableLayout) -> SampleOrder {
    let series_bytes = layout.row_count * layout.sample_bytes() as u64;
    let channel_offsets = (0..layout.column_count).map(|column| {
        let mut remaining = column;
        let mut series_index = 0;
        for length in frame_shape.iter().rev() {
            series_index = series_index * length + remaining % length;
            remaining /= length;
        }
        series_index as u64 * series_bytes
    });
    SampleOrder::Scattered {
        channel_offsets: channel_offsets.collect(),
        stored_sample_bytes: layout.sample_bytes(),
    }
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let array = NpyArray::open(file.source.clone())?;
    match array.shape[..] {
        [_] => {
            file.check_time_axis(&[0])?;
            array.open_stream(true)
        }
        [row_count, column_count] => {
            let is_time_first = file.is_time_first(row_count, column_count);
            if is_time_first.is_err() {
                // A file without a single frame is reported before an ambiguous time axis.
                array.open_stream(array.is_c_order)?;
            }
            array.open_stream(is_time_first?)
        }
        [_, _, _] | [_, _, _, _] => open_image_series(file, &array),
        ref shape => {
            bail!("it has the shape {shape:?}\n  help: save a 2-D array of samples by channels")
        }
    }
}

/// Without `--time-axis`, time is the first axis if that is the longest.
fn open_image_series(file: &Candidate, array: &NpyArray) -> Result<Stream> {
    let shape = &array.shape;
    let last_axis = shape.len() - 1;
    match file.options.time_axis.map(usize::from) {
        Some(0) => array.open_stream(true),
        Some(axis) if axis == last_axis => array.open_stream(false),
        None if shape[1..].iter().all(|&length| length < shape[0]) => {
            let mut stream = array.open_stream(true)?;
            let message = format!(
                "the array is read as {} of {}, because its first axis is the longest (--time-axis 0)",
                format_count(shape[0], "image"),
                format_shape(&shape[1..])
            );
            stream.add_finding(FindingKind::Assumption, message);
            Ok(stream)
        }
        _ => bail_usage!(
            "{} has the shape {shape:?}, so it is unclear which axis is time\n  \
             help: for a series of images, give --time-axis 0 or --time-axis {last_axis}; \
             save trials one by one",
            file.path.display()
        ),
    }
}

/// Returns the header and its size in bytes.
pub fn read_header(source: &dyn ReadAt) -> Result<(NpyHeader, u64)> {
    let head = source.read_to_vec(0, source.size().min(MAX_HEADER_BYTES))?;
    parse_header(&head).context("it has a bad .npy header")
}

fn parse_header(head: &[u8]) -> Result<(NpyHeader, u64)> {
    let after_signature = head
        .strip_prefix(SIGNATURE)
        .context("it does not start as a NumPy file does")?;
    let dictionary =
        find_dictionary(after_signature).context("it is truncated, or longer than 16 KiB")?;
    let bracket_count = dictionary
        .iter()
        .filter(|byte| b"([{".contains(byte))
        .count();
    ensure!(
        bracket_count <= MAX_OPENING_BRACKETS,
        "it describes nested records, not plain numbers"
    );
    let mut remaining = head;
    let header = NpyHeader::from_reader(&mut remaining)?;
    Ok((header, (head.len() - remaining.len()) as u64))
}

/// The dictionary follows the version and its own length: 16 bits in version 1, and 32 since.
fn find_dictionary(after_signature: &[u8]) -> Option<&[u8]> {
    let (&[major_version, _], rest) = after_signature.split_first_chunk()?;
    if major_version == 1 {
        let (&length, rest) = rest.split_first_chunk()?;
        rest.get(..usize::from(u16::from_le_bytes(length)))
    } else {
        let (&length, rest) = rest.split_first_chunk()?;
        rest.get(..u32::from_le_bytes(length) as usize)
    }
}
