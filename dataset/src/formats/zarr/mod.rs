//! Zarr stores, versions 2 and 3: NWB, SpikeInterface's recordings, and any other array.

mod array;
mod compressors;
mod coverage;
mod delta;
mod file_names;
mod metadata;
mod plain;
mod reader;
mod samples;
mod spikeinterface;
mod store;

use anyhow::{Result, ensure};

pub use self::file_names::is_zarr_directory;
pub use self::reader::ZarrReader;
use super::candidate::{Candidate, Format};
use super::nwb;
use super::stream_selection::AmbiguousStreamError;
use crate::stream::Stream;

pub const FORMAT: Format = Format {
    name: "zarr",
    detect: is_zarr,
    read: read_stream,
};

pub fn is_zarr(file: &Candidate) -> bool {
    file.is_directory
        && file
            .list_names()
            .is_ok_and(|names| is_zarr_directory(&names))
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    ensure!(
        !file.options.is_growing,
        "a Zarr store cannot be followed\n  help: analyse it once it is complete"
    );
    let reader = ZarrReader::open(file)?;
    // `--stream` can name any array by its path, whichever program wrote the store.
    let stream_name = file.options.stream.as_deref();
    let names_array = stream_name.is_some_and(|path| reader.open_array(path).is_ok());
    if nwb::is_nwb(&reader) {
        file.set_subformat_name(Some("nwb zarr"));
        match nwb::read_stream(file, &reader) {
            Err(error) if error.is::<AmbiguousStreamError>() && names_array => {
                file.set_subformat_name(None)
            }
            result => return result,
        }
    } else if !names_array && spikeinterface::is_spikeinterface(&reader)? {
        file.set_subformat_name(Some("spikeinterface zarr"));
        return spikeinterface::read_stream(file, &reader);
    }
    plain::read_stream(file, &reader)
}
