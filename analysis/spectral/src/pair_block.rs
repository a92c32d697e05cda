//! Divides the pairs of a tile into blocks of one panel by another.

use corral_common::TileShape;

use crate::lanes::{Lanes, PANEL_CHANNELS, count_panels};

/// One value for each pair of a block, indexed by the row's lane and then by the column's.
pub(crate) type BlockValues = [Lanes; PANEL_CHANNELS];

/// The pairs between two panels. Some of them may not be in the tile.
#[derive(Clone, Copy)]
pub(crate) struct PairBlock {
    pub row_panel: usize,
    pub column_panel: usize,
}

impl PairBlock {
    /// Yields the blocks that cover `shape`.
    pub fn iterate_all(shape: TileShape) -> impl Iterator<Item = Self> {
        let panel_count = count_panels(shape.channel_count());
        let row_block_panels = shape.row_block_len().map(count_panels);
        (0..row_block_panels.unwrap_or(panel_count)).flat_map(move |row_panel| {
            let column_panels = row_block_panels.unwrap_or(row_panel)..panel_count;
            column_panels.map(move |column_panel| Self {
                row_panel,
                column_panel,
            })
        })
    }

    /// Calls `visit` with the index and the value of each pair of this block that is in `shape`.
    pub fn visit_pairs(
        self,
        shape: TileShape,
        values: &BlockValues,
        mut visit: impl FnMut(usize, f64),
    ) {
        let first_column = self.column_panel * PANEL_CHANNELS;
        let rows = self.row_panel * PANEL_CHANNELS..shape.channel_count();
        for (row, row_values) in rows.zip(values) {
            let (columns, first_pair) = shape.get_row(row);
            let start = columns.start.max(first_column);
            for column in start..columns.end.min(first_column + PANEL_CHANNELS) {
                let pair = first_pair + column - columns.start;
                visit(pair, row_values.0[column - first_column]);
            }
        }
    }
}
