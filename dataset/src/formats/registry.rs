//! The list of formats, and format detection.

use std::path::Path;

use anyhow::{Context, Result};
use corral_common::{UsageError, bail_usage};

use super::candidate::{Candidate, Format, OpenedStream, ProbeResult};
use super::stream_selection::AmbiguousStreamError;
use super::{
    blackrock, borrowed, brainvision, cbin, directory, edf, hdf5, intan, mat5, matlab, mcs_raw,
    nifti, npy, nwb_file, open_ephys, raw, segy, spikeglx, spikes, suite2p, text, tiff,
    unsupported, zarr,
};
use crate::event::Event;
use crate::file_opener::FileOpener;
use crate::file_system::FileSystem;
use crate::read_options::ReadOptions;
use crate::spike_file::SpikeFile;

/// In order of precedence. A file that none of them detects is read as [`raw::FORMAT`].
const FORMATS: &[Format] = &[
    borrowed::FORMAT,
    zarr::FORMAT,
    open_ephys::FORMAT,
    intan::FORMAT,
    spikes::FORMAT,
    suite2p::FORMAT,
    directory::FORMAT,
    segy::FORMAT,
    mcs_raw::FORMAT,
    npy::FORMAT,
    hdf5::FORMAT,
    mat5::FORMAT,
    matlab::SAMPLE_FILE_FORMAT,
    blackrock::FORMAT,
    edf::FORMAT,
    brainvision::FORMAT,
    cbin::FORMAT,
    spikeglx::FORMAT,
    nifti::FORMAT,
    tiff::FORMAT,
    unsupported::FORMAT,
    text::FORMAT,
];

fn detect_format(file: &Candidate) -> &'static Format {
    // `--header-bytes` declares a file to be raw binary, whatever its contents are.
    let is_regular_file = !file.is_directory && file.options.borrowed_input.is_none();
    if is_regular_file && file.options.header_bytes.is_some() {
        return &raw::FORMAT;
    }
    FORMATS
        .iter()
        .find(|format| (format.detect)(file))
        .unwrap_or(&raw::FORMAT)
}

/// Detects the format of `path`, and opens the stream that `options` select.
pub fn open_stream(
    opener: &FileOpener,
    path: &Path,
    options: &ReadOptions,
) -> Result<OpenedStream> {
    let file = Candidate::open(opener, path, options, open_stream)?;
    let format = detect_format(&file);
    let result = (format.read)(&file);
    let probe = file.into_probe_result();
    let format_name = probe.subformat_name.unwrap_or(format.name);

    let mut stream = result.map_err(|error| {
        let names_file = error.is::<UsageError>()
            || error.is::<AmbiguousStreamError>()
            || format_name == raw::FORMAT.name;
        if names_file {
            error
        } else {
            error.context(format!("cannot read {} ({format_name})", path.display()))
        }
    })?;
    check_stream_applies(path, options, &probe)?;
    // A directory passes the flags on to its files.
    if ![text::FORMAT.name, directory::FORMAT.name].contains(&format.name) {
        reject_table_flags(path, options, format_name)?;
    }
    stream
        .findings
        .extend(opener.take_virtual_inputs().findings);
    Ok(OpenedStream {
        format_name,
        stream,
        available_streams: probe.available_streams,
        stream_name: probe.stream_name,
    })
}

/// Reads the spike times in `path`.
pub fn open_spike_trains(
    opener: &FileOpener,
    path: &Path,
    options: &ReadOptions,
) -> Result<(SpikeFile, ProbeResult)> {
    let file = Candidate::open(opener, path, options, open_stream)?;
    // A format that cannot be read gets the same advice as it does for a signal.
    if detect_format(&file).name == unsupported::FORMAT.name {
        open_stream(opener, path, options)?;
    }
    let Some(spike_file) = spikes::read_spike_file(&file)? else {
        bail_usage!(
            "{} holds no spike times\n  help: to find spikes in a signal, add --spike-threshold 5",
            path.display()
        );
    };
    let probe = file.into_probe_result();
    check_stream_applies(path, options, &probe)?;
    Ok((spike_file, probe))
}

fn reject_table_flags(path: &Path, options: &ReadOptions, format_name: &str) -> Result<()> {
    let borrowed_input = options.borrowed_input.as_ref();
    let has_time_column = borrowed_input.is_some_and(borrowed::has_time_column);
    for (flag, is_given) in [
        ("--header-lines", options.header_lines.is_some()),
        (
            "--time-unit",
            options.time_unit.is_some() && !has_time_column,
        ),
    ] {
        if is_given {
            bail_usage!(
                "{flag} is for text tables, but {} is {format_name}\n  help: leave it out",
                path.display()
            );
        }
    }
    Ok(())
}

fn check_stream_applies(path: &Path, options: &ReadOptions, probe: &ProbeResult) -> Result<()> {
    if let Some(requested_name) = &options.stream
        && probe.stream_name.is_none()
    {
        bail_usage!(
            "{} holds only one stream\n  help: leave out --stream {requested_name}",
            path.display()
        );
    }
    Ok(())
}

/// Reads the trials of an NWB file, in the order of their table and on the clock of its series.
/// Their labels are the values in `label_column`, if it is set. Returns `None` if `path` is not an
/// NWB file.
pub fn read_nwb_trials(
    path: &Path,
    label_column: Option<&str>,
    file_system: &dyn FileSystem,
) -> Result<Option<Vec<Event>>> {
    let opener = FileOpener::new(file_system);
    let options = ReadOptions::default();
    let file = Candidate::open(&opener, path, &options, open_stream)?;
    nwb_file::read_trials(&file, label_column)
        .with_context(|| format!("cannot read trials from {}", path.display()))
}
