//! Intan's `.rhd` and `.rhs`: a header, followed by blocks of timestamps and samples.
//!
//! In the two split layouts, `info.rhd` or `info.rhs` has only the header. The samples are in
//! sibling files: one per signal type, or one per channel.

mod blocks;
mod extended_table;
mod header;
mod signal_type;
mod split_files;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use self::header::{Header, RHD_SIGNATURE, RHS_SIGNATURE};
use super::candidate::{Candidate, Format};

const HEADER_FILES: [&str; 2] = ["info.rhd", "info.rhs"];

pub const FORMAT: Format = Format {
    name: "intan-rhd",
    detect: |file| find_header_path(file).is_some(),
    read: |file| {
        let header_path = find_header_path(file).context("it has no info.rhd or info.rhs")?;
        let source = file.open_file(&header_path)?;
        if source.read_to_vec(0, 4)? == RHS_SIGNATURE {
            file.set_subformat_name(Some("intan-rhs"));
        }
        let header = Header::read(source.clone()).context("its header is corrupt or truncated")?;
        ensure!(
            !header.amplifiers.is_empty(),
            "it has no amplifier channels"
        );
        if source.size() == header.size_bytes {
            split_files::open_stream(file, &header_path, &header)
        } else {
            blocks::open_stream(file, source, &header)
        }
    },
};

fn find_header_path(file: &Candidate) -> Option<PathBuf> {
    if file.head.starts_with(&RHD_SIGNATURE) || file.head.starts_with(&RHS_SIGNATURE) {
        return Some(file.path.to_owned());
    }
    let is_amplifier_file =
        !file.is_directory && file.path.ends_with("amplifier.dat") && !file.is_declared_raw();
    let paths = HEADER_FILES.map(|name| {
        if is_amplifier_file {
            file.path.with_file_name(name)
        } else {
            file.path.join(name)
        }
    });
    paths.into_iter().find(|path| path.is_file())
}
