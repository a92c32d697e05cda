//! Chooses a job's stages and connects each to the stages that it depends on.

use std::sync::Arc;

use corral_dataset::Recording;

use super::activity::{ActivityStage, ActivityTask};
use super::block_sums::BlockSumsStage;
use super::condition_means::ConditionMeansStage;
use super::density_threshold::DensityThresholdStage;
use super::detection::{DetectionStage, DetectionTask};
use super::epoch_spectra::{EpochSpectraStage, EpochSpectraTask};
use super::histogram::HistogramStage;
use super::inactive_channels::{
    InactiveChannelsStage, InactiveChannelsTask, find_inactive_channels_partition,
};
use super::line_noise::{LineNoiseSampling, LineNoiseStage, LineNoiseTask};
use super::noise::{NoiseStage, NoiseTask};
use super::null_pool::NullPoolStage;
use super::pushdown::PushdownStage;
use super::reference::{ReferenceStage, ReferenceTask};
use super::span_merge::SpanMergeStage;
use super::span_sums::SpanSumsStage;
use super::surrogates::SurrogatesStage;
use super::tile_merge::TileMergeStage;
use super::tile_surrogates::TileSurrogatesStage;
use super::tile_window::TileGrid;
use super::tiles::TilesStage;
use super::waveforms::{WaveformsStage, WaveformsTask};
use super::windows::WindowsStage;
use crate::correlate::cleaning::stage::{CleanStage, CleanTask};
use crate::correlate::inputs::{get_cleaning_input, get_matrices_input};
use crate::correlate::layout::JobLayout;
use crate::correlate::spatial_plan::plan_spatial_analysis;
use crate::correlate::spike_waveforms::WaveformLayout;
use crate::network::MeanStage;
use crate::pipeline::{StageHandle, StageList, Task};
use crate::spatial::SpatialStages;

/// The stages whose outputs do not depend on `--dt`. Several values of it run them only once.
pub const DT_INDEPENDENT_STAGES: &[&str] = &[
    ReferenceTask::STAGE_NAME,
    NoiseTask::STAGE_NAME,
    DetectionTask::STAGE_NAME,
    InactiveChannelsTask::STAGE_NAME,
    WaveformsTask::STAGE_NAME,
    LineNoiseTask::STAGE_NAME,
    ActivityTask::STAGE_NAME,
];

/// The stages of a measure of spectra that serve all bands of `--frequencies`, and run only once.
pub const BAND_INDEPENDENT_STAGES: &[&str] = &[
    CleanTask::STAGE_NAME,
    ReferenceTask::STAGE_NAME,
    EpochSpectraTask::STAGE_NAME,
    LineNoiseTask::STAGE_NAME,
];

/// The stages whose blobs become results. A stage that the job lacks has no partitions.
#[derive(Default)]
pub struct StageHandles {
    /// Blobs of the quality of the raw samples, if they are cleaned.
    pub cleaning: StageHandle,
    /// Blobs of noise levels.
    pub noise: StageHandle,
    /// Blobs of detected spikes.
    pub detection: StageHandle,
    /// One blob with the sums of the spikes' waveforms.
    pub waveforms: StageHandle,
    /// Blobs of network and quality records, from whichever stage outputs the windows.
    pub windows: StageHandle,
    /// One blob with the line noise.
    pub line_noise: StageHandle,
    /// One blob with the firing rates and the bursts.
    pub activity: StageHandle,
    /// Blobs of waves, and of r against distance.
    pub spatial: SpatialStages,
}

/// Builds the stages of the job. Their order fixes the partition ids that journals store.
pub fn build_stages(layout: &Arc<JobLayout>, recording: &Recording) -> (StageList, StageHandles) {
    let spec = &layout.spec;
    let mut stages = StageList::default();
    let mut handles = StageHandles::default();
    if let Some(cleaned) = &layout.cleaned {
        handles.cleaning = stages.add_stage(CleanStage {
            cleaned: cleaned.clone(),
            first_input: get_cleaning_input(spec),
        });
    }
    let recording = layout
        .cleaned
        .as_ref()
        .map_or(recording, |cleaned| &cleaned.recording);
    let mut reference = None;
    if spec.get_stored_reference().is_some() {
        reference = Some(stages.add_stage(ReferenceStage {
            layout: layout.clone(),
        }));
    }
    let mut detection = None;
    if spec.measure.spike_threshold.is_some() {
        handles.noise = stages.add_stage(NoiseStage {
            layout: layout.clone(),
            reference,
        });
        handles.detection = stages.add_stage(DetectionStage {
            layout: layout.clone(),
            noise: handles.noise,
            reference,
        });
        if find_inactive_channels_partition(spec, handles.detection).is_some() {
            stages.add_stage(InactiveChannelsStage {
                channel_count: spec.channel_count,
                detection: handles.detection,
            });
        }
        if let Some(waveforms) = WaveformLayout::new(spec) {
            handles.waveforms = stages.add_stage(WaveformsStage {
                layout: layout.clone(),
                value_count: waveforms.count_values(spec.channel_count),
            });
        }
        detection = Some(handles.detection);
    }
    if let Some(schedule) = &layout.epochs {
        stages.add_stage(EpochSpectraStage {
            layout: layout.clone(),
            schedule: schedule.clone(),
            reference,
        });
    }

    if let Some(tiling) = spec.tiling {
        handles.windows = add_tiled_stages(
            &mut stages,
            TileGrid {
                layout: layout.clone(),
                tiling,
                reference,
                detection,
            },
        );
    } else if let Some(plan) = &layout.plan.span_sums {
        let plan = Arc::clone(plan);
        stages.add_stage(SpanSumsStage {
            layout: layout.clone(),
            plan: plan.clone(),
        });
        handles.windows = stages.add_stage(SpanMergeStage {
            layout: layout.clone(),
            plan,
        });
    } else {
        handles.windows = add_window_stages(&mut stages, layout, detection);
    }

    // No stage can follow a live job's growing stage.
    if !spec.is_live
        && !spec.measure.reads_spike_times()
        && let Some(sampling) = LineNoiseSampling::new(recording)
    {
        handles.line_noise = stages.add_stage(LineNoiseStage { sampling });
    }
    if spec.has_mean_stage() {
        stages.add_stage(MeanStage {
            matrices: layout.describe_matrices(),
            input_index: get_matrices_input(spec),
            output_index: layout.get_mean_output_index(),
        });
    }
    if spec.has_condition_means {
        stages.add_stage(ConditionMeansStage::new(layout));
    }
    if spec.activity.is_some() {
        let stage = ActivityStage::new(layout.clone(), recording, detection);
        handles.activity = stages.add_stage(stage);
    }
    if !spec.is_live {
        let count_windows = |index| layout.plan.get_partition_windows(index).count() as u64;
        let matrices = spec
            .reads_matrices()
            .then(|| (layout.describe_matrices(), get_matrices_input(spec)));
        let analysis = plan_spatial_analysis(spec, recording);
        handles.spatial =
            analysis.add_stages(&mut stages, handles.windows, &count_windows, matrices);
    }
    (stages, handles)
}

/// Returns the stage that outputs the windows.
fn add_tiled_stages(stages: &mut StageList, grid: TileGrid) -> StageHandle {
    let network = grid.layout.spec.network.as_ref();
    let mut thresholds = None;
    if network.is_some_and(|network| network.rule.density().is_some()) {
        let histograms = stages.add_stage(HistogramStage { grid: grid.clone() });
        thresholds = Some(stages.add_stage(DensityThresholdStage {
            grid: grid.clone(),
            histograms,
        }));
    }
    let mut surrogates = None;
    if grid.layout.spec.measure.surrogate_count > 0 {
        let tile_surrogates = stages.add_stage(TileSurrogatesStage { grid: grid.clone() });
        let pools = stages.add_stage(NullPoolStage {
            grid: grid.clone(),
            tile_surrogates,
        });
        surrogates = Some([tile_surrogates, pools]);
    }
    let mut block_sums = None;
    if grid.layout.spec.is_screened {
        block_sums = Some(stages.add_stage(BlockSumsStage { grid: grid.clone() }));
    }
    let tiles = stages.add_stage(TilesStage {
        grid: grid.clone(),
        thresholds,
        surrogates,
        block_sums,
    });
    stages.add_stage(TileMergeStage { grid, tiles })
}

/// Returns the stage that outputs the windows.
fn add_window_stages(
    stages: &mut StageList,
    layout: &Arc<JobLayout>,
    detection: Option<StageHandle>,
) -> StageHandle {
    let spec = &layout.spec;
    let mut windows = WindowsStage::new(layout.clone());
    windows.detection = detection;
    if spec.surrogate_batch_count > 0 {
        windows.surrogates = Some(stages.add_stage(SurrogatesStage {
            layout: layout.clone(),
            detection: windows.detection,
        }));
    }
    if spec.is_pushed_down {
        windows.pushdown = Some(stages.add_stage(PushdownStage {
            layout: layout.clone(),
        }));
    }
    stages.add_stage(windows)
}
