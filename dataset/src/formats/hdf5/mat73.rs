//! MATLAB version 7.3. Axes are stored in reverse order, a struct is a group, and a cell array is
//! a dataset of references.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use hdf5_reader::Datatype;
use hdf5_reader::group::Group;
use hdf5_reader::reference::read_object_references;

use super::file::{
    Hdf5Reader, Subformat, parse_encoding, parse_number_attribute, parse_string_attribute,
};
use super::object::Dataset;
use super::samples::open_table;
use crate::formats::matlab::{
    Array, MAX_TEXT_LENGTH, Record, TimeAxis, TraversalLimits, Value, open_recording,
};
use crate::stream::Stream;

/// The group that holds the targets of all references.
const REFERENCES_GROUP: &str = "#refs#";
const CLASS_ATTRIBUTE: &str = "MATLAB_class";

pub const SUBFORMAT: Subformat = Subformat {
    name: "mat-v73",
    detect: |reader| reader.candidate.head.starts_with(b"MATLAB"),
    read: read_stream,
};

#[derive(Clone)]
enum Object {
    Group(Rc<Group>),
    Dataset(Rc<Dataset>),
}

impl Object {
    fn name(&self) -> &str {
        match self {
            Self::Group(group) => group.name(),
            Self::Dataset(dataset) => dataset.name(),
        }
    }

    fn address(&self) -> u64 {
        match self {
            Self::Group(group) => group.address(),
            Self::Dataset(dataset) => dataset.address(),
        }
    }

    /// Returns the dataset if it is one field of every element of a struct array.
    fn as_field_references(&self) -> Option<&Dataset> {
        match self {
            Self::Dataset(dataset)
                if matches!(dataset.dtype(), Datatype::Reference { .. })
                    && dataset.attribute(CLASS_ATTRIBUTE).is_err() =>
            {
                Some(dataset)
            }
            _ => None,
        }
    }
}

fn list_members(reader: &Hdf5Reader, group: &Group) -> Result<Vec<Object>> {
    let (groups, datasets) = group.members()?;
    let groups = groups.into_iter().map(Rc::new).map(Object::Group);
    let datasets = datasets
        .into_iter()
        .map(|dataset| Object::Dataset(Rc::new(Dataset::new(&reader.tree.root, dataset))));
    Ok(groups.chain(datasets).collect())
}

fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let mut value_reader = ValueReader {
        reader,
        objects_by_address: HashMap::new(),
        limits: TraversalLimits::default(),
    };
    if let Ok(group) = reader.file.group(REFERENCES_GROUP) {
        for object in list_members(reader, &group)? {
            value_reader
                .objects_by_address
                .insert(object.address(), object);
        }
    }
    let mut variables = list_members(reader, &reader.file.root_group()?)?;
    variables.retain(|object| !object.name().starts_with('#'));
    open_recording(reader.candidate, &value_reader.read_record(&variables, 0)?)
}

/// The state of a traversal of the file's variables.
struct ValueReader<'a> {
    reader: &'a Hdf5Reader<'a>,
    objects_by_address: HashMap<u64, Object>,
    limits: TraversalLimits,
}

impl<'a> ValueReader<'a> {
    fn read_value(&mut self, object: &Object, depth: usize) -> Result<Value<'a>> {
        self.limits.record_visit(depth)?;
        match object {
            Object::Group(group) => self.read_group(group, depth),
            Object::Dataset(dataset) => self.read_dataset(dataset, depth),
        }
    }

    fn read_record(&mut self, members: &[Object], depth: usize) -> Result<Record<'a>> {
        let mut fields = Vec::new();
        for member in members {
            fields.push((member.name().into(), self.read_value(member, depth)?));
        }
        Ok(Record { fields })
    }

    fn read_group(&mut self, group: &Group, depth: usize) -> Result<Value<'a>> {
        if let Some(row_count) = parse_number_attribute(group.attribute("MATLAB_sparse")) {
            // `jc` has the offset of each column, and of the end.
            let column_count = group.dataset("jc")?.num_elements()?.saturating_sub(1);
            let shape = vec![row_count as u64, column_count];
            return Ok(Value::from_unsupported_array("sparse", shape));
        }
        let class = parse_string_attribute(group.attribute(CLASS_ATTRIBUTE));
        if class != "struct" {
            return Ok(Value::from_object_class(&class));
        }
        let members = list_members(self.reader, group)?;
        let columns: Option<Vec<&Dataset>> =
            members.iter().map(Object::as_field_references).collect();
        let Some(columns) = columns else {
            return Ok(Value::Struct(vec![self.read_record(&members, depth + 1)?]));
        };
        let mut records: Vec<Record> = Vec::new();
        for column in columns {
            let name: Rc<str> = column.name().into();
            let values = self.read_references(column, depth)?;
            records.resize_with(records.len().max(values.len()), Record::default);
            for (record, value) in records.iter_mut().zip(values) {
                record.fields.push((name.clone(), value));
            }
        }
        Ok(Value::Struct(records))
    }

    fn read_dataset(&mut self, dataset: &Rc<Dataset>, depth: usize) -> Result<Value<'a>> {
        if dataset.attribute("MATLAB_empty").is_ok() {
            return Ok(Value::Empty);
        }
        let class = parse_string_attribute(dataset.attribute(CLASS_ATTRIBUTE));
        if dataset.attribute("MATLAB_object_decode").is_ok() {
            return Ok(Value::from_object_class(&class));
        }
        if matches!(dataset.dtype(), Datatype::Reference { .. }) {
            return Ok(Value::Cell(self.read_references(dataset, depth)?));
        }
        let shape = dataset.shape().iter().rev().copied().collect();
        let Some(encoding) = parse_encoding(dataset.dtype()) else {
            return Ok(Value::from_unsupported_array("complex", shape));
        };
        let value = match (&*class, dataset.num_elements()?) {
            (_, 0) => Value::Empty,
            ("char", ..=MAX_TEXT_LENGTH) => {
                let values = encoding.decode_f64(&dataset.read_raw_bytes()?);
                let code_units: Vec<u16> = values.into_iter().map(|value| value as u16).collect();
                Value::Text(String::from_utf16_lossy(&code_units))
            }
            ("char", _) => Value::Empty,
            _ => {
                let reader = self.reader;
                let dataset = dataset.clone();
                // MATLAB's last axis is the dataset's first.
                let open =
                    move |time_axis| open_table(reader, &dataset, time_axis == TimeAxis::Last);
                Value::Array(Array {
                    shape,
                    has_integer_class: class.contains("int"),
                    open: Box::new(open),
                })
            }
        };
        Ok(value)
    }

    fn read_references(&mut self, dataset: &Dataset, depth: usize) -> Result<Vec<Value<'a>>> {
        let offset_size = self.reader.file.superblock().offset_size;
        let addresses = read_object_references(&dataset.read_raw_bytes()?, offset_size)?;
        let values = addresses.into_iter().map(|address| {
            match self.objects_by_address.get(&address).cloned() {
                Some(object) => self.read_value(&object, depth + 1),
                None => {
                    self.limits.record_visit(depth + 1)?;
                    Ok(Value::Unsupported {
                        description: "broken reference".to_owned(),
                        shape: None,
                    })
                }
            }
        });
        values.collect()
    }
}
