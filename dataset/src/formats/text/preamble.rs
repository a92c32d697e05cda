//! The lines that LabChart and Inscopix write above their tables.

use crate::table::{Dialect, is_missing};

/// The first cell of LabChart's header, which stands above the times.
pub const LABCHART_TITLE_NAME: &str = "ChannelTitle=";
/// The first cell of LabChart's row of units.
pub const LABCHART_UNITS_NAME: &str = "UnitName=";
/// What LabChart writes for a channel that does not have a setting.
const LABCHART_NO_VALUE: &str = "*";
/// The first cell of the row below Inscopix's header. That row has each cell's status.
const INSCOPIX_STATUS_NAME: &[u8] = b"Time(s)/Cell Status";
/// The heading that this name implies for the first column.
pub const INSCOPIX_TIME_HEADING: &str = "Time (s)";

/// Returns whether `line` assigns numbers to a name, as LabChart's `TopValue=` and `Range=` do.
pub fn assigns_numbers(line: &[u8], dialect: Dialect) -> bool {
    let mut cells = dialect.split_cells(line);
    cells.next().is_some_and(|name| name.ends_with(b"="))
        && matches!(
            cells.find(|&cell| cell != LABCHART_NO_VALUE.as_bytes()),
            None | Some([b'0'..=b'9' | b'-', ..])
        )
}

/// Returns whether `cell` of a row of units states no unit.
pub fn is_unit_placeholder(cell: &str) -> bool {
    is_missing(cell) || [LABCHART_UNITS_NAME, LABCHART_NO_VALUE].contains(&cell)
}

/// If `line` is Inscopix's row of statuses, returns whether each column is a rejected cell.
pub fn parse_cell_statuses(line: &[u8], dialect: Dialect) -> Option<Vec<bool>> {
    let cells = dialect.split_cells(line);
    (dialect.find_cell(line, 0)? == INSCOPIX_STATUS_NAME)
        .then(|| cells.map(|cell| cell == b"rejected").collect())
}
