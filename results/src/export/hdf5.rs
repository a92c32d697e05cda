//! Writes a minimal HDF5 file: a root group of contiguous datasets, in the format of HDF5 1.8.
//!
//! The file holds the superblock, the root group's header, each dataset's header, and then each
//! dataset's values. The Rust libraries that write HDF5 either hold the whole file in memory or
//! need the C library.

use std::io::Write;

use anyhow::Result;
use hdf5_reader::checksum::jenkins_lookup3;

use super::variable::{ElementType, Variable, VariableData};

const SUPERBLOCK_BYTES: u64 = 48;
const UNDEFINED_ADDRESS: u64 = u64::MAX;

/// The type of a message in an object header.
#[derive(Clone, Copy)]
enum MessageType {
    Dataspace = 1,
    LinkInfo = 2,
    Datatype = 3,
    FillValue = 5,
    Link = 6,
    DataLayout = 8,
    GroupInfo = 10,
}

/// Writes an HDF5 file with one dataset for each of `variables`.
pub fn write_hdf5(variables: &[Variable], output: &mut impl Write) -> Result<()> {
    let datasets: Vec<_> = variables.iter().map(DatasetLayout::from_variable).collect();

    // No header's size depends on an address, so placeholder addresses give the true sizes.
    let root_bytes = encode_root_group(variables, &vec![0; variables.len()]).len() as u64;
    let mut next_address = SUPERBLOCK_BYTES + root_bytes;
    let mut header_addresses = Vec::new();
    for dataset in &datasets {
        header_addresses.push(next_address);
        next_address += dataset.encode_header(0).len() as u64;
    }
    let mut headers = Vec::new();
    for dataset in &datasets {
        headers.extend(dataset.encode_header(next_address));
        next_address += dataset.size_bytes;
    }

    output.write_all(&encode_superblock(next_address))?;
    output.write_all(&encode_root_group(variables, &header_addresses))?;
    output.write_all(&headers)?;
    for variable in variables {
        match &variable.data {
            VariableData::Numeric { write_values, .. } => write_values(output)?,
            VariableData::Strings(strings) => {
                let string_bytes = get_padded_string_bytes(strings);
                for string in strings {
                    output.write_all(string.as_bytes())?;
                    output.write_all(&vec![0; string_bytes - string.len()])?;
                }
            }
        }
    }
    Ok(())
}

/// Returns the size to which each of `strings` is padded. HDF5 does not allow 0.
fn get_padded_string_bytes(strings: &[String]) -> usize {
    strings.iter().map(String::len).fold(1, usize::max)
}

fn encode_superblock(file_bytes: u64) -> Vec<u8> {
    // The signature, version 2, 8-byte offsets, 8-byte lengths and no flags.
    let mut bytes = b"\x89HDF\r\n\x1a\n\x02\x08\x08\0".to_vec();
    // The addresses of the base, the superblock extension, the end of file and the root group.
    for address in [0, UNDEFINED_ADDRESS, file_bytes, SUPERBLOCK_BYTES] {
        bytes.extend(address.to_le_bytes());
    }
    append_checksum(bytes)
}

fn append_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(jenkins_lookup3(&bytes).to_le_bytes());
    bytes
}

fn encode_object_header(messages: &[(MessageType, Vec<u8>)]) -> Vec<u8> {
    let mut encoded_messages = Vec::new();
    for (message_type, body) in messages {
        encoded_messages.push(*message_type as u8);
        encoded_messages.extend((body.len() as u16).to_le_bytes());
        encoded_messages.push(0); // No flags.
        encoded_messages.extend(body);
    }
    // The signature, version 2 and the flag for a 4-byte size.
    let mut bytes = b"OHDR\x02\x02".to_vec();
    bytes.extend((encoded_messages.len() as u32).to_le_bytes());
    bytes.extend(encoded_messages);
    append_checksum(bytes)
}

/// Encodes a group that links the name of each variable to the address of its header.
fn encode_root_group(variables: &[Variable], header_addresses: &[u64]) -> Vec<u8> {
    // Version 0 and no flags. The links are in this header, so there is no heap and no B-tree.
    let mut link_info = vec![0, 0];
    link_info.extend(UNDEFINED_ADDRESS.to_le_bytes());
    link_info.extend(UNDEFINED_ADDRESS.to_le_bytes());
    let mut messages = vec![
        (MessageType::LinkInfo, link_info),
        (MessageType::GroupInfo, vec![0, 0]),
    ];
    for (variable, address) in variables.iter().zip(header_addresses) {
        // Version 1, and the flag for a 2-byte name length.
        let mut link = vec![1, 1];
        link.extend((variable.name.len() as u16).to_le_bytes());
        link.extend(variable.name.as_bytes());
        link.extend(address.to_le_bytes());
        messages.push((MessageType::Link, link));
    }
    encode_object_header(&messages)
}

/// The shape, element type and size of one dataset.
struct DatasetLayout {
    shape: Vec<u64>,
    datatype_message: Vec<u8>,
    size_bytes: u64,
}

impl DatasetLayout {
    fn from_variable(variable: &Variable) -> Self {
        match &variable.data {
            VariableData::Strings(strings) => {
                let string_bytes = get_padded_string_bytes(strings);
                // The string class, with flags for null padding and UTF-8.
                let mut datatype_message = vec![0x13, 0x11, 0, 0];
                datatype_message.extend((string_bytes as u32).to_le_bytes());
                Self {
                    shape: vec![strings.len() as u64],
                    datatype_message,
                    size_bytes: (strings.len() * string_bytes) as u64,
                }
            }
            VariableData::Numeric {
                element_type,
                shape,
                ..
            } => Self {
                shape: shape.clone(),
                datatype_message: encode_datatype(*element_type),
                size_bytes: element_type.array_bytes(shape),
            },
        }
    }

    fn encode_header(&self, data_address: u64) -> Vec<u8> {
        // Version 2, the rank, no flags, and the type of a simple dataspace.
        let mut dataspace = vec![2, self.shape.len() as u8, 0, 1];
        dataspace.extend(self.shape.iter().flat_map(|length| length.to_le_bytes()));
        // Version 3, and the class of contiguous storage.
        let mut data_layout = vec![3, 1];
        let address = if self.size_bytes == 0 {
            UNDEFINED_ADDRESS
        } else {
            data_address
        };
        data_layout.extend(address.to_le_bytes());
        data_layout.extend(self.size_bytes.to_le_bytes());
        encode_object_header(&[
            (MessageType::Dataspace, dataspace),
            (MessageType::Datatype, self.datatype_message.clone()),
            // Version 3, late allocation, and no fill value.
            (MessageType::FillValue, vec![3, 0x0a]),
            (MessageType::DataLayout, data_layout),
        ])
    }
}

/// Encodes a datatype message: the class, 3 bytes of flags, the size, and then the bit fields.
fn encode_datatype(element_type: ElementType) -> Vec<u8> {
    match element_type {
        ElementType::Int32 => vec![0x10, 0x08, 0, 0, 4, 0, 0, 0, 0, 0, 32, 0],
        ElementType::Int64 => vec![0x10, 0x08, 0, 0, 8, 0, 0, 0, 0, 0, 64, 0],
        ElementType::Float32 => {
            vec![
                0x11, 0x20, 31, 0, 4, 0, 0, 0, 0, 0, 32, 0, 23, 8, 0, 23, 127, 0, 0, 0,
            ]
        }
        ElementType::Float64 => {
            vec![
                0x11, 0x20, 63, 0, 8, 0, 0, 0, 0, 0, 64, 0, 52, 11, 0, 52, 0xff, 3, 0, 0,
            ]
        }
    }
}
