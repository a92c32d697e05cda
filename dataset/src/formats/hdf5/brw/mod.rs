//! 3Brain's `.brw`. The samples are usually a 1-D dataset of consecutive frames.

mod common;
mod settings;
mod sparse;
mod version_3;
mod version_4;

use super::file::Subformat;

pub const SUBFORMAT: Subformat = Subformat {
    name: "3brain-brw",
    detect: |reader| version_3::is_version_3(reader) || !version_4::list_wells(reader).is_empty(),
    read: |reader| {
        if version_3::is_version_3(reader) {
            version_3::read_stream(reader)
        } else {
            version_4::read_stream(reader)
        }
    },
};
