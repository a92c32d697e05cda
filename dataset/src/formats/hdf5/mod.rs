//! HDF5, and the formats that are based on it.

mod brw;
mod chunked;
mod chunks;
mod coverage;
mod file;
mod filters;
mod generic;
mod linked_files;
mod links;
mod mat73;
mod maxwell;
mod mcs;
mod nwb;
mod object;
mod raw_header;
mod sample_type;
mod samples;
mod tree;

use anyhow::Result;

pub use self::file::Hdf5Reader;
use self::file::Subformat;
pub use self::linked_files::list_linked_files;
use super::candidate::{Candidate, Format};
use super::stream_selection::AmbiguousStreamError;
use crate::stream::Stream;

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// A user block may precede the signature.
const SIGNATURE_OFFSETS: [usize; 6] = [0, 512, 1024, 2048, 4096, 8192];
/// In order of precedence.
const SUBFORMATS: &[Subformat] = &[
    mat73::SUBFORMAT,
    mcs::SUBFORMAT,
    brw::SUBFORMAT,
    nwb::SUBFORMAT,
    maxwell::SUBFORMAT,
];

pub const FORMAT: Format = Format {
    name: "hdf5",
    detect: is_hdf5,
    read: read_stream,
};

pub fn is_hdf5(file: &Candidate) -> bool {
    SIGNATURE_OFFSETS.iter().any(|&offset| {
        file.head
            .get(offset..)
            .is_some_and(|rest| rest.starts_with(SIGNATURE))
    })
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let reader = Hdf5Reader::open(file)?;
    let mut stream = read_subformat_or_dataset(&reader)?;
    stream.requires_full_decode = reader.requires_full_decode.get();
    Ok(stream)
}

fn read_subformat_or_dataset(reader: &Hdf5Reader) -> Result<Stream> {
    let file = reader.candidate;
    if let Some(subformat) = SUBFORMATS
        .iter()
        .find(|subformat| (subformat.detect)(reader))
    {
        file.set_subformat_name(Some(subformat.name));
        // `--stream` can name any dataset by its path, even if the subformat does not list it.
        let names_dataset = file
            .options
            .stream
            .as_ref()
            .is_some_and(|path| reader.has_dataset(path));
        match (subformat.read)(reader) {
            Err(error) if error.is::<AmbiguousStreamError>() && names_dataset => {
                file.set_subformat_name(None)
            }
            result => return result,
        }
    }
    generic::read_stream(reader)
}
