//! Selects channels on the reading side, for `--no-placement` runs that must transfer whole frames.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_dataset::{Channel, Dataset, Recording, RecordingInfo, Shape};

/// A view of some channels of a dataset. It reads whole frames and discards the other channels.
pub struct ChannelSubset {
    /// The dataset with all channels.
    dataset: Arc<dyn Dataset>,
    /// The columns of `dataset` to keep, in output order.
    channel_indices: Vec<usize>,
}

impl ChannelSubset {
    /// Selects the channels of `selection` from `full_recording`, which has the default channels.
    /// Returns `None` if it lacks one of them.
    pub fn new(full_recording: Recording, selection: &RecordingInfo) -> Option<Self> {
        let all_channels = &full_recording.info.channels;
        let find_column = |channel: &Channel| {
            all_channels
                .binary_search_by_key(&channel.index, |other| other.index)
                .ok()
        };
        let channels = selection
            .channels
            .iter()
            .chain(&selection.reference_only_channels);
        Some(Self {
            channel_indices: channels.map(find_column).collect::<Option<_>>()?,
            dataset: full_recording.dataset,
        })
    }
}

impl Dataset for ChannelSubset {
    fn shape(&self) -> Shape {
        Shape {
            column_count: self.channel_indices.len(),
            ..self.dataset.shape()
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let input_row_bytes = self.dataset.shape().row_bytes();
        let output_row_bytes = self.shape().row_bytes();
        let sample_bytes = self.shape().dtype.size_bytes();
        let batch_rows = self.efficient_row_count() as usize;
        let output_batches = output.chunks_mut(batch_rows * output_row_bytes);
        let mut frames = Vec::new();
        for (first_row, output_batch) in rows.step_by(batch_rows).zip(output_batches) {
            let row_count = output_batch.len() / output_row_bytes;
            frames.resize(row_count * input_row_bytes, 0);
            self.dataset
                .read_rows(first_row..first_row + row_count as u64, &mut frames)?;
            let samples = frames.chunks(input_row_bytes).flat_map(|frame| {
                self.channel_indices.iter().map(move |channel_index| {
                    &frame[channel_index * sample_bytes..][..sample_bytes]
                })
            });
            for (target, sample) in output_batch.chunks_exact_mut(sample_bytes).zip(samples) {
                target.copy_from_slice(sample);
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.dataset.efficient_row_count()
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        Some(Arc::new(Self {
            dataset: self.dataset.clone(),
            channel_indices: self.channel_indices[columns].to_vec(),
        }))
    }
}
