//! Writes a MATLAB version 5 file.
//!
//! MATLAB arrays are column-major, so each shape is reversed. MATLAB shows the datasets of an HDF5
//! file in the same way.

use std::io::Write;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_common::{bail_usage, format_thousands};

use super::variable::{ElementType, Variable, VariableData};

/// The format's limit of 2 GiB for one variable, less space for its header.
const MAX_VARIABLE_BYTES: u64 = (1 << 31) - 1024;
/// The size of a data element's tag, and the alignment of every element.
const TAG_BYTES: usize = 8;

/// The type of a data element (`miINT8` and so on).
#[derive(Clone, Copy)]
enum DataType {
    Int8 = 1,
    Int32 = 5,
    Uint32 = 6,
    Single = 7,
    Double = 9,
    Int64 = 12,
    Matrix = 14,
    Utf16 = 17,
}

/// The class of an array (`mxCELL_CLASS` and so on).
#[derive(Clone, Copy)]
enum ArrayClass {
    Cell = 1,
    Char = 4,
    Double = 6,
    Single = 7,
    Int32 = 12,
    Int64 = 14,
}

/// Writes a MAT-file that holds `variables`. Fails before writing if one of them is too large.
pub fn write_mat(variables: &[Variable], output: &mut impl Write) -> Result<()> {
    for variable in variables {
        check_size(variable)?;
    }
    // A description padded to 124 bytes, the version and the byte order mark.
    write!(
        output,
        "{:124}\0\x01IM",
        "MATLAB 5.0 MAT-file, written by corral"
    )?;
    for Variable { name, data } in variables {
        match data {
            VariableData::Strings(strings) => {
                output.write_all(&encode_cell_array(name, strings))?
            }
            VariableData::Numeric {
                element_type,
                shape,
                write_values,
            } => {
                let (class, data_type) = match element_type {
                    ElementType::Float64 => (ArrayClass::Double, DataType::Double),
                    ElementType::Float32 => (ArrayClass::Single, DataType::Single),
                    ElementType::Int32 => (ArrayClass::Int32, DataType::Int32),
                    ElementType::Int64 => (ArrayClass::Int64, DataType::Int64),
                };
                let header = encode_array_header(class, shape, name);
                let data_bytes = element_type.array_bytes(shape) as usize;
                let padded_bytes = data_bytes.next_multiple_of(TAG_BYTES);
                let matrix_bytes = header.len() + TAG_BYTES + padded_bytes;
                output.write_all(&encode_tag(DataType::Matrix, matrix_bytes))?;
                output.write_all(&header)?;
                output.write_all(&encode_tag(data_type, data_bytes))?;
                write_values(output)?;
                output.write_all(&vec![0; padded_bytes - data_bytes])?;
            }
        }
    }
    Ok(())
}

fn check_size(variable: &Variable) -> Result<()> {
    if let VariableData::Numeric {
        element_type,
        shape,
        ..
    } = &variable.data
        && element_type.array_bytes(shape) > MAX_VARIABLE_BYTES
    {
        bail_usage!(
            "{} would have {} bytes, over the 2 GB that a .mat file allows\n  \
             help: choose fewer --windows, or use --to hdf5, which MATLAB also reads",
            variable.name,
            format_thousands(element_type.array_bytes(shape))
        );
    }
    Ok(())
}

fn encode_tag(data_type: DataType, size_bytes: usize) -> Vec<u8> {
    cast_slice(&[data_type as u32, size_bytes as u32]).to_vec()
}

/// Encodes a data element: its tag, `contents` and padding.
fn encode_element(data_type: DataType, contents: &[u8]) -> Vec<u8> {
    let mut bytes = encode_tag(data_type, contents.len());
    bytes.extend(contents);
    bytes.resize(bytes.len().next_multiple_of(TAG_BYTES), 0);
    bytes
}

/// Encodes an array's class, dimensions and name. An array with one axis becomes a column vector.
fn encode_array_header(class: ArrayClass, shape: &[u64], name: &str) -> Vec<u8> {
    let mut dimensions: Vec<u32> = shape.iter().rev().map(|&length| length as u32).collect();
    if dimensions.len() == 1 {
        dimensions.push(1);
    }
    let mut bytes = encode_element(DataType::Uint32, cast_slice(&[class as u32, 0]));
    bytes.extend(encode_element(DataType::Int32, cast_slice(&dimensions)));
    bytes.extend(encode_element(DataType::Int8, name.as_bytes()));
    bytes
}

fn encode_cell_array(name: &str, strings: &[String]) -> Vec<u8> {
    let mut contents = encode_array_header(ArrayClass::Cell, &[strings.len() as u64], name);
    for string in strings {
        contents.extend(encode_char_array(string));
    }
    encode_element(DataType::Matrix, &contents)
}

fn encode_char_array(string: &str) -> Vec<u8> {
    // Readers disagree on whether a surrogate pair is one character or two, so it is replaced.
    let code_units: Vec<u16> = string
        .chars()
        .map(|character| u16::try_from(character).unwrap_or(char::REPLACEMENT_CHARACTER as u16))
        .collect();
    let mut contents = encode_array_header(ArrayClass::Char, &[code_units.len() as u64, 1], "");
    contents.extend(encode_element(DataType::Utf16, cast_slice(&code_units)));
    encode_element(DataType::Matrix, &contents)
}
