//! Reads the parts of an NWB file that are not a signal, whichever container holds it.

use anyhow::Result;

use super::candidate::Candidate;
use super::hdf5::{Hdf5Reader, is_hdf5};
use super::hierarchy::Hierarchy;
use super::nwb;
use super::zarr::{ZarrReader, is_zarr};
use crate::event::Event;
use crate::spike_file::SpikeFile;

/// Returns whether `file` is one of NWB's containers.
pub fn has_hierarchy(file: &Candidate) -> bool {
    is_hdf5(file) || is_zarr(file)
}

fn open_hierarchy<'a>(file: &'a Candidate<'a>) -> Result<Box<dyn Hierarchy + 'a>> {
    if file.is_directory {
        Ok(Box::new(ZarrReader::open(file)?))
    } else {
        Ok(Box::new(Hdf5Reader::open(file)?))
    }
}

/// Returns `None` if the container has no units.
pub fn read_nwb_units(file: &Candidate) -> Result<Option<SpikeFile>> {
    nwb::read_units(file, &*open_hierarchy(file)?)
}

/// Returns `None` if `file` is not an NWB file.
pub fn read_trials(file: &Candidate, label_column: Option<&str>) -> Result<Option<Vec<Event>>> {
    if !has_hierarchy(file) {
        return Ok(None);
    }
    let hierarchy = open_hierarchy(file)?;
    nwb::is_nwb(&*hierarchy)
        .then(|| nwb::read_trials(&*hierarchy, label_column))
        .transpose()
}
