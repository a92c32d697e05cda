//! The chain of image file directories: one for each page, with its tags.
//!
//! The `tiff` crate only decompresses pages. It keeps one of several tags with the same code,
//! rejects text that is not UTF-8, and does not tell a truncated chain from a corrupt one.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tiff::tags::Tag;

use crate::dtype::Dtype;
use crate::storage::ReadAt;
use crate::table::decode_text;

pub const MAX_PAGES: usize = 10_000_000;
const BIG_TIFF_VERSION: u8 = 43;

/// A TIFF or BigTIFF file.
#[derive(Clone)]
pub struct TiffFile {
    pub source: Arc<dyn ReadAt>,
    pub big_endian: bool,
    /// The size of an offset or a count: 4, or 8 in BigTIFF.
    word_bytes: u64,
}

/// The tags of one page.
pub struct Directory<'a> {
    file: &'a TiffFile,
    pub offset: u64,
    /// The offset of the next directory, or zero.
    pub next_offset: u64,
    entries: Vec<Entry>,
}

struct Entry {
    code: u16,
    dtype: Dtype,
    /// Where the values are in the file.
    value_range: Range<u64>,
    /// The values, if they fit into the entry.
    inline_bytes: Option<Vec<u8>>,
}

impl TiffFile {
    pub fn open(source: Arc<dyn ReadAt>) -> Result<Self> {
        let signature = source.read_to_vec(0, 4)?;
        ensure!(is_tiff(&signature), "it does not start as a TIFF file does");
        Ok(Self {
            source,
            big_endian: signature[0] == b'M',
            word_bytes: if signature.contains(&BIG_TIFF_VERSION) {
                8
            } else {
                4
            },
        })
    }

    /// Returns where the header has the offset of the first directory.
    pub fn get_first_pointer_range(&self) -> Range<u64> {
        self.word_bytes..2 * self.word_bytes
    }

    fn decode_unsigned(&self, bytes: &[u8]) -> u64 {
        let append_byte = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian {
            bytes.iter().fold(0, append_byte)
        } else {
            bytes.iter().rfold(0, append_byte)
        }
    }

    /// Calls `visit` for each directory in turn, until it returns false. Returns whether the chain
    /// ended as it should, and not because the file did.
    pub fn visit_directories(
        &self,
        mut visit: impl FnMut(&Directory) -> Result<bool>,
    ) -> Result<bool> {
        let mut offset = self.read_first_offset()?;
        let mut visited_offsets = HashSet::new();
        while offset != 0 {
            ensure!(
                visited_offsets.insert(offset),
                "it is corrupt: its pages form a cycle at byte {offset}"
            );
            ensure!(
                visited_offsets.len() <= MAX_PAGES,
                "it has over ten million pages"
            );
            match self.read_directory(offset)? {
                Some(directory) if visit(&directory)? => offset = directory.next_offset,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn read_first_offset(&self) -> Result<u64> {
        let pointer = self.source.read_to_vec(self.word_bytes, self.word_bytes)?;
        Ok(self.decode_unsigned(&pointer))
    }

    /// Returns `None` if the directory, or its list of strips or tiles, was not completely written.
    pub fn read_directory(&self, offset: u64) -> Result<Option<Directory<'_>>> {
        let file_bytes = self.source.size();
        let count_bytes = if self.word_bytes == 8 { 8 } else { 2 };
        if offset.saturating_add(count_bytes) > file_bytes {
            return Ok(None);
        }
        let entry_count = self.decode_unsigned(&self.source.read_to_vec(offset, count_bytes)?);
        ensure!(
            entry_count <= u16::MAX.into(),
            "it is corrupt: the page at byte {offset} has {entry_count} tags"
        );
        let entry_bytes = 4 + 2 * self.word_bytes;
        let table_offset = offset + count_bytes;
        let table_bytes = entry_count * entry_bytes;
        if entry_count == 0 || table_offset + table_bytes + self.word_bytes > file_bytes {
            return Ok(None);
        }
        let bytes = self
            .source
            .read_to_vec(table_offset, table_bytes + self.word_bytes)?;
        let (table, pointer) = bytes.split_at(table_bytes as usize);
        let entry_offsets = (table_offset..).step_by(entry_bytes as usize);
        let entries: Vec<Entry> = entry_offsets
            .zip(table.chunks(entry_bytes as usize))
            .filter_map(|(entry_offset, entry)| self.parse_entry(entry_offset, entry))
            .collect();
        let directory = Directory {
            file: self,
            offset,
            next_offset: self.decode_unsigned(pointer),
            entries,
        };
        let is_complete = directory
            .list_entries(&CHUNK_TAGS)
            .all(|entry| entry.value_range.end <= file_bytes);
        Ok(is_complete.then_some(directory))
    }

    /// An entry is a code, a type, a count, and the values or their offset. Returns `None` unless
    /// the values are text or unsigned integers.
    fn parse_entry(&self, offset: u64, entry: &[u8]) -> Option<Entry> {
        let dtype = match self.decode_unsigned(&entry[2..4]) {
            1 | 2 | 7 => Dtype::Uint8,
            3 => Dtype::Uint16,
            4 => Dtype::Uint32,
            16 => Dtype::Uint64,
            _ => return None,
        };
        let (count, value) = entry[4..].split_at(self.word_bytes as usize);
        let size_bytes = self
            .decode_unsigned(count)
            .saturating_mul(dtype.size_bytes() as u64);
        let inline_bytes = value.get(..size_bytes as usize).map(<[u8]>::to_vec);
        let start = match inline_bytes {
            Some(_) => offset + 4 + self.word_bytes,
            None => self.decode_unsigned(value),
        };
        Some(Entry {
            code: self.decode_unsigned(&entry[..2]) as u16,
            dtype,
            value_range: start..start.saturating_add(size_bytes),
            inline_bytes,
        })
    }
}

/// Recognises TIFF and BigTIFF, in both byte orders.
pub fn is_tiff(head: &[u8]) -> bool {
    [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]
        .iter()
        .any(|signature| head.starts_with(*signature))
}

/// The tags that locate the pixels.
const CHUNK_TAGS: [Tag; 4] = [
    Tag::StripOffsets,
    Tag::StripByteCounts,
    Tag::TileOffsets,
    Tag::TileByteCounts,
];

impl Directory<'_> {
    fn list_entries(&self, tags: &[Tag]) -> impl Iterator<Item = &Entry> {
        let has_tag = |entry: &&Entry| tags.iter().any(|tag| tag.to_u16() == entry.code);
        self.entries.iter().filter(has_tag)
    }

    fn find_entry(&self, tag: Tag) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.code == tag.to_u16())
    }

    fn read_bytes(&self, entry: &Entry) -> Result<Vec<u8>> {
        let Range { start, end } = entry.value_range;
        match &entry.inline_bytes {
            Some(bytes) => Ok(bytes.clone()),
            None => self.file.source.read_to_vec(start, end - start),
        }
    }

    /// Returns where the values of `tag` are in the file.
    pub fn find_value_range(&self, tag: Tag) -> Option<Range<u64>> {
        Some(self.find_entry(tag)?.value_range.clone())
    }

    /// Returns no values if the page lacks `tag`.
    pub fn read_integers(&self, tag: Tag) -> Result<Vec<u64>> {
        let Some(entry) = self.find_entry(tag) else {
            return Ok(Vec::new());
        };
        let bytes = self.read_bytes(entry)?;
        let values = bytes.chunks(entry.dtype.size_bytes());
        Ok(values
            .map(|value| self.file.decode_unsigned(value))
            .collect())
    }

    pub fn read_integer(&self, tag: Tag) -> Result<Option<u64>> {
        Ok(self.read_integers(tag)?.first().copied())
    }

    /// Returns the text of each entry with one of `tags`. Micro-Manager writes two descriptions.
    pub fn read_texts(&self, tags: &[Tag]) -> Result<Vec<String>> {
        let texts = self.list_entries(tags).map(|entry| {
            let bytes = self.read_bytes(entry)?;
            let length = memchr::memchr(0, &bytes).unwrap_or(bytes.len());
            Ok(decode_text(&bytes[..length]))
        });
        texts.collect()
    }
}
