//! The variables of a MATLAB file of any version, as a tree. Arrays are read on demand.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::storage::Table;

/// Longer strings are neither labels nor file names, and are skipped.
pub const MAX_TEXT_LENGTH: u64 = 1024;
const MAX_VALUES: usize = 2_000_000;
const MAX_NESTING_DEPTH: usize = 32;
/// The classes of objects that cannot hold a recording.
const METADATA_CLASSES: [&str; 6] = [
    "categorical",
    "containers.Map",
    "datetime",
    "duration",
    "function_handle",
    "string",
];

/// The axis of a MATLAB array that is time.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeAxis {
    First,
    Last,
}

pub type OpenArrayFn<'a> = Box<dyn Fn(TimeAxis) -> Result<Arc<dyn Table>> + 'a>;

/// A numeric or logical array with at least one element.
pub struct Array<'a> {
    pub shape: Vec<u64>,
    /// False for logical and floating-point classes, even if their values are stored as integers.
    pub has_integer_class: bool,
    pub open: OpenArrayFn<'a>,
}

impl Array<'_> {
    /// Reads one column of a matrix.
    pub fn read_column(&self, column: usize) -> Result<Vec<f64>> {
        let table = (self.open)(TimeAxis::First)?;
        table.read_column_f64(0..table.layout().row_count, column)
    }

    /// Opens a row vector or a column vector as one column.
    pub fn open_vector(&self) -> Result<Arc<dyn Table>> {
        match self.shape[..] {
            [1, _] => (self.open)(TimeAxis::Last),
            _ => (self.open)(TimeAxis::First),
        }
    }

    pub fn read_vector(&self) -> Result<Vec<f64>> {
        let table = self.open_vector()?;
        table.read_column_f64(0..table.layout().row_count, 0)
    }
}

pub enum Value<'a> {
    Array(Array<'a>),
    Text(String),
    Cell(Vec<Value<'a>>),
    /// The elements of a struct array.
    Struct(Vec<Record<'a>>),
    /// A sparse or complex array or an object, which may be the recording.
    Unsupported {
        /// Such as `sparse array`.
        description: String,
        /// `None` for an object.
        shape: Option<Vec<u64>>,
    },
    /// An empty value, or one that cannot be a recording or its metadata.
    Empty,
}

impl Value<'_> {
    pub fn from_unsupported_array(kind: &str, shape: Vec<u64>) -> Self {
        Self::Unsupported {
            description: format!("{kind} array"),
            shape: Some(shape),
        }
    }

    pub fn from_object_class(class: &str) -> Self {
        if METADATA_CLASSES.contains(&class) {
            return Self::Empty;
        }
        Self::Unsupported {
            description: format!("{class} object"),
            shape: None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// The fields of one struct, or the variables of a file.
#[derive(Default)]
pub struct Record<'a> {
    pub fields: Vec<(Rc<str>, Value<'a>)>,
}

impl<'a> Record<'a> {
    pub fn get_value(&self, name: &str) -> Option<&Value<'a>> {
        let (_, value) = self.fields.iter().find(|field| &*field.0 == name)?;
        Some(value)
    }

    pub fn get_array(&self, name: &str) -> Option<&Array<'a>> {
        match self.get_value(name)? {
            Value::Array(array) => Some(array),
            _ => None,
        }
    }

    pub fn get_text(&self, name: &str) -> Option<&str> {
        self.get_value(name)?.as_text()
    }

    /// Returns the elements of a cell array, or none if the field is anything else.
    pub fn get_cells(&self, name: &str) -> &[Value<'a>] {
        match self.get_value(name) {
            Some(Value::Cell(cells)) => cells,
            _ => &[],
        }
    }

    /// Returns the elements of a struct array, or none if the field is anything else.
    pub fn get_records(&self, name: &str) -> &[Self] {
        match self.get_value(name) {
            Some(Value::Struct(records)) => records,
            _ => &[],
        }
    }

    /// Returns `None` unless the field is one finite number.
    pub fn read_scalar(&self, name: &str) -> Result<Option<f64>> {
        match self.get_array(name) {
            Some(array) if array.shape == [1, 1] => Ok(array
                .read_column(0)?
                .pop()
                .filter(|value| value.is_finite())),
            _ => Ok(None),
        }
    }
}

/// Limits the traversal of a file, so that a cyclic one terminates.
#[derive(Default)]
pub struct TraversalLimits {
    visited_count: usize,
}

impl TraversalLimits {
    /// Call this for every value.
    pub fn record_visit(&mut self, depth: usize) -> Result<()> {
        self.visited_count += 1;
        ensure!(
            depth <= MAX_NESTING_DEPTH,
            "its cells and structs are nested over {MAX_NESTING_DEPTH} deep"
        );
        ensure!(
            self.visited_count <= MAX_VALUES,
            "it has over 2,000,000 values\n  help: save the recording by itself"
        );
        Ok(())
    }
}
