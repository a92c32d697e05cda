//! The byte orders of SEG-Y, and the reading of header fields in them.

use serde::{Deserialize, Serialize};

/// The byte order of every header field and sample of a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ByteOrder {
    BigEndian,
    LittleEndian,
    /// Big-endian, with the two bytes of each pair exchanged.
    PairSwapped,
}

impl ByteOrder {
    /// Reorders the bytes of one stored value to big-endian.
    #[inline(always)]
    pub fn convert_to_big_endian<const SIZE: usize>(self, mut bytes: [u8; SIZE]) -> [u8; SIZE] {
        match self {
            Self::BigEndian => {}
            Self::LittleEndian => bytes.reverse(),
            Self::PairSwapped => {
                for pair in bytes.as_chunks_mut::<2>().0 {
                    pair.reverse();
                }
            }
        }
        bytes
    }
}

/// Reads the fields of a header by their one-based byte positions. Position 0 denotes a field that
/// the file does not have, whose value is 0.
#[derive(Clone, Copy)]
pub struct FieldReader<'a> {
    pub header: &'a [u8],
    pub byte_order: ByteOrder,
}

impl FieldReader<'_> {
    /// Returns the bytes of a field in big-endian order.
    #[inline(always)]
    fn read_bytes<const SIZE: usize>(self, position: u16) -> [u8; SIZE] {
        let Some(offset) = usize::from(position).checked_sub(1) else {
            return [0; SIZE];
        };
        let stored = self.header[offset..]
            .first_chunk()
            .expect("the field is within the header");
        self.byte_order.convert_to_big_endian(*stored)
    }

    pub fn read_i16(self, position: u16) -> i16 {
        i16::from_be_bytes(self.read_bytes(position))
    }

    pub fn read_u16(self, position: u16) -> u16 {
        u16::from_be_bytes(self.read_bytes(position))
    }

    pub fn read_i32(self, position: u16) -> i32 {
        i32::from_be_bytes(self.read_bytes(position))
    }

    pub fn read_u32(self, position: u16) -> u32 {
        u32::from_be_bytes(self.read_bytes(position))
    }

    pub fn read_u64(self, position: u16) -> u64 {
        u64::from_be_bytes(self.read_bytes(position))
    }

    pub fn read_f64(self, position: u16) -> f64 {
        f64::from_be_bytes(self.read_bytes(position))
    }
}
