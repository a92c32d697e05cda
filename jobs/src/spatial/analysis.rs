//! Adds the spatial stages to a job, and writes their tables.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use corral_common::{format_count, format_thousands, median};
use corral_coordinator::CommittedOutputs;
use corral_network::{DistanceProfile, PlaneWave};
use corral_results::npy::NpyFile;
use corral_results::table::{CsvWriter, read_columns};
use corral_results::{CORRELATIONS_FILE, DISTANCE_FILE, ResultMetadata, WAVES_FILE, WINDOWS_FILE};
use serde::de::DeserializeOwned;

use super::distance::{DistanceSettings, DistanceStage};
use super::waves::{WaveSettings, WavesStage};
use crate::kernels::get_verified_isa;
use crate::network::MatrixFile;
use crate::pipeline::{Stage, StageHandle, StageList};
use crate::variants::round_value;

const WAVE_COLUMNS: [&str; 6] = [
    "window",
    "start_s",
    "speed",
    "direction_deg",
    "r_squared",
    "edge_count",
];
const DISTANCE_COLUMNS: [&str; 7] = [
    "bin",
    "min_distance",
    "max_distance",
    "mean_distance",
    "pair_count",
    "mean_r",
    "sd_r",
];
/// The summary's speed is the median over the windows whose `r_squared` is at least this.
const MIN_SUMMARIZED_R_SQUARED: f64 = 0.5;

/// The spatial results that a job has.
#[derive(Clone, Default)]
pub struct SpatialAnalysis {
    /// Set if the job fits waves.
    pub waves: Option<WaveSettings>,
    /// Set if the job bins its matrices by distance.
    pub distance: Option<DistanceSettings>,
}

/// The stages of a [`SpatialAnalysis`]. A live job can have none, and computes their results when it
/// writes the tables.
#[derive(Clone, Copy, Default)]
pub struct SpatialStages {
    waves: Option<StageHandle>,
    distance: Option<StageHandle>,
}

impl SpatialAnalysis {
    /// Appends the stages. `networks` is the stage that outputs the windows' networks, and
    /// `count_windows` counts those of one of its partitions. `matrices` has the layout of the
    /// matrices and their input's index, if the job can read them.
    pub fn add_stages(
        self,
        stages: &mut StageList,
        networks: StageHandle,
        count_windows: &dyn Fn(u64) -> u64,
        matrices: Option<(MatrixFile, u32)>,
    ) -> SpatialStages {
        let mut handles = SpatialStages::default();
        if let Some(settings) = self.waves {
            handles.waves = Some(stages.add_stage(WavesStage {
                settings,
                networks,
                window_counts: (0..networks.partition_count()).map(count_windows).collect(),
            }));
        }
        if let (Some(settings), Some((matrices, input_index))) = (self.distance, matrices) {
            handles.distance = Some(stages.add_stage(DistanceStage {
                settings,
                matrices,
                input_index,
            }));
        }
        handles
    }

    /// Yields the names of the tables.
    pub fn iterate_result_names(&self) -> impl Iterator<Item = String> {
        let waves = self.waves.as_ref().map(|_| WAVES_FILE);
        let distance = self.distance.as_ref().map(|_| DISTANCE_FILE);
        waves.into_iter().chain(distance).map(str::to_owned)
    }

    /// Writes the tables, once `windows.csv` is complete. Returns the summary's line on the waves.
    pub fn write_tables(
        &self,
        outputs: &CommittedOutputs,
        stages: SpatialStages,
        metadata: &ResultMetadata,
    ) -> Result<Option<String>> {
        if let Some(settings) = &self.distance {
            let profiles = match stages.distance {
                Some(stage) => decode_blobs(outputs, stage)?,
                None => compute_live_profiles(outputs, settings)?,
            };
            write_distance_table(outputs, profiles)?;
        }
        let Some(settings) = &self.waves else {
            return Ok(None);
        };
        let waves = match stages.waves {
            Some(stage) => decode_blobs(outputs, stage)?,
            None => fit_live_waves(outputs, settings)?,
        };
        write_wave_table(outputs, &waves.concat(), metadata).map(Some)
    }
}

fn decode_blobs<T: DeserializeOwned>(
    outputs: &CommittedOutputs,
    stage: StageHandle,
) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for id in stage.partition_ids() {
        let mut bytes = Vec::new();
        outputs.open_blob(id).read_to_end(&mut bytes)?;
        values.push(postcard::from_bytes_exact(&bytes)?);
    }
    Ok(values)
}

/// Each partition of a live job has one window.
fn fit_live_waves(
    outputs: &CommittedOutputs,
    settings: &WaveSettings,
) -> Result<Vec<Vec<PlaneWave>>> {
    let fit_partition = |id| {
        let blob = outputs.open_blob(id);
        settings.fit_records(1, &mut |offset, bytes| {
            Ok(blob
                .subrange(offset..offset + bytes.len() as u64)
                .read_exact(bytes)?)
        })
    };
    outputs.partition_ids().map(fit_partition).collect()
}

/// Runs the tasks of the distance stage in this process.
fn compute_live_profiles(
    outputs: &CommittedOutputs,
    settings: &DistanceSettings,
) -> Result<Vec<DistanceProfile>> {
    let path = outputs.result_path(CORRELATIONS_FILE);
    let file = NpyFile::open(&path)?.with_context(|| format!("{} is missing", path.display()))?;
    let stage = DistanceStage {
        settings: settings.clone(),
        matrices: MatrixFile::from_npy(&file),
        input_index: 0,
    };
    let isa = get_verified_isa()?;
    let run_task = |index| {
        let task = stage.plan_task(index).task;
        task.compute_profile(isa, &mut |first, values| {
            file.read_values_into(first, values)
        })
    };
    (0..stage.count_partitions()).map(run_task).collect()
}

fn write_distance_table(
    outputs: &CommittedOutputs,
    mut profiles: Vec<DistanceProfile>,
) -> Result<()> {
    let mut profile = profiles.remove(0);
    for other in &profiles {
        profile.add_profile(other);
    }
    let mut table = CsvWriter::create(&outputs.result_path(DISTANCE_FILE), DISTANCE_COLUMNS)?;
    for (index, bin) in profile.bins.iter().enumerate() {
        if bin.pair_count > 0 {
            let range = profile.get_bin_range(index);
            let distances = [range.start, range.end, bin.compute_mean_distance()].map(round_value);
            let values = [bin.compute_mean(), bin.compute_deviation()].map(|value| value as f32);
            table.write_row((index, distances, bin.pair_count, values))?;
        }
    }
    table.flush()
}

/// Returns the summary's line.
fn write_wave_table(
    outputs: &CommittedOutputs,
    waves: &[PlaneWave],
    metadata: &ResultMetadata,
) -> Result<String> {
    let mut columns = read_columns(&outputs.result_path(WINDOWS_FILE))?.into_iter();
    let (_, start_times) = columns
        .find(|(name, _)| name == "start_s")
        .unwrap_or_default();
    ensure!(
        start_times.len() == waves.len(),
        "{WINDOWS_FILE} has {} start times, but the run has {} windows",
        start_times.len(),
        waves.len()
    );
    let mut table = CsvWriter::create(&outputs.result_path(WAVES_FILE), WAVE_COLUMNS)?;
    let mut speeds = Vec::new();
    for (window, (wave, start_seconds)) in waves.iter().zip(start_times).enumerate() {
        let [x, y] = wave.slowness;
        let speed = metadata.rate_hz.unwrap_or(1.0) / libm::hypot(x, y);
        // A slowness of 0 has no direction.
        let [speed, direction] = if speed.is_finite() {
            [speed, libm::atan2(y, x).to_degrees()]
        } else {
            [f64::NAN; 2]
        };
        if wave.r_squared >= MIN_SUMMARIZED_R_SQUARED {
            speeds.push(speed);
        }
        let start_seconds = (!start_seconds.is_nan()).then_some(start_seconds);
        let values = [speed, direction, wave.r_squared].map(|value| value as f32);
        table.write_row((window, start_seconds, values, wave.edge_count))?;
    }
    table.flush()?;

    let mut line = format!(
        "a plane wave fits {} of {} with r_squared >= {MIN_SUMMARIZED_R_SQUARED}",
        format_thousands(speeds.len() as u64),
        format_count(waves.len() as u64, "window")
    );
    if !speeds.is_empty() {
        let speed: f64 = format!("{:.2e}", median(&mut speeds)).parse()?;
        let unit = metadata.speed_unit.as_deref().unwrap_or_default();
        line += &format!(", at a median speed of {speed} {unit}");
    }
    Ok(line)
}
