//! Selected columns of a table as a [`Dataset`]: little-endian, and with positive gains.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::array::{SampleOrder, StoredArray};
use super::read_at::ReadAt;
use super::table::{ColumnRun, FrameBuffer, Table, TableLayout};
use crate::channel::Channel;
use crate::dataset::{Dataset, Shape};
use crate::dtype::{Dtype, Encoding};

/// Limits the efficient read size of any table, because larger reads only waste memory.
const MAX_EFFICIENT_READ_BYTES: usize = 8 << 20;

/// A dataset whose columns are selected columns of a table.
pub struct ColumnSelection {
    table: Arc<dyn Table>,
    runs: Vec<ColumnRun>,
    shape: Shape,
    /// XORed with each frame to invert the channels that have a negative gain. Empty if none has.
    inversion_mask: Vec<u8>,
}

impl ColumnSelection {
    /// Selects `columns`, in the order given.
    pub fn from_columns(table: Arc<dyn Table>, columns: impl Iterator<Item = usize>) -> Self {
        let mut runs = Vec::<ColumnRun>::new();
        let mut column_count = 0;
        for source_column in columns {
            match runs.last_mut() {
                Some(run) if run.source_columns().end == source_column => run.column_count += 1,
                _ => runs.push(ColumnRun {
                    source_column,
                    target_column: column_count,
                    column_count: 1,
                }),
            }
            column_count += 1;
        }
        let layout = table.layout();
        let shape = Shape {
            row_count: layout.row_count,
            column_count,
            dtype: layout.encoding.dtype,
        };
        Self {
            table,
            runs,
            shape,
            inversion_mask: Vec::new(),
        }
    }

    /// Selects every column.
    pub fn from_table(table: Arc<dyn Table>) -> Self {
        let column_count = table.layout().column_count;
        Self::from_columns(table, 0..column_count)
    }

    /// Selects the columns of `channels`. The samples of a channel with a negative gain are
    /// inverted losslessly, and its gain and offset are updated so that its values stay the same.
    pub fn from_channels(table: Arc<dyn Table>, channels: &mut [Channel]) -> Self {
        let mut selection =
            Self::from_columns(table, channels.iter().map(|channel| channel.column));
        let shape = selection.shape;
        let sample_bytes = shape.dtype.size_bytes();
        // The sum of a sample and its inverted value.
        let inversion_sum = match shape.dtype.saturation_limits() {
            Some([min, _]) if min < 0.0 => -1.0,
            Some([_, max]) => max,
            None => 0.0,
        };
        for (index, channel) in channels.iter_mut().enumerate() {
            if channel.gain < 0.0 {
                selection.inversion_mask.resize(shape.row_bytes(), 0);
                let mask = &mut selection.inversion_mask[index * sample_bytes..][..sample_bytes];
                match shape.dtype {
                    // The sign bit.
                    Dtype::Float32 | Dtype::Float64 => mask[sample_bytes - 1] = 0x80,
                    // The bitwise complement, which unlike negation cannot overflow.
                    _ => mask.fill(0xff),
                }
                channel.offset += channel.gain * inversion_sum;
                channel.gain = -channel.gain;
            }
        }
        selection
    }
}

impl Dataset for ColumnSelection {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let frames = FrameBuffer {
            bytes: output,
            row_bytes: self.shape.row_bytes(),
        };
        self.table.read_rows(rows, &self.runs, frames)?;
        self.table
            .layout()
            .encoding
            .convert_to_little_endian(output);
        if !self.inversion_mask.is_empty() {
            for frame in output.chunks_exact_mut(self.inversion_mask.len()) {
                for (byte, mask) in frame.iter_mut().zip(&self.inversion_mask) {
                    *byte ^= mask;
                }
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        let max_row_count = (MAX_EFFICIENT_READ_BYTES / self.shape.row_bytes()) as u64;
        self.table.efficient_row_count().min(max_row_count).max(1)
    }

    fn chunk_rows(&self) -> u64 {
        self.table.chunk_rows()
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        let first_run = self
            .runs
            .partition_point(|run| run.target_columns().end <= columns.start);
        let source_columns = self.runs[first_run..]
            .iter()
            .flat_map(|run| {
                run.source_columns()
                    .skip(columns.start.saturating_sub(run.target_column))
            })
            .take(columns.len());
        let mut selection = Self::from_columns(self.table.clone(), source_columns);
        let sample_bytes = self.shape.dtype.size_bytes();
        if let Some(mask) = self
            .inversion_mask
            .get(columns.start * sample_bytes..columns.end * sample_bytes)
        {
            selection.inversion_mask = mask.to_vec();
        }
        Some(Arc::new(selection))
    }
}

/// Exposes `source` as a dataset with one `uint8` column.
pub fn create_byte_dataset(source: Arc<dyn ReadAt>) -> Arc<dyn Dataset> {
    create_table_dataset(source, 1, Dtype::Uint8)
}

/// Exposes `bytes` as a dataset with one `uint8` column.
pub fn create_memory_dataset(bytes: Vec<u8>) -> Arc<dyn Dataset> {
    create_byte_dataset(Arc::new(bytes))
}

/// Exposes `source` as a dataset of little-endian rows with `column_count` values each.
pub fn create_table_dataset(
    source: Arc<dyn ReadAt>,
    column_count: usize,
    dtype: Dtype,
) -> Arc<dyn Dataset> {
    let layout = TableLayout {
        row_count: source.size() / (column_count * dtype.size_bytes()) as u64,
        column_count,
        encoding: Encoding::little_endian(dtype),
    };
    let array = StoredArray::new(source, 0, layout, SampleOrder::TimeMajor);
    Arc::new(ColumnSelection::from_table(Arc::new(array)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_int16_table(
        samples: &[i16],
        column_count: usize,
        order: SampleOrder,
    ) -> Arc<dyn Table> {
        let layout = TableLayout {
            row_count: (samples.len() / column_count) as u64,
            column_count,
            encoding: Encoding::little_endian(Dtype::Int16),
        };
        StoredArray::from_bytes(bytemuck::cast_slice(samples).to_vec(), layout, order)
            .into_table()
            .unwrap()
    }

    #[test]
    fn both_sample_orders_yield_the_selected_columns_as_frames() {
        let tables = [
            create_int16_table(&[1, 2, 3, 4, 5, 6], 3, SampleOrder::TimeMajor),
            create_int16_table(&[1, 4, 2, 5, 3, 6], 3, SampleOrder::ChannelMajor),
        ];
        for table in tables {
            let dataset: Arc<dyn Dataset> =
                Arc::new(ColumnSelection::from_columns(table, [2, 0, 1].into_iter()));
            assert_eq!(
                dataset.read_f64(0..2).unwrap(),
                [3.0, 1.0, 2.0, 6.0, 4.0, 5.0]
            );
            let last_column = dataset.select_columns(2..3).unwrap();
            assert_eq!(last_column.read_f64(0..2).unwrap(), [2.0, 5.0]);
        }
    }

    #[test]
    fn inverting_a_negative_gain_preserves_physical_values() {
        let table = create_int16_table(&[i16::MIN, 0, i16::MAX], 1, SampleOrder::TimeMajor);
        let mut channels = [Channel::new(0, "a").with_calibration(-2.0, 10.0, "uV")];
        let dataset: &dyn Dataset = &ColumnSelection::from_channels(table, &mut channels);
        let [channel] = channels;
        let samples = dataset.read_f64(0..3).unwrap();
        let values: Vec<f64> = samples
            .iter()
            .map(|sample| sample * channel.gain + channel.offset)
            .collect();
        assert_eq!(channel.gain, 2.0);
        assert_eq!(values, [65546.0, 10.0, -65524.0]);
    }
}
