//! Spike times: a text table, the units of an NWB file, a Kilosort or phy directory, Axion's
//! `.spk`, or an object of the calling program.

mod axion_list;
mod axion_spk;
mod borrowed;
mod columns;
mod detected;
mod footer;
mod grouping;
mod long_table;
mod phy;
mod plate_cache;
mod skipped_rows;
mod table;
mod time_parser;
mod wide_table;

use anyhow::Result;
use corral_common::{UsageError, bail_usage};

use self::axion_spk::{is_axion_spike_file, read_axion_spike_file};
pub use self::borrowed::is_spike_table;
use self::borrowed::read_borrowed_spikes;
pub use self::detected::{SPIKE_COLUMNS, SPIKE_SEGMENTS_FILE, SPIKES_FILE};
use self::detected::{is_detected_spike_table, read_detected_spikes};
use self::plate_cache::read_selected_stream;
use self::table::{find_columns, parse_spike_table};
use super::candidate::{Candidate, Format};
use super::nwb_file::{has_hierarchy, read_nwb_units};
use super::spike_data_error::SpikeDataError;
use super::stream_selection::AmbiguousStreamError;
use super::text::is_text;
use crate::spike_file::SpikeFile;
use crate::table::{decode_text, parse_rows};
use crate::time::TimeUnit;

/// The number of leading rows in which detection looks for a header.
const HEADER_SEARCH_ROWS: usize = 20;

/// Rejects spike times where a signal is expected. Selecting channels declares a table a signal.
pub const FORMAT: Format = Format {
    name: "spike times",
    detect: |file| {
        (file.is_directory && phy::find_directory(file.path).is_some())
            || is_axion_spike_file(file)
            || (!file.options.selects_channels() && has_spike_header(file))
    },
    read: |_| Err(SpikeDataError.into()),
};

fn has_spike_header(file: &Candidate) -> bool {
    is_text(file)
        && parse_rows(&decode_text(&file.head))
            .take(HEADER_SEARCH_ROWS)
            .any(|(_, cells)| find_columns(&cells).is_some())
}

/// Returns `None` if `file` is in no format of spike times.
pub fn read_spike_file(file: &Candidate) -> Result<Option<SpikeFile>> {
    read_any_format(file).map_err(|error| {
        if error.is::<UsageError>() || error.is::<AmbiguousStreamError>() {
            return error;
        }
        error.context(format!(
            "cannot read spike times from {}",
            file.path.display()
        ))
    })
}

fn read_any_format(file: &Candidate) -> Result<Option<SpikeFile>> {
    let options = file.options;
    let is_table = !file.is_directory && is_text(file);
    let mut accepted_unit = None;
    let spikes = if let Some(input) = &options.borrowed_input {
        let Some(spikes) = read_borrowed_spikes(file, input)? else {
            return Ok(None);
        };
        spikes
    } else if let Some(directory) = phy::find_directory(file.path) {
        phy::read_directory(file, directory)?
    } else if has_hierarchy(file) {
        let Some(spikes) = read_nwb_units(file)? else {
            return Ok(None);
        };
        spikes
    } else if is_axion_spike_file(file) {
        read_selected_stream(file, || read_axion_spike_file(file))?
    } else if is_table && is_detected_spike_table(file) {
        // That table has each time both in samples and in seconds.
        accepted_unit = Some(TimeUnit::SECONDS);
        read_detected_spikes(file)?
    } else if is_table {
        read_selected_stream(file, || {
            parse_spike_table(&file.read_text(file.path)?, options)
        })?
    } else {
        return Ok(None);
    };

    let has_other_unit = ![None, accepted_unit, spikes.time_unit].contains(&options.time_unit);
    let inapplicable_flags = [
        ("--dtype", options.dtype.is_some()),
        ("--channels", options.channel_count.is_some()),
        ("--header-bytes", options.header_bytes.is_some()),
        (
            "--header-lines",
            options.header_lines.is_some() && !is_table,
        ),
        ("--time-axis", options.time_axis.is_some()),
        ("--time-unit", has_other_unit),
        ("--mask", options.mask.is_some()),
        ("--atlas", options.atlas.is_some()),
        ("--neuropil", options.neuropil_factor.is_some()),
        ("--keep-invalid", options.keep_invalid && is_table),
    ];
    if let Some((flag, _)) = inapplicable_flags.iter().find(|(_, is_given)| *is_given) {
        bail_usage!(
            "{flag} does not apply to the spike times in {}\n  help: leave it out",
            file.path.display()
        );
    }
    Ok(Some(spikes))
}
