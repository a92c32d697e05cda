//! A named array, which the HDF5 and MATLAB writers store.

use std::io::Write;

use anyhow::Result;
use bytemuck::{Pod, cast_slice};

/// A named array.
pub struct Variable<'a> {
    pub name: String,
    pub data: VariableData<'a>,
}

impl<'a> Variable<'a> {
    pub fn from_strings(name: &str, strings: impl IntoIterator<Item = String>) -> Self {
        Self {
            name: name.to_owned(),
            data: VariableData::Strings(strings.into_iter().collect()),
        }
    }

    /// Creates an array with one axis, which is held in memory.
    pub fn from_vector<T: Element>(name: &str, values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        Self::from_array(name, &[values.len()], values)
    }

    /// Creates an array that is held in memory. `values` are in row-major order.
    pub fn from_array<T: Element>(name: &str, shape: &[usize], values: Vec<T>) -> Self {
        Self::from_writer(name, T::TYPE, shape, move |output| {
            Ok(output.write_all(cast_slice(&values))?)
        })
    }

    /// Creates an array whose elements `write_values` produces when they are needed.
    pub fn from_writer(
        name: &str,
        element_type: ElementType,
        shape: &[usize],
        write_values: impl Fn(&mut dyn Write) -> Result<()> + 'a,
    ) -> Self {
        Self {
            name: name.to_owned(),
            data: VariableData::Numeric {
                element_type,
                shape: shape.iter().map(|&length| length as u64).collect(),
                write_values: Box::new(write_values),
            },
        }
    }
}

pub enum VariableData<'a> {
    Strings(Vec<String>),
    Numeric {
        element_type: ElementType,
        shape: Vec<u64>,
        /// Writes the elements in row-major order.
        write_values: Box<ValueWriter<'a>>,
    },
}

type ValueWriter<'a> = dyn Fn(&mut dyn Write) -> Result<()> + 'a;

#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Float32,
    Float64,
    Int32,
    Int64,
}

impl ElementType {
    /// Returns the size of an array of this type with `shape`.
    pub fn array_bytes(self, shape: &[u64]) -> u64 {
        let element_bytes = match self {
            Self::Float32 | Self::Int32 => 4,
            Self::Float64 | Self::Int64 => 8,
        };
        shape.iter().product::<u64>() * element_bytes
    }
}

/// A Rust type that is exported as the elements of an array.
pub trait Element: Pod {
    const TYPE: ElementType;
}

impl Element for f32 {
    const TYPE: ElementType = ElementType::Float32;
}

impl Element for f64 {
    const TYPE: ElementType = ElementType::Float64;
}

impl Element for i32 {
    const TYPE: ElementType = ElementType::Int32;
}

impl Element for i64 {
    const TYPE: ElementType = ElementType::Int64;
}

/// How the program that reads the file orders an array's axes.
#[derive(Clone, Copy, PartialEq)]
pub enum AxisOrder {
    RowMajor,
    /// The reader sees each matrix transposed, as MATLAB does.
    ColumnMajor,
}
