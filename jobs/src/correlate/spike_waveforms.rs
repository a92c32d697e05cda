//! Each channel's mean spike waveform: the format of its sums, and its table.
//!
//! The sums are *records* of a spike count followed by a sum for each sample. Each channel has one
//! record, or with `--peak-sign both` one for its troughs and then one for its peaks.

use anyhow::{Result, ensure};
use corral_common::Sign;
use corral_coordinator::CommittedOutputs;
use corral_dataset::Recording;
use corral_results::table::{CsvWriter, escape_label};
use corral_spikes::{Spike, SpikeDetector, WaveformExtent};

use super::spec::CorrelateSpec;

/// One row for each sample of each mean waveform.
pub const SPIKE_WAVEFORMS_FILE: &str = "spike_waveforms.csv";

/// The layout of a job's waveform sums.
#[derive(Clone, Copy)]
pub struct WaveformLayout {
    /// The extent of a waveform: one dead time before its peak, and two after it.
    pub extent: WaveformExtent,
    peak_sign: Sign,
}

impl WaveformLayout {
    /// Returns `None` unless the job keeps waveforms.
    pub fn new(spec: &CorrelateSpec) -> Option<Self> {
        spec.measure.spikes.keeps_waveforms.then_some(Self {
            extent: WaveformExtent {
                leading_frames: spec.dead_time_frames,
                trailing_frames: 2 * spec.dead_time_frames,
            },
            peak_sign: spec.measure.spikes.peak_sign,
        })
    }

    /// Returns the number of values in the records of `channel_count` channels.
    pub fn count_values(self, channel_count: usize) -> usize {
        channel_count * self.records_per_channel() * self.record_len()
    }

    fn records_per_channel(self) -> usize {
        if self.peak_sign == Sign::Both { 2 } else { 1 }
    }

    fn record_len(self) -> usize {
        1 + self.extent.sample_count()
    }

    /// Returns the records of the `spikes` that `detector` found in `channel_count` channels. A
    /// waveform that is incomplete or not finite is left out.
    pub fn sum_waveforms(
        self,
        detector: &SpikeDetector,
        spikes: &[Spike],
        channel_count: usize,
    ) -> Vec<f32> {
        let mut records = vec![0.0; self.count_values(channel_count)];
        for &spike @ [_, channel] in spikes {
            let Some(waveform) = detector.get_waveform(spike) else {
                continue;
            };
            if !waveform.iter().all(|sample| sample.is_finite()) {
                continue;
            }
            let is_second_record =
                self.peak_sign == Sign::Both && waveform[self.extent.leading_frames as usize] > 0.0;
            let start = self.count_values(channel as usize)
                + usize::from(is_second_record) * self.record_len();
            records[start] += 1.0;
            for (sum, &sample) in records[start + 1..].iter_mut().zip(waveform) {
                *sum += f64::from(sample);
            }
        }
        records.into_iter().map(|sum| sum as f32).collect()
    }

    /// Writes [`SPIKE_WAVEFORMS_FILE`] from the `records` of the whole recording. `gains` converts
    /// each channel's sums to its unit.
    pub fn write_table(
        self,
        outputs: &CommittedOutputs,
        recording: &Recording,
        gains: &[f64],
        records: &[f64],
    ) -> Result<()> {
        let expected_count = self.count_values(gains.len());
        ensure!(
            records.len() == expected_count,
            "the waveforms stage gave {} values, but {} channels have {expected_count}",
            records.len(),
            gains.len()
        );
        let columns = [
            "channel", "label", "sign", "spikes", "time_s", "mean", "unit",
        ];
        let mut table = CsvWriter::create(&outputs.result_path(SPIKE_WAVEFORMS_FILE), columns)?;
        for (record_index, record) in records.chunks_exact(self.record_len()).enumerate() {
            let spike_count = record[0];
            if spike_count == 0.0 {
                continue;
            }
            let index = record_index / self.records_per_channel();
            let channel = &recording.info.channels[index];
            let label = escape_label(&channel.label);
            let unit = escape_label(&channel.unit);
            let scale = gains[index] / spike_count;
            let sums = &record[1..];
            let sign = (scale * sums[self.extent.leading_frames as usize]).signum() as i8;
            for (offset, sum) in (-(self.extent.leading_frames as i64)..).zip(sums) {
                let seconds = recording.sample_rate.map(|rate| offset as f64 / rate);
                let mean = (scale * sum) as f32;
                table.write_row((
                    index,
                    &label,
                    sign,
                    spike_count as u64,
                    seconds,
                    mean,
                    &unit,
                ))?;
            }
        }
        table.flush()
    }
}
