//! The first stage of `corral migrate`: migrates groups of traces, one frequency band at a time.
//!
//! A node's values are its image at each depth and then, if requested, its illumination.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_proto::RowRange;
use corral_seismic::{
    Gather, Migrator, PaddedVelocityModel, TraceTransformer, compute_ricker_spectrum,
};
use corral_simd::Isa;
use corral_store::TaskOutput;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::plan::SeismicPlan;
use super::records::write_record;
use super::spec::{MigrationSpec, SeismicSpec};
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Migrates one frequency band of some traces. The output is one record per node of the grid.
#[derive(Serialize, Deserialize)]
pub struct MigrationTask {
    /// One range per shot before stacking. After stacking, the ranges together are one gather.
    traces: InputHandle,
    frequency_bins: Range<usize>,
}

impl Task for MigrationTask {
    const STAGE_NAME: &'static str = "migrate";
}

/// Plans one [`MigrationTask`] per trace group.
pub struct MigrationStage {
    pub plan: Arc<SeismicPlan>,
}

impl Stage for MigrationStage {
    type Task = MigrationTask;

    fn count_partitions(&self) -> u64 {
        self.plan.groups.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.plan.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<MigrationTask> {
        let group = &self.plan.groups[index as usize];
        let mut inputs = TaskInputs::default();
        let task = MigrationTask {
            traces: inputs.add_ranges(group.traces.iter().copied()),
            frequency_bins: group.frequency_bins.clone(),
        };
        TaskPlan::new(task, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.plan.constrain_trace_stage()
    }
}

/// The velocity model on the image's grid. The first of an agent's threads to need it builds it.
pub type ModelCache = Mutex<Option<Arc<PaddedVelocityModel>>>;

/// Runs [`MigrationTask`]s.
pub struct MigrationKernel<'a> {
    pub spec: &'a SeismicSpec,
    pub migration: &'a MigrationSpec,
    pub model_cache: &'a ModelCache,
    pub isa: Isa,
}

impl StageKernel for MigrationKernel<'_> {
    type Task = MigrationTask;

    fn run_task(
        &mut self,
        task: MigrationTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let model = self.load_model(context)?;
        let mut migrator = Migrator::new(&model, self.spec.has_divisors, self.isa);
        let mut folds = self.migrate_gathers(&task, &mut migrator, context)?;
        context.check_cancelled()?;

        // Every band reads the same traces, so only the first band counts them.
        if task.frequency_bins.start != self.migration.frequencies.bins.start {
            folds.fill(0.0);
        }
        let node_count = folds.len();
        for (node_index, fold) in folds.into_iter().enumerate() {
            // The volumes are in depth-major order.
            let volumes = std::iter::once(&migrator.image).chain(&migrator.illumination);
            let values =
                volumes.flat_map(|volume| volume[node_index..].iter().step_by(node_count).copied());
            write_record(output, node_index, fold, values)?;
        }
        Ok(())
    }
}

impl MigrationKernel<'_> {
    fn load_model(&self, context: &mut TaskContext) -> Result<Arc<PaddedVelocityModel>> {
        let mut cache = self.model_cache.lock();
        if let Some(model) = &*cache {
            return Ok(model.clone());
        }
        let MigrationSpec {
            image_grid,
            model_grid,
            ..
        } = self.migration;
        // Each depth step uses the slowness halfway through it.
        let model_slowness = self.spec.read_model_slowness(self.migration, context)?;
        let mut slowness = model_grid.interpolate_slowness(&model_slowness, image_grid, 0.5);
        if !self.migration.is_pre_stack() {
            // Stacked traces are in two-way travel time.
            for value in &mut slowness {
                *value *= 2.0;
            }
        }
        let model = Arc::new(PaddedVelocityModel::new(*image_grid, slowness));
        *cache = Some(model.clone());
        Ok(model)
    }

    /// Adds the task's gathers to `migrator`'s image, and returns the number of traces at each node.
    ///
    /// A second thread migrates each gather while this one reads and transforms the next.
    fn migrate_gathers(
        &self,
        task: &MigrationTask,
        migrator: &mut Migrator,
        context: &mut TaskContext,
    ) -> Result<Vec<f32>> {
        let ranges = task.traces.get_ranges(context)?;
        let ranges_per_gather = if self.migration.is_pre_stack() {
            1
        } else {
            ranges.len()
        };
        let mut folds = vec![0.0; self.spec.grid.node_count()];
        let task_handle = context.task_handle();
        let has_read_failed = AtomicBool::new(false);
        let should_continue =
            || !task_handle.is_cancelled() && !has_read_failed.load(Ordering::Relaxed);

        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel::<Gather>(0);
            let migration_thread = scope.spawn(move || {
                for gather in receiver {
                    migrator.migrate_gather(&gather, should_continue);
                }
            });
            let read_result = ranges
                .chunks(ranges_per_gather)
                .try_for_each(|gather_ranges| {
                    let gather =
                        self.read_gather(gather_ranges, &task.frequency_bins, &mut folds, context)?;
                    anyhow::Ok(sender.send(gather)?)
                });
            has_read_failed.store(read_result.is_err(), Ordering::Relaxed);
            drop(sender);
            migration_thread
                .join()
                .map_err(|_| anyhow!("the migration thread panicked, which is a bug in corral"))?;
            read_result
        })?;
        Ok(folds)
    }

    /// Reads the spectra of the traces in `ranges`, and counts each trace in `folds`. Traces that
    /// fall on the same node are averaged.
    fn read_gather(
        &self,
        ranges: &[RowRange],
        bins: &Range<usize>,
        folds: &mut [f32],
        context: &mut TaskContext,
    ) -> Result<Gather> {
        let frequencies = &self.migration.frequencies;
        let mut transformer = TraceTransformer::new(frequencies);
        // Maps a node's index to its trace count and its summed spectrum.
        let mut node_spectra = BTreeMap::new();
        let mut shot_source = [0.0; 2];
        for range in ranges {
            self.spec
                .for_each_trace(range, context, self.isa, |header, trace| {
                    shot_source = header.source;
                    let Some(node_index) = self.spec.find_trace_node(&header) else {
                        return;
                    };
                    let (trace_count, spectrum) = node_spectra
                        .entry(node_index)
                        .or_insert_with(|| (0.0_f32, vec![Default::default(); bins.len()]));
                    let delay_seconds = header.delay_seconds - self.migration.source_delay_seconds;
                    transformer.accumulate_spectrum(trace, delay_seconds, bins.clone(), spectrum);
                    *trace_count += 1.0;
                    folds[node_index] += 1.0;
                })?;
        }
        let mut recorded = Vec::new();
        for (node_index, (trace_count, mut spectrum)) in node_spectra {
            for value in &mut spectrum {
                *value /= trace_count;
            }
            recorded.push((node_index, spectrum));
        }

        let frequencies_hz: Vec<f64> = bins
            .clone()
            .map(|bin| frequencies.bin_frequency_hz(bin))
            .collect();
        let mut source = None;
        if let Some(peak_hz) = self.migration.ricker_peak_hz {
            let source_nodes = self
                .spec
                .find_source_nodes(ranges[0].input_index, shot_source);
            let wavelet_spectrum = frequencies_hz
                .iter()
                .map(|&frequency_hz| {
                    compute_ricker_spectrum(peak_hz, frequency_hz, frequencies.interval) as f32
                })
                .collect();
            source = Some((source_nodes, wavelet_spectrum));
        }
        Ok(Gather {
            source,
            frequencies_hz: frequencies_hz
                .iter()
                .map(|&frequency_hz| frequency_hz as f32)
                .collect(),
            recorded,
        })
    }
}
