//! Tables whose stored samples are not of any [`Dtype`], and are converted as they are read.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::scratch::{reserve_prefix, with_scratch};
use super::table::{ColumnRun, FrameBuffer, Table, TableLayout};
use crate::dtype::{Dtype, Encoding};

/// The number of half-precision samples that are aligned and converted at once.
const FLOAT16_BLOCK_SAMPLES: usize = 512;

/// Fills its second argument from the stored samples in its first. Both are little-endian.
pub type ConvertFn = dyn Fn(&[u8], &mut [u8]) + Send + Sync;

struct ConvertedTable {
    stored: Arc<dyn Table>,
    dtype: Dtype,
    convert: Arc<ConvertFn>,
}

/// Returns the table of `dtype` that results from applying `convert` to `stored`.
pub fn convert_table(
    stored: Arc<dyn Table>,
    dtype: Dtype,
    convert: Arc<ConvertFn>,
) -> Arc<dyn Table> {
    Arc::new(ConvertedTable {
        stored,
        dtype,
        convert,
    })
}

/// Reads the `uint16` samples of `stored` as IEEE half-precision floats, and widens them to `float32`.
pub fn widen_float16(stored: Arc<dyn Table>) -> Arc<dyn Table> {
    convert_table(stored, Dtype::Float32, Arc::new(convert_float16))
}

fn convert_float16(stored: &[u8], output: &mut [u8]) {
    let mut bits = [0_u16; FLOAT16_BLOCK_SAMPLES];
    let mut values = [0_f32; FLOAT16_BLOCK_SAMPLES];
    let blocks = stored.chunks(size_of_val(&bits));
    for (block, output) in blocks.zip(output.chunks_mut(size_of_val(&values))) {
        let bits = &mut bits[..block.len() / 2];
        let values = &mut values[..bits.len()];
        bytemuck::cast_slice_mut(bits).copy_from_slice(block);
        bits.reinterpret_cast::<f16>().convert_to_f32_slice(values);
        output.copy_from_slice(bytemuck::cast_slice(values));
    }
}

impl Table for ConvertedTable {
    fn layout(&self) -> TableLayout {
        TableLayout {
            encoding: Encoding::little_endian(self.dtype),
            ..self.stored.layout()
        }
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        let stored_layout = self.stored.layout();
        let stored_bytes = stored_layout.sample_bytes();
        let sample_bytes = self.dtype.size_bytes();
        let output_columns = output.row_bytes / sample_bytes;
        let row_bytes = output_columns * stored_bytes;
        with_scratch(|buffer| {
            let bytes = reserve_prefix(buffer, output.row_count() * row_bytes);
            self.stored
                .read_rows(rows, runs, FrameBuffer { bytes, row_bytes })?;
            stored_layout.encoding.convert_to_little_endian(bytes);
            if runs.iter().map(|run| run.column_count).sum::<usize>() == output_columns {
                (self.convert)(bytes, output.bytes);
                return Ok(());
            }
            // The other columns of the output belong to another table.
            let frames = output.bytes.chunks_exact_mut(output.row_bytes);
            for (stored_frame, frame) in bytes.chunks_exact(row_bytes).zip(frames) {
                for Range { start, end } in runs.iter().map(ColumnRun::target_columns) {
                    (self.convert)(
                        &stored_frame[start * stored_bytes..end * stored_bytes],
                        &mut frame[start * sample_bytes..end * sample_bytes],
                    );
                }
            }
            Ok(())
        })
    }

    fn efficient_row_count(&self) -> u64 {
        self.stored.efficient_row_count()
    }

    fn chunk_rows(&self) -> u64 {
        self.stored.chunk_rows()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{SampleOrder, StoredArray};

    #[test]
    fn big_endian_float16_is_widened_into_only_the_requested_columns() {
        let bytes = [0x3c00_u16, 0xc100, 0x0001, 0x7c00].map(u16::to_be_bytes);
        let layout = TableLayout {
            row_count: 4,
            column_count: 1,
            encoding: ">u2".parse().unwrap(),
        };
        let stored = StoredArray::from_bytes(bytes.concat(), layout, SampleOrder::TimeMajor);
        let table = widen_float16(Arc::new(stored));
        let expected = [1.0, -2.5, (-24_f32).exp2(), f32::INFINITY];
        let actual = table.read_column_f64(0..4, 0).unwrap();
        assert_eq!(actual, expected.map(f64::from));

        let mut frames = [[7_f32; 2]; 4];
        let output = FrameBuffer {
            bytes: bytemuck::cast_slice_mut(&mut frames),
            row_bytes: 8,
        };
        let runs = [ColumnRun::single(0)];
        table.read_rows(0..4, &runs, output).unwrap();
        assert_eq!(frames, expected.map(|value| [value, 7.0]));
    }
}
