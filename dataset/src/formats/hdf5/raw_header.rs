//! The fields of a dataset's header that `hdf5_reader` rejects or discards.

use anyhow::Result;
use hdf5_reader::Hdf5File;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::{MSG_DATA_LAYOUT, MSG_DATASPACE, dataspace};

const CHUNKED_LAYOUT_CLASS: u8 = 2;
const VIRTUAL_LAYOUT_CLASS: u8 = 3;
/// The flags of a version 2 header that add four timestamps, two attribute limits, and a creation
/// order to each message.
const HAS_TIMES: u8 = 0x20;
const HAS_ATTRIBUTE_LIMITS: u8 = 0x10;
const HAS_CREATION_ORDER: u8 = 0x04;

/// What the first block of a header says. The HDF5 library writes these messages there.
#[derive(Default)]
pub struct RawHeader {
    pub shape: Option<Vec<u64>>,
    pub is_virtual: bool,
    /// Whether a chunk that extends past the dataset's shape is stored without its filters.
    pub has_unfiltered_edge_chunks: bool,
}

impl RawHeader {
    pub fn read(file: &Hdf5File, address: u64) -> Result<Self> {
        let storage = file.storage();
        let signature = storage.read_range(address, 6)?;
        let is_version_2 = signature.starts_with(b"OHDR");
        let flags = if is_version_2 { signature[5] } else { 0 };
        let count_if_set = |flag: u8, length: u64| if flags & flag == 0 { 0 } else { length };
        let (size_offset, size_bytes, padding_bytes) = if is_version_2 {
            let offset = 6 + count_if_set(HAS_TIMES, 16) + count_if_set(HAS_ATTRIBUTE_LIMITS, 4);
            (offset, 1 << (flags & 3), 0)
        } else {
            (8, 4, 4)
        };
        let size_field = storage.read_range(address + size_offset, size_bytes)?;
        let block_bytes = Cursor::new(&size_field).read_uvar(size_bytes)?;
        let block_address = address + size_offset + size_bytes as u64 + padding_bytes;
        let block = storage.read_range(block_address, block_bytes as usize)?;

        let (type_bytes, flag_bytes) = if is_version_2 {
            (1, 1 + count_if_set(HAS_CREATION_ORDER, 2) as usize)
        } else {
            (2, 4)
        };
        let mut header = Self::default();
        let mut cursor = Cursor::new(&block);
        while cursor.remaining() as usize >= type_bytes + 2 + flag_bytes {
            let message_type = cursor.read_uvar(type_bytes)? as u16;
            let length = usize::from(cursor.read_u16_le()?);
            cursor.skip(flag_bytes)?;
            header.parse_message(file, message_type, cursor.read_bytes(length)?);
        }
        Ok(header)
    }

    fn parse_message(&mut self, file: &Hdf5File, message_type: u16, bytes: &[u8]) {
        match (message_type, bytes) {
            (MSG_DATASPACE, _) => {
                let superblock = file.superblock();
                let dataspace = dataspace::parse(
                    &mut Cursor::new(bytes),
                    superblock.offset_size,
                    superblock.length_size,
                    bytes.len(),
                );
                self.shape = dataspace.ok().map(|dataspace| dataspace.dims);
            }
            // The message starts with its version.
            (MSG_DATA_LAYOUT, [(4..), VIRTUAL_LAYOUT_CLASS, ..]) => self.is_virtual = true,
            (MSG_DATA_LAYOUT, [(4..), CHUNKED_LAYOUT_CLASS, flags, ..]) => {
                self.has_unfiltered_edge_chunks = flags & 1 == 1;
            }
            _ => {}
        }
    }
}
