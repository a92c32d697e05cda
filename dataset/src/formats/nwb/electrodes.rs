//! The channels of an `ElectricalSeries`: rows of the file's electrode table.

use anyhow::{Result, ensure};

use crate::channel::Channel;
use crate::formats::electrode_table::ElectrodeTable;
use crate::formats::hierarchy::Hierarchy;

const TABLE_PATH: &str = "/general/extracellular_ephys/electrodes";
/// In order of precedence: within the probe, and within the brain.
const POSITION_COLUMNS: [[&str; 2]; 2] = [["rel_x", "rel_y"], ["x", "y"]];
pub const WELL_COLUMNS: [&str; 3] = ["well", "well_name", "well_id"];

fn open_table(hierarchy: &dyn Hierarchy) -> ElectrodeTable<'_> {
    ElectrodeTable {
        hierarchy,
        path: TABLE_PATH,
    }
}

/// Returns each column's row in the electrode table, or `None` if `series` has no electrodes.
pub fn read_electrode_rows(hierarchy: &dyn Hierarchy, series: &str) -> Result<Option<Vec<usize>>> {
    let rows = hierarchy.read_optional_numbers(&format!("{series}/electrodes"))?;
    // A negative row becomes one that is out of range.
    Ok(rows.map(|rows| rows.into_iter().map(|row| row as i64 as usize).collect()))
}

/// Returns the well of each row of the electrode table, or nothing if the table names no wells.
pub fn read_wells(hierarchy: &dyn Hierarchy) -> Result<Vec<String>> {
    let table = open_table(hierarchy);
    let wells = table.read_labels(&WELL_COLUMNS)?;
    if !wells.is_empty() {
        return Ok(wells);
    }
    let groups = table.read_labels(&["group_name"]).unwrap_or_default();
    let are_wells = groups
        .iter()
        .all(|name| name.to_lowercase().starts_with("well"));
    Ok(if are_wells { groups } else { Vec::new() })
}

/// The attributes of a series's `data`. A value is `sample * gain + offset`, in `unit`.
pub struct Conversion {
    pub gain: f64,
    pub offset: f64,
    pub unit: String,
}

/// Returns the channels of `series`, whose columns are these `rows` of the electrode table.
pub fn read_channels(
    hierarchy: &dyn Hierarchy,
    series: &str,
    rows: &[usize],
    conversion: &Conversion,
) -> Result<Vec<Channel>> {
    let table = open_table(hierarchy);
    let labels = table.read_labels(&["channel_name", "label", "id"])?;
    let mut electrodes: Vec<_> = labels.iter().map(|label| Channel::new(0, label)).collect();
    table.classify_channels(&mut electrodes)?;
    for (electrode, position) in electrodes.iter_mut().zip(read_positions(&table)?) {
        electrode.position = position;
    }

    let channel_gains = hierarchy
        .read_optional_numbers(&format!("{series}/channel_conversion"))?
        .unwrap_or_else(|| vec![1.0; rows.len()]);
    ensure!(
        channel_gains.len() == rows.len(),
        "{series}/channel_conversion has {} values for {} electrodes",
        channel_gains.len(),
        rows.len()
    );
    // Before NWB 2.5 added the attribute, converters wrote the offset to the table.
    let offsets = if conversion.offset == 0.0 {
        table.read_numbers("offset")?.unwrap_or_default()
    } else {
        Vec::new()
    };

    let mut channels = Vec::with_capacity(rows.len());
    for (column, (&row, channel_gain)) in rows.iter().zip(channel_gains).enumerate() {
        ensure!(
            row < electrodes.len() || electrodes.is_empty(),
            "{series}/electrodes names row {row}, but the electrode table has {} rows",
            electrodes.len()
        );
        let electrode = electrodes.get(row).cloned();
        let channel = Channel {
            column,
            index: column,
            ..electrode.unwrap_or_else(|| Channel::new(0, row.to_string()))
        };
        let offset = offsets
            .get(row)
            .copied()
            .filter(|offset| offset.is_finite())
            .unwrap_or(conversion.offset);
        channels.push(channel.with_calibration(
            conversion.gain * channel_gain,
            offset,
            &conversion.unit,
        ));
    }
    Ok(channels)
}

/// Reads the first pair of position columns that is not all NaN.
fn read_positions(table: &ElectrodeTable) -> Result<Vec<Option<[f64; 2]>>> {
    for [x_column, y_column] in POSITION_COLUMNS {
        let x = table.read_numbers(x_column)?.unwrap_or_default();
        let y = table.read_numbers(y_column)?.unwrap_or_default();
        let positions: Vec<_> = std::iter::zip(x, y)
            .map(|(x, y)| (x + y).is_finite().then_some([x, y]))
            .collect();
        if positions.iter().any(Option::is_some) {
            return Ok(positions);
        }
    }
    Ok(Vec::new())
}
