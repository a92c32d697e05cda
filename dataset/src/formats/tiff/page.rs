//! The pages of a TIFF file, and their pixels as stored: no colour map or inversion is applied.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tiff::decoder::Decoder;
use tiff::tags::Tag;

use super::directory::{Directory, MAX_PAGES, TiffFile};
use crate::dtype::{Dtype, Encoding, NumberKind};
use crate::image::ImageGrid;
use crate::storage::{
    CachePolicy, ChunkedTable, ReadAt, RowBands, SampleOrder, SequentialReader, StoredArray, Table,
    TableLayout, widen_float16,
};
use crate::stream::Stream;

const MAX_PAGE_BYTES: u64 = 256 << 20;
const NO_COMPRESSION: u64 = 1;
const BLACK_IS_ZERO: u64 = 1;
const REDUCED_RESOLUTION_FLAG: u64 = 1;
const SIGNED_FORMAT: u64 = 2;
const FLOAT_FORMAT: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
pub struct PageFormat {
    width: u64,
    height: u64,
    samples_per_pixel: u64,
    bit_count: u64,
    sample_format: u64,
}

impl PageFormat {
    fn read(directory: &Directory) -> Result<Self> {
        let read_value = |tag| Ok::<_, anyhow::Error>(directory.read_integer(tag)?.unwrap_or(1));
        Ok(Self {
            width: directory.read_integer(Tag::ImageWidth)?.unwrap_or(0),
            height: directory.read_integer(Tag::ImageLength)?.unwrap_or(0),
            samples_per_pixel: read_value(Tag::SamplesPerPixel)?,
            bit_count: read_value(Tag::BitsPerSample)?,
            sample_format: read_value(Tag::SampleFormat)?,
        })
    }

    pub fn count_pixels(self) -> u64 {
        self.width.saturating_mul(self.height)
    }

    /// Each row starts at a whole byte.
    fn count_stored_bytes(self) -> u64 {
        let row_bits = self.width.saturating_mul(self.bit_count);
        row_bits.div_ceil(8).saturating_mul(self.height)
    }

    fn is_float16(self) -> bool {
        self.sample_format == FLOAT_FORMAT && self.bit_count == 16
    }

    /// Returns the type that holds a pixel. For `float16`, that is the integer of its bits.
    fn parse_dtype(self) -> Result<Dtype> {
        ensure!(
            self.samples_per_pixel == 1,
            "it is in colour: its pixels have {} samples\n  help: save one channel as grey levels",
            self.samples_per_pixel
        );
        let kind = match self.sample_format {
            SIGNED_FORMAT => NumberKind::Signed,
            FLOAT_FORMAT if !self.is_float16() => NumberKind::Float,
            _ => NumberKind::Unsigned,
        };
        match (
            self.bit_count,
            Dtype::from_kind(kind, (self.bit_count / 8) as usize),
        ) {
            (1 | 2 | 4, _) if kind == NumberKind::Unsigned => Ok(Dtype::Uint8),
            (bit_count, Some(dtype)) if bit_count.is_multiple_of(8) => Ok(dtype),
            (bit_count, _) => bail!("its pixels have {bit_count} bits, which corral cannot read"),
        }
    }

    fn describe(self) -> String {
        let kind = match self.sample_format {
            SIGNED_FORMAT => "int",
            FLOAT_FORMAT => "float",
            _ => "uint",
        };
        format!(
            "{} x {} pixels of {kind}{}",
            self.width, self.height, self.bit_count
        )
    }
}

#[derive(Clone)]
pub struct Page {
    pub file: Arc<TiffFile>,
    pub format: PageFormat,
    pub is_thumbnail: bool,
    directory_offset: u64,
    /// The offset of the pixels, if they are uncompressed, contiguous and whole bytes.
    pixel_offset: Option<u64>,
}

/// The pages of a file that were completely written.
pub struct PageList {
    pub pages: Vec<Page>,
    /// Whether the file ends within a page or before it.
    pub is_truncated: bool,
    /// The offsets of all directories, including one that is missing.
    directory_offsets: Vec<u64>,
}

impl PageList {
    pub fn read(source: Arc<dyn ReadAt>) -> Result<Self> {
        let file = Arc::new(TiffFile::open(source)?);
        let mut pages = Vec::new();
        let mut directory_offsets = vec![file.read_first_offset()?];
        let is_complete = file.visit_directories(|directory| {
            directory_offsets.push(directory.next_offset);
            let page = Page::read(&file, directory)?;
            let is_complete = page.is_some();
            pages.extend(page);
            Ok(is_complete)
        })?;
        Ok(Self {
            pages,
            is_truncated: !is_complete,
            directory_offsets,
        })
    }

    /// Adds the pages of a stack of `declared_count` that have pixels but no directory. ImageJ and
    /// tifffile write the pixels of all pages in one piece, and the other directories after them
    /// or not at all.
    pub fn extend_contiguous_pages(&mut self, declared_count: u64) {
        let Some(first) = self.pages.first().cloned() else {
            return;
        };
        let page_bytes = first.format.count_stored_bytes().max(1);
        let Some(start) = first.pixel_offset else {
            return;
        };
        let later_directories = self
            .directory_offsets
            .iter()
            .copied()
            .filter(|&offset| offset > start);
        let end = later_directories.fold(first.file.source.size(), u64::min);
        let page_count = ((end - start) / page_bytes)
            .min(declared_count)
            .min(MAX_PAGES as u64);
        for index in self.pages.len() as u64..page_count {
            self.pages.push(Page {
                pixel_offset: Some(start + index * page_bytes),
                ..first.clone()
            });
        }
    }
}

impl Page {
    /// Returns `None` if the file ends before the pixels do.
    fn read(file: &Arc<TiffFile>, directory: &Directory) -> Result<Option<Self>> {
        let format = PageFormat::read(directory)?;
        let is_tiled = directory.find_value_range(Tag::TileOffsets).is_some();
        let [offsets_tag, sizes_tag] = if is_tiled {
            [Tag::TileOffsets, Tag::TileByteCounts]
        } else {
            [Tag::StripOffsets, Tag::StripByteCounts]
        };
        let offsets = directory.read_integers(offsets_tag)?;
        let chunks: Vec<Range<u64>> = std::iter::zip(offsets, directory.read_integers(sizes_tag)?)
            .map(|(offset, size)| offset..offset.saturating_add(size))
            .collect();
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else {
            bail!(
                "it is corrupt: the page at byte {} has no pixels",
                directory.offset
            )
        };
        if chunks.iter().any(|chunk| chunk.end > file.source.size()) {
            return Ok(None);
        }
        let compression = directory.read_integer(Tag::Compression)?;
        let is_plain = compression.is_none_or(|code| code == NO_COMPRESSION)
            && !is_tiled
            && format.bit_count >= 8
            && chunks
                .array_windows()
                .all(|[chunk, next]| chunk.end == next.start)
            && last.end - first.start >= format.count_stored_bytes();
        let subfile_type = directory.read_integer(Tag::NewSubfileType)?.unwrap_or(0);
        Ok(Some(Self {
            file: file.clone(),
            format,
            is_thumbnail: subfile_type & REDUCED_RESOLUTION_FLAG != 0,
            directory_offset: directory.offset,
            pixel_offset: is_plain.then_some(first.start),
        }))
    }

    fn read_directory(&self) -> Result<Directory<'_>> {
        let directory = self.file.read_directory(self.directory_offset)?;
        directory.context("the file has been truncated")
    }

    pub fn read_texts(&self, tags: &[Tag]) -> Result<Vec<String>> {
        self.read_directory()?.read_texts(tags)
    }

    /// Returns the pixels in little-endian order, with at least one byte for each.
    fn decode_pixels(&self) -> Result<Vec<u8>> {
        let mut patches = vec![(self.file.get_first_pointer_range(), self.directory_offset)];
        let photometric_range = self
            .read_directory()?
            .find_value_range(Tag::PhotometricInterpretation);
        patches.extend(photometric_range.map(|range| (range, BLACK_IS_ZERO)));
        let view = Arc::new(PatchedFile {
            file: self.file.clone(),
            patches,
        });
        let mut decoder =
            Decoder::new(BufReader::with_capacity(1024, SequentialReader::new(view)))?;
        let mut pixels = vec![0; self.format.count_stored_bytes() as usize];
        decoder.read_image_bytes(&mut pixels)?;
        if self.format.bit_count >= 8 {
            return Ok(pixels);
        }
        let bit_count = self.format.bit_count as usize;
        let rows = pixels.chunks(pixels.len() / self.format.height as usize);
        let unpacked = rows.flat_map(|row| {
            let bit_offsets = (0..self.format.width as usize).map(|x| x * bit_count);
            bit_offsets.map(|offset| row[offset / 8] << (offset % 8) >> (8 - bit_count))
        });
        Ok(unpacked.collect())
    }
}

/// A view of a file in which some integers have other values. It presents any page to the decoder
/// as the first, and as grey levels, which it neither inverts nor rejects.
struct PatchedFile {
    file: Arc<TiffFile>,
    patches: Vec<(Range<u64>, u64)>,
}

impl ReadAt for PatchedFile {
    fn size(&self) -> u64 {
        self.file.source.size()
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        self.file.source.read_at(offset, output)?;
        for (range, value) in &self.patches {
            for position in range.start.max(offset)..range.end.min(offset + output.len() as u64) {
                let significance = if self.file.big_endian {
                    range.end - 1 - position
                } else {
                    position - range.start
                };
                let byte = value.to_le_bytes().get(significance as usize).copied();
                output[(position - offset) as usize] = byte.unwrap_or(0);
            }
        }
        Ok(())
    }
}

/// Opens `pages` as consecutive frames. All must have the same format.
pub fn open_frames(pages: Vec<Page>) -> Result<Stream> {
    let first = pages
        .first()
        .context("it is truncated before its first frame")?;
    let format = first.format;
    let mut encoding = Encoding::little_endian(format.parse_dtype()?);
    let frame_bytes = format
        .count_pixels()
        .saturating_mul(encoding.dtype.size_bytes() as u64);
    ensure!(
        (1..=MAX_PAGE_BYTES).contains(&frame_bytes),
        "its pages have {}, and corral reads pages of 1 byte to 256 MiB",
        format.describe()
    );
    if let Some(index) = pages.iter().position(|page| page.format != format) {
        bail!(
            "frame {index} has {}, but the first has {}",
            pages[index].format.describe(),
            format.describe()
        );
    }
    let big_endian = first.file.big_endian;
    let is_read_in_place = pages
        .iter()
        .all(|page| page.pixel_offset.is_some() && page.file.big_endian == big_endian);
    encoding.big_endian = is_read_in_place && big_endian;

    let layout = TableLayout {
        row_count: pages.len() as u64,
        column_count: format.count_pixels() as usize,
        encoding,
    };
    let frame_layout = layout.with_row_count(1);
    let load_frame = move |frame: usize, _| {
        let page = &pages[frame];
        let array = match page.pixel_offset {
            Some(offset) if page.file.big_endian == encoding.big_endian => StoredArray::new(
                page.file.source.clone(),
                offset,
                frame_layout,
                SampleOrder::TimeMajor,
            ),
            Some(offset) => {
                let mut pixels = page.file.source.read_to_vec(offset, frame_bytes)?;
                Encoding {
                    big_endian: true,
                    ..encoding
                }
                .convert_to_little_endian(&mut pixels);
                StoredArray::from_bytes(pixels, frame_layout, SampleOrder::TimeMajor)
            }
            None => {
                let pixels = page
                    .decode_pixels()
                    .with_context(|| format!("cannot decode frame {frame} of the TIFF file"))?;
                StoredArray::from_bytes(pixels, frame_layout, SampleOrder::TimeMajor)
            }
        };
        array.into_table()
    };
    let mut table: Arc<dyn Table> = Arc::new(ChunkedTable::new(
        layout,
        RowBands::Uniform(1),
        CachePolicy::None,
        load_frame,
    ));
    if format.is_float16() {
        table = widen_float16(table);
    }
    let size = vec![format.width as usize, format.height as usize];
    let mut stream = Stream {
        image: Some(ImageGrid::from_size(size)),
        ..Stream::new(table)
    };
    if format.bit_count < 8 {
        stream.saturation_limits = None;
    }
    Ok(stream)
}
