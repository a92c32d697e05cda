//! MATLAB version 5, the default of `save`: nested elements, each tagged with a type and a size.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::candidate::{Candidate, Format};
use super::header_text::decode_padded_text;
use super::matlab::{
    Array, MAX_TEXT_LENGTH, OpenArrayFn, Record, TimeAxis, TraversalLimits, Value, open_recording,
};
use crate::dtype::{Dtype, Encoding};
use crate::storage::{
    InflatedStream, ReadAt, SampleOrder, SequentialReader, StoredArray, TableLayout,
};
use crate::stream::Stream;

const HEADER_BYTES: u64 = 128;
const TAG_BYTES: u64 = 8;
const MATRIX_TYPE: u32 = 14;
const COMPRESSED_TYPE: u32 = 15;
const CELL_CLASS: u32 = 1;
const STRUCT_CLASS: u32 = 2;
const OBJECT_CLASS: u32 = 3;
const CHAR_CLASS: u32 = 4;
const SPARSE_CLASS: u32 = 5;
const NUMERIC_CLASSES: RangeInclusive<u32> = 6..=15;
const FIRST_INTEGER_CLASS: u32 = 8;
const OPAQUE_CLASS: u32 = 17;
const LOGICAL_FLAG: u32 = 0x200;
const COMPLEX_FLAG: u32 = 0x800;
const BLOCK_BYTES: u64 = 16 << 10;
/// The largest element that holds metadata, such as a shape or field names.
const MAX_METADATA_BYTES: u64 = 1 << 20;

pub const FORMAT: Format = Format {
    name: "mat-v5",
    detect: |file| file.head.starts_with(b"MATLAB") || file.has_extension(&["mat"]),
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let big_endian = match file.head.get(126..128) {
        Some(b"IM") => false,
        Some(b"MI") => true,
        _ => bail!("it is corrupt, or older than version 5\n  help: save it again with -v7"),
    };
    let mut reader = ElementReader {
        file: BufferedSource::new(file.source.clone()),
        position: HEADER_BYTES,
        end: file.source.size(),
        big_endian,
    };
    let mut variables = Record::default();
    let mut limits = TraversalLimits::default();
    let mut is_compressed = false;
    while reader.position + TAG_BYTES <= reader.end {
        let mut element = reader.read_element()?;
        if element.data_type == COMPRESSED_TYPE {
            element = element.contents.decompress()?.read_element()?;
            is_compressed = true;
        }
        limits.record_visit(0)?;
        if element.data_type == MATRIX_TYPE {
            element.contents.file.known_end.set(element.contents.end);
            let (name, value) = element.contents.read_matrix(0, &mut limits)?;
            // An unnamed matrix holds MATLAB's internal data for objects.
            if !name.is_empty() {
                variables.fields.push((name.into(), value));
            }
        }
    }
    Ok(Stream {
        requires_full_decode: is_compressed,
        ..open_recording(file, &variables)?
    })
}

struct Element {
    data_type: u32,
    contents: ElementReader,
}

impl Element {
    fn parse_encoding(&self) -> Result<Encoding> {
        // The types 16 to 18 are the code units of UTF-8, UTF-16 and UTF-32.
        let dtype = match self.data_type {
            1 => Dtype::Int8,
            2 | 16 => Dtype::Uint8,
            3 => Dtype::Int16,
            4 | 17 => Dtype::Uint16,
            5 => Dtype::Int32,
            6 | 18 => Dtype::Uint32,
            7 => Dtype::Float32,
            9 => Dtype::Float64,
            12 => Dtype::Int64,
            13 => Dtype::Uint64,
            other => bail!("it has an element of type {other} where numbers should be"),
        };
        Ok(Encoding {
            dtype,
            big_endian: self.contents.big_endian,
        })
    }
}

/// A cursor over a sequence of elements, or over the contents of one.
#[derive(Clone)]
struct ElementReader {
    file: Rc<BufferedSource>,
    position: u64,
    end: u64,
    big_endian: bool,
}

impl ElementReader {
    fn remaining_bytes(&self) -> u64 {
        self.end - self.position
    }

    fn decompress(self) -> Result<Self> {
        let compressed =
            SequentialReader::with_range(self.file.source.clone(), self.position..self.end);
        let source = Arc::new(InflatedStream::from_zlib(compressed)?);
        Ok(Self {
            position: 0,
            end: source.size(),
            file: BufferedSource::new(source),
            big_endian: self.big_endian,
        })
    }

    fn read_element(&mut self) -> Result<Element> {
        let tag = self.file.read_bytes(self.position, TAG_BYTES)?;
        let (words, _) = tag.as_chunks();
        let [first_word, second_word] = [words[0], words[1]].map(|word| {
            if self.big_endian {
                u32::from_be_bytes(word)
            } else {
                u32::from_le_bytes(word)
            }
        });
        // In the small element format, the first word also has the size, and the second is the data.
        let (data_type, start, size_bytes) = match first_word >> 16 {
            0 => (
                first_word,
                self.position + TAG_BYTES,
                u64::from(second_word),
            ),
            small_size => (
                first_word & 0xffff,
                self.position + 4,
                u64::from(small_size).min(4),
            ),
        };
        let end = start + size_bytes;
        ensure!(
            end <= self.end,
            "it is truncated, or corrupt: an element ends at byte {end}, but its container ends at {}",
            self.end
        );
        // All elements except compressed ones are padded to a multiple of 8 bytes.
        self.position += if data_type == COMPRESSED_TYPE {
            TAG_BYTES + size_bytes
        } else {
            (end - self.position).next_multiple_of(8)
        };
        Ok(Element {
            data_type,
            contents: Self {
                position: start,
                end,
                ..self.clone()
            },
        })
    }

    /// Reads the next element into memory.
    fn read_metadata(&mut self) -> Result<(Encoding, Vec<u8>)> {
        let element = self.read_element()?;
        let size_bytes = element.contents.remaining_bytes();
        ensure!(
            size_bytes <= MAX_METADATA_BYTES,
            "it is corrupt: a metadata element has {size_bytes} bytes"
        );
        let encoding = element.parse_encoding()?;
        Ok((
            encoding,
            self.file
                .read_bytes(element.contents.position, size_bytes)?,
        ))
    }

    fn read_integers(&mut self) -> Result<Vec<u64>> {
        let (encoding, bytes) = self.read_metadata()?;
        Ok(encoding
            .decode_f64(&bytes)
            .into_iter()
            .map(|value| value as u64)
            .collect())
    }

    fn read_name(&mut self) -> Result<String> {
        let (_, bytes) = self.read_metadata()?;
        Ok(decode_padded_text(&bytes))
    }

    fn read_string(&mut self) -> Result<String> {
        let (encoding, bytes) = self.read_metadata()?;
        if encoding.dtype.size_bytes() == 1 {
            return Ok(String::from_utf8_lossy_owned(bytes));
        }
        Ok(encoding
            .decode_f64(&bytes)
            .into_iter()
            .filter_map(|code| char::from_u32(code as u32))
            .collect())
    }

    /// Reads the matrix that this reader is positioned in. Only a variable has a name.
    fn read_matrix(
        mut self,
        depth: usize,
        limits: &mut TraversalLimits,
    ) -> Result<(String, Value<'static>)> {
        limits.record_visit(depth)?;
        if self.position >= self.end {
            return Ok((String::new(), Value::Empty));
        }
        let flags = self.read_integers()?.first().copied().unwrap_or(0) as u32;
        let class = flags & 0xff;
        if class == OPAQUE_CLASS {
            // It has no shape. Its name is followed by those of its type system and its class.
            let name = self.read_name()?;
            self.read_name()?;
            return Ok((name, Value::from_object_class(&self.read_name()?)));
        }
        let shape = self.read_integers()?;
        let name = self.read_name()?;
        let element_count = shape.iter().copied().fold(1, u64::saturating_mul);
        let value = match class {
            _ if element_count == 0 || shape.len() < 2 => Value::Empty,
            CELL_CLASS => {
                let cells = (0..element_count).map(|_| self.read_member(depth, limits));
                Value::Cell(cells.collect::<Result<_>>()?)
            }
            STRUCT_CLASS => self.read_struct(element_count, depth, limits)?,
            OBJECT_CLASS => Value::from_object_class(&self.read_name()?),
            CHAR_CLASS if element_count <= MAX_TEXT_LENGTH => Value::Text(self.read_string()?),
            SPARSE_CLASS => Value::from_unsupported_array("sparse", shape),
            _ if !NUMERIC_CLASSES.contains(&class) => Value::Empty,
            _ if flags & COMPLEX_FLAG != 0 => Value::from_unsupported_array("complex", shape),
            _ => Value::Array(Array {
                has_integer_class: class >= FIRST_INTEGER_CLASS && flags & LOGICAL_FLAG == 0,
                open: self.locate_numbers(&shape, element_count)?,
                shape,
            }),
        };
        Ok((name, value))
    }

    fn read_member(
        &mut self,
        parent_depth: usize,
        limits: &mut TraversalLimits,
    ) -> Result<Value<'static>> {
        let contents = self.read_element()?.contents;
        let (_, value) = contents.read_matrix(parent_depth + 1, limits)?;
        Ok(value)
    }

    fn read_struct(
        &mut self,
        element_count: u64,
        depth: usize,
        limits: &mut TraversalLimits,
    ) -> Result<Value<'static>> {
        let field_name_bytes = self
            .read_integers()?
            .first()
            .map_or(1, |&length| length.max(1) as usize);
        let (_, field_names) = self.read_metadata()?;
        let field_names: Vec<Rc<str>> = field_names
            .chunks(field_name_bytes)
            .map(|name| decode_padded_text(name).into())
            .collect();
        if field_names.is_empty() {
            return Ok(Value::Empty);
        }
        let mut records = Vec::new();
        for _ in 0..element_count {
            let mut fields = Vec::new();
            for name in &field_names {
                fields.push((name.clone(), self.read_member(depth, limits)?));
            }
            records.push(Record { fields });
        }
        Ok(Value::Struct(records))
    }

    /// Returns the function that opens the next element as an array of `shape`.
    fn locate_numbers(
        &mut self,
        shape: &[u64],
        element_count: u64,
    ) -> Result<OpenArrayFn<'static>> {
        // MATLAB stores integer values in the narrowest type that holds them, whatever their class.
        let element = self.read_element()?;
        let encoding = element.parse_encoding()?;
        let data = element.contents;
        let size_bytes = element_count.saturating_mul(encoding.dtype.size_bytes() as u64);
        ensure!(
            size_bytes <= data.remaining_bytes(),
            "an array is truncated: it has {} bytes for {element_count} {encoding} values",
            data.remaining_bytes()
        );
        // A file can have thousands of scalars, which should not cost a read each.
        let (source, offset): (Arc<dyn ReadAt>, _) = if element_count == 1 {
            (
                Arc::new(data.file.read_bytes(data.position, size_bytes)?),
                0,
            )
        } else {
            (data.file.source.clone(), data.position)
        };
        let first_length = shape[0];
        let last_length = shape[shape.len() - 1];
        Ok(Box::new(move |time_axis| {
            // The first axis varies fastest.
            let (row_count, order) = match time_axis {
                TimeAxis::First => (first_length, SampleOrder::ChannelMajor),
                TimeAxis::Last => (last_length, SampleOrder::TimeMajor),
            };
            let layout = TableLayout {
                row_count,
                column_count: (element_count / row_count) as usize,
                encoding,
            };
            StoredArray::new(source.clone(), offset, layout, order).into_table()
        }))
    }
}

/// A source whose small, consecutive reads are served from one block.
struct BufferedSource {
    source: Arc<dyn ReadAt>,
    /// The offset and the bytes of the last block.
    block: RefCell<(u64, Vec<u8>)>,
    /// The end of the bytes that are known to exist. The size of a compressed stream is a bound.
    known_end: Cell<u64>,
}

impl BufferedSource {
    fn new(source: Arc<dyn ReadAt>) -> Rc<Self> {
        Rc::new(Self {
            source,
            block: RefCell::default(),
            known_end: Cell::new(0),
        })
    }

    fn read_bytes(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let (block_offset, block) = &mut *self.block.borrow_mut();
        if offset < *block_offset || offset + length > *block_offset + block.size() {
            let available_bytes = self.known_end.get().saturating_sub(offset);
            let block_bytes = BLOCK_BYTES.min(available_bytes).max(length);
            *block = self.source.read_to_vec(offset, block_bytes)?;
            *block_offset = offset;
        }
        block.read_to_vec(offset - *block_offset, length)
    }
}
