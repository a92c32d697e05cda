//! Assembles the stages of `corral fmri`.

use std::sync::Arc;

use anyhow::Result;
use corral_common::format_count;
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{CommittedOutputs, OutputFile, Plan, Summary};
use corral_dataset::{Finding, ImageGrid};

use super::cluster_means::{ClusterMeanStage, ClusterSumStage};
use super::clustering::{KMeansStage, SelectionStage, StandardizeStage};
use super::features::FeatureStage;
use super::input::FmriInput;
use super::layout::FmriLayout;
use super::mask::{GatherStage, MaskStage, VoxelSumStage};
use super::preprocess::PreprocessStage;
use super::results::{ClusterResultStages, ResultStages, ResultWriter, list_result_names};
use super::settings::{ClusterOptions, FmriSettings};
use crate::pipeline::{Job, StageHandle, StageList, encode_settings};
use crate::placement::{OperatorChain, Planner};

/// The job of `corral fmri` for one run of volumes.
pub(crate) struct FmriJob {
    settings: FmriSettings,
    planner: Planner,
    image: ImageGrid,
    findings: Vec<Finding>,
    has_sidecar: bool,
    layout: Arc<FmriLayout>,
    stages: StageList,
    result_stages: ResultStages,
    output_files: Vec<OutputFile>,
}

impl FmriJob {
    /// Opens the volumes, validates `settings`, and plans the stages.
    pub fn new(settings: FmriSettings, planner: &Planner) -> Result<Self> {
        let FmriInput {
            image,
            volumes,
            spec,
            findings,
            has_sidecar,
        } = FmriInput::open(&settings, planner)?;
        let layout = Arc::new(FmriLayout::new(spec, volumes, planner)?);
        let mut stages = StageList::default();

        let mut output_files = Vec::new();
        let mut alignment_stage = None;
        if let Some(preprocessing) = &layout.spec.preprocessing {
            let stage = PreprocessStage::new(layout.clone(), &image, preprocessing.saves_volumes);
            output_files = stage.list_output_files();
            let handle = stages.add_stage(stage);
            alignment_stage = settings.align.then_some(handle);
        }

        let mut mask_stage = None;
        let mut gather_stage = None;
        if layout.spec.has_automatic_mask {
            let voxel_sum_stage = stages.add_stage(VoxelSumStage {
                layout: layout.clone(),
            });
            let handle = stages.add_stage(MaskStage {
                layout: layout.clone(),
                voxel_sum_stage,
            });
            mask_stage = Some(handle);
            if layout.gathers_masked_series() {
                gather_stage = Some(stages.add_stage(GatherStage {
                    layout: layout.clone(),
                    mask_stage: handle,
                }));
            }
        }

        let feature_stage = stages.add_stage(FeatureStage {
            layout: layout.clone(),
            mask_stage,
            gather_stage,
        });
        let mut cluster_stages = None;
        if let Some(options) = &settings.clusters {
            cluster_stages = Some(add_cluster_stages(
                &mut stages,
                &layout,
                options,
                feature_stage,
                gather_stage,
            ));
        }

        let result_stages = ResultStages {
            alignment: alignment_stage,
            mask: mask_stage,
            features: feature_stage,
            clusters: cluster_stages,
        };
        Ok(Self {
            settings,
            planner: planner.clone(),
            image,
            findings,
            has_sidecar,
            layout,
            stages,
            result_stages,
            output_files,
        })
    }

    fn summarize_input(&self) -> Summary {
        let spec = &self.layout.spec;
        let axis_lengths: Vec<String> = self.image.size.iter().map(usize::to_string).collect();
        let mut lines = vec![format!(
            "{} of {} voxels, one every {} s",
            format_count(spec.shape.row_count, "volume"),
            axis_lengths.join(" x "),
            spec.repetition_seconds
        )];
        if let Some(preprocessing) = &spec.preprocessing
            && let Some(volume_index) = preprocessing.reference_volume
        {
            lines.push(format!("aligned to volume {volume_index}"));
        }
        if let Some(width_mm) = self.settings.smooth {
            lines.push(format!("smoothed to {width_mm} mm"));
        }
        let mut summary = Summary::from(lines);
        summary.add_findings(self.findings.clone());
        summary
    }
}

fn add_cluster_stages(
    stages: &mut StageList,
    layout: &Arc<FmriLayout>,
    options: &ClusterOptions,
    feature_stage: StageHandle,
    gather_stage: Option<StageHandle>,
) -> ClusterResultStages {
    let standardize_stage = stages.add_stage(StandardizeStage {
        layout: layout.clone(),
        feature_stage,
    });
    let k_means_stage = stages.add_stage(KMeansStage {
        layout: layout.clone(),
        options: options.clone(),
        standardize_stage,
    });
    let selection_stage = stages.add_stage(SelectionStage {
        layout: layout.clone(),
        standardize_stage,
        k_means_stage,
    });
    let cluster_sum_stage = stages.add_stage(ClusterSumStage {
        layout: layout.clone(),
        gather_stage,
        selection_stage,
    });
    let mean_stage = stages.add_stage(ClusterMeanStage {
        layout: layout.clone(),
        selection_stage,
        feature_stage,
        cluster_sum_stage,
    });
    ClusterResultStages {
        selection: selection_stage,
        means: mean_stage,
    }
}

impl Job for FmriJob {
    fn stages(&self) -> &StageList {
        &self.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        // The rounding of the FFT depends on the CPU's vector instructions.
        let policy = SchedulingPolicy {
            is_reproducible: false,
            ..SchedulingPolicy::REPRODUCIBLE
        };
        let mut plan = self.stages.create_plan(&self.layout.spec, policy)?;
        plan.settings = encode_settings("fmri", &self.settings)?;
        // A run without a plan hash did not read the sidecar, so it may have another repetition time.
        plan.accepts_unhashed_journal = !self.has_sidecar;
        plan.inputs = self.layout.inputs.clone();
        plan.outputs = self.output_files.clone();
        plan.result_names = list_result_names();
        plan.store_agents = self.planner.request_store_agents(&self.layout.inputs[0])?;
        self.planner.attach_topology(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let writer = ResultWriter {
            spec: &self.layout.spec,
            image: &self.image,
            outputs,
        };
        let mut summary = self.summarize_input();
        summary
            .lines
            .extend(writer.write_results(&self.result_stages)?);
        Ok(summary)
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        Ok(self.summarize_input().lines)
    }

    fn describe_placement(&self) -> Vec<String> {
        self.layout
            .chain
            .as_ref()
            .map_or_default(OperatorChain::format_diagram)
    }

    /// Most stages need the outputs of the previous one, so they cannot be timed in isolation.
    fn supports_calibration(&self) -> bool {
        false
    }
}
