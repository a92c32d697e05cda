//! Presents the windows of all recordings as one table, with a column for each pair.
//!
//! k-means reads that table many times. If it is not simply a concatenation of local files, an agent
//! first copies it to a temporary file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_common::{count_pairs, iterate_pairs, pair_index};
use corral_kmeans::RowShape;
use corral_proto::RowRange;
use corral_system::files::PositionalIo;
use serde::{Deserialize, Serialize};

use crate::network::MatrixFile;

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// One recording's part of the table.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordingRows {
    pub matrices: MatrixFile,
    /// The table's index of each of the recording's channels, unless they are the table's channels.
    pub channel_indices: Option<Vec<usize>>,
}

/// The layout of the table.
#[derive(Clone, Serialize, Deserialize)]
pub struct WindowRows {
    pub channel_count: usize,
    /// Whether a pair's value is negated if its channels are exchanged.
    pub is_antisymmetric: bool,
    /// Each recording's matrices are the job's input with the same index.
    pub recordings: Vec<RecordingRows>,
}

impl WindowRows {
    pub fn compute_shape(&self) -> RowShape {
        let counts = self
            .recordings
            .iter()
            .map(|rows| rows.matrices.window_count);
        RowShape {
            point_count: counts.sum::<u64>() as usize,
            dimension_count: count_pairs(self.channel_count),
        }
    }

    /// Yields the bytes of each recording's matrices.
    pub fn iterate_input_ranges(&self) -> impl Iterator<Item = RowRange> {
        (0..).zip(&self.recordings).map(|(input_index, rows)| {
            let windows = 0..rows.matrices.window_count;
            RowRange::new(input_index, rows.matrices.locate_windows(windows))
        })
    }

    /// Writes the table to `file`. A pair that a recording lacks is NaN.
    fn write_table(&self, context: &mut TaskContext, file: &File) -> Result<()> {
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
        for (rows, range) in self.recordings.iter().zip(self.iterate_input_ranges()) {
            let mut table_row = vec![f32::NAN; count_pairs(self.channel_count)];
            let row_bytes = rows.matrices.pair_count * size_of::<f32>() as u64;
            context.for_each_batch(&range, 1, row_bytes, |_, values: &[f32]| {
                let Some(indices) = &rows.channel_indices else {
                    return Ok(writer.write_all(cast_slice(values))?);
                };
                for (pair, &value) in iterate_pairs(indices.len()).zip(values) {
                    let [i, j] = pair.map(|channel| indices[channel]);
                    let is_negated = self.is_antisymmetric && i > j;
                    table_row[pair_index(self.channel_count, [i.min(j), i.max(j)])] =
                        if is_negated { -value } else { value };
                }
                Ok(writer.write_all(cast_slice(&table_row))?)
            })?;
        }
        Ok(writer.flush()?)
    }
}

/// Reads rows of the table on one agent.
pub enum WindowReader {
    /// Reads the inputs. It has each recording's rows in the table, and its matrices.
    Inputs(Vec<(Range<usize>, MatrixFile)>),
    /// Reads a copy of the table, whose rows have this many bytes.
    Copy(File, usize),
}

impl WindowReader {
    /// Copies the table to `scratch_directory` if that is necessary.
    pub fn open(
        rows: &WindowRows,
        context: &mut TaskContext,
        scratch_directory: &Path,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        let mut start = 0;
        for (input_index, recording) in (0..).zip(&rows.recordings) {
            if recording.channel_indices.is_some() || !context.is_local_input(input_index) {
                return Self::copy_table(rows, context, scratch_directory).with_context(|| {
                    format!(
                        "cannot copy the matrices to {}",
                        scratch_directory.display()
                    )
                });
            }
            let end = start + recording.matrices.window_count as usize;
            parts.push((start..end, recording.matrices));
            start = end;
        }
        Ok(Self::Inputs(parts))
    }

    fn copy_table(rows: &WindowRows, context: &mut TaskContext, directory: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        rows.write_table(context, &file)?;
        Ok(Self::Copy(
            file,
            count_pairs(rows.channel_count) * size_of::<f32>(),
        ))
    }

    /// Fills `values` with `rows` of the table.
    pub fn read_rows(
        &self,
        context: &mut TaskContext,
        mut rows: Range<usize>,
        values: &mut [f32],
    ) -> Result<()> {
        let mut bytes: &mut [u8] = cast_slice_mut(values);
        let parts = match self {
            Self::Inputs(parts) => parts,
            Self::Copy(file, row_bytes) => {
                context.check_cancelled()?;
                return Ok(file.read_exact_at(bytes, (rows.start * row_bytes) as u64)?);
            }
        };
        while !rows.is_empty() {
            let index = parts.partition_point(|(part_rows, _)| part_rows.end <= rows.start);
            let (part_rows, matrices) = &parts[index];
            let end = rows.end.min(part_rows.end);
            let windows = (rows.start - part_rows.start) as u64..(end - part_rows.start) as u64;
            let range = matrices.locate_windows(windows);
            let (part_bytes, remainder) = bytes.split_at_mut((range.end - range.start) as usize);
            context.read_rows(index as u32, range, part_bytes)?;
            bytes = remainder;
            rows.start = end;
        }
        Ok(())
    }
}
