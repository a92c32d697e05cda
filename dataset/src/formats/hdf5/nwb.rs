//! Presents an HDF5 file to the reader of NWB.

use anyhow::Result;

use super::file::{Hdf5Reader, Subformat, parse_number_attribute, parse_string_attribute};
use super::object::Object;
use super::samples::{get_image_grid, open_samples};
use crate::formats::hierarchy::Hierarchy;
use crate::formats::nwb;
use crate::stream::Stream;

pub const SUBFORMAT: Subformat = Subformat {
    name: "nwb",
    detect: |reader| nwb::is_nwb(reader),
    read: |reader| nwb::read_stream(reader.candidate, reader),
};

impl Hierarchy for Hdf5Reader<'_> {
    fn list_groups(&self) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        self.tree.visit_members(|member| {
            let is_group = matches!(member.object, Ok(Object::Group(_)));
            if member.is_broken_link() || (is_group && !member.is_alias()) {
                paths.push(member.path);
            }
        })?;
        Ok(paths)
    }

    fn contains(&self, path: &str) -> bool {
        self.has_member(path)
    }

    fn read_string_attribute(&self, path: &str, name: &str) -> Result<String> {
        let attribute = self.open_object(path)?.read_attribute(name);
        Ok(parse_string_attribute(attribute))
    }

    fn read_number_attribute(&self, path: &str, name: &str) -> Result<Option<f64>> {
        let attribute = self.open_object(path)?.read_attribute(name);
        Ok(parse_number_attribute(attribute))
    }

    fn read_shape(&self, path: &str) -> Result<Vec<u64>> {
        Ok(self.open_dataset(path)?.shape().to_vec())
    }

    fn read_numbers(&self, path: &str) -> Result<Vec<f64>> {
        Hdf5Reader::read_numbers(self, path)
    }

    fn read_strings(&self, path: &str) -> Result<Vec<String>> {
        Hdf5Reader::read_strings(self, path)
    }

    fn open_samples(&self, path: &str) -> Result<Stream> {
        let dataset = self.open_dataset(path)?;
        Ok(Stream {
            image: get_image_grid(&dataset),
            ..open_samples(self, &dataset, true)?
        })
    }
}
