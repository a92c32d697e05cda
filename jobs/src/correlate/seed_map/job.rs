//! The coordinator's side of a seed map.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_common::{bail_usage, format_count};
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{CommittedOutputs, OutputFile, Plan, Summary};
use corral_dataset::{Finding, FindingKind, ImageMapWriter, Recording, Sphere};
use corral_results::npy::{self, NpyFile};
use corral_results::series::{
    SEED_IMAGE_FILE, SEED_MAP_FILE, SEED_SERIES_FILE, SERIES_SAMPLES_FILE,
};
use corral_results::{CHANNELS_FILE, ResultMetadata, WINDOWS_FILE};
use corral_store::Input;

use super::kernels::{SeedMapQuality, SeedMapSpec};
use super::stages::{SeedMapStage, SeedSeriesStage};
use super::tables::SeedMapTables;
use crate::correlate::cleaning::plan::CleaningPlan;
use crate::correlate::cleaning::results::{
    decode_blob, describe_quality, write_array, write_sample_indices,
};
use crate::correlate::describe::describe_windows;
use crate::correlate::length::SampleRate;
use crate::correlate::settings::CorrelateSettings;
use crate::correlate::time_span::{clip_to_time_span, describe_time_span};
use crate::correlate::windows::Windows;
use crate::pipeline::{Job, StageHandle, StageList, encode_settings};
use crate::placement::Planner;

/// A seed map of one recording.
pub struct SeedMapJob {
    settings: CorrelateSettings,
    recording: Recording,
    windows: Windows,
    cleaning: Arc<CleaningPlan>,
    spec: SeedMapSpec,
    /// The whole recording, and the columns that contain the sphere.
    input: Input,
    seed_input: Input,
    /// The summary's line on the seed.
    seed_description: String,
    output: OutputFile,
    stages: StageList,
    seed_stage: StageHandle,
    map_stage: StageHandle,
    planner: Planner,
}

impl SeedMapJob {
    /// Plans the map of `sphere` for the result of [`CorrelateSettings::open_recording`].
    pub fn from_recording(
        mut settings: CorrelateSettings,
        sphere: Sphere,
        (mut recording, input): (Recording, Input),
        planner: &Planner,
    ) -> Result<Self> {
        // A row of a manifest may have added events.
        settings.check_cleaning()?;
        settings.check_recording(&recording)?;
        let channels = sphere.select_channels(&recording)?;
        let selection = settings.select_time(&recording)?;
        clip_to_time_span(&mut recording, &settings.source)?;
        let mut windows = settings.resolve_windows(&recording, &selection)?;
        let cleaning = Arc::new(CleaningPlan::new(
            &mut settings.cleaning,
            &settings.conditioning,
            &recording,
            &input,
            &mut windows,
        )?);
        ensure!(
            cleaning.segments.len() == 1,
            "--seed-sphere needs a recording without gaps, and this one has {}",
            cleaning.segments.len() - 1
        );
        let window_count = windows.window_count();
        if ImageMapWriter::from_recording(&recording, window_count).is_none() {
            bail_usage!(
                "--seed-sphere writes NIfTI-1, which cannot hold {} of this grid",
                format_count(window_count, "window")
            );
        }

        let columns = channels[0]..channels[channels.len() - 1] + 1;
        // The seed's input follows those of the cleaning, the second of which is the recording.
        let index_offset = cleaning.spec.input_count as usize - 1;
        let seed_input = input
            .select_columns(columns.clone(), index_offset)
            .context("--seed-sphere cannot read the sphere's voxels apart from the others")?;
        let voxels = format_count(channels.len() as u64, "voxel");
        let channel_count = recording.info.channels.len() as u64;
        let header = npy::encode_header("<f4", &[window_count, channel_count]);
        let header_bytes = header.len() as u64;
        let mut stages = StageList::default();
        let seed_stage = stages.add_stage(SeedSeriesStage {
            plan: cleaning.clone(),
            channels,
            columns,
        });
        let map_stage = stages.add_stage(SeedMapStage {
            plan: cleaning.clone(),
            seed: seed_stage,
            window_count,
            channel_count,
            header_bytes,
        });
        Ok(Self {
            spec: build_spec(&cleaning, &windows, settings.measure.fisher_z),
            settings,
            recording,
            windows,
            cleaning,
            input,
            seed_input,
            seed_description: format!("seed: the mean of {voxels} within {sphere}"),
            output: OutputFile {
                name: SEED_MAP_FILE.to_owned(),
                size_bytes: header_bytes + window_count * channel_count * size_of::<f32>() as u64,
                header,
                is_intermediate: false,
                is_readable: false,
            },
            stages,
            seed_stage,
            map_stage,
            planner: planner.clone(),
        })
    }

    fn describe_job(&self) -> Summary {
        let recording = &self.recording;
        let sample_rate = SampleRate(recording.sample_rate);
        let mut lines = vec![format!(
            "{} x {} of {}",
            format_count(recording.info.channels.len() as u64, "voxel"),
            sample_rate.format_frames(recording.frame_count()),
            self.cleaning.spec.dtype
        )];
        lines.extend(describe_time_span(recording, &self.settings.source));
        lines.extend(
            self.settings
                .conditioning
                .format_description(recording.sample_rate),
        );
        lines.extend_from_slice(&self.cleaning.description);
        lines.push(describe_windows(&self.settings, &self.windows, sample_rate));
        lines.push(self.seed_description.clone());
        if self.spec.fisher_z {
            lines.push("the values are Fisher's z".to_owned());
        }
        let mut summary = Summary::from(lines);
        summary.add_findings(recording.info.findings.clone());
        summary.add_findings(self.windows.findings.clone());
        summary
    }

    /// Writes the seed's series, and returns a finding if it is of no use in some windows.
    fn write_seed_series(&self, outputs: &CommittedOutputs) -> Result<Option<Finding>> {
        let mut seed = vec![0.0_f64; self.spec.retained_frame_count];
        let mut blob = outputs.open_blob(self.seed_stage.partition_id(0));
        blob.read_exact(cast_slice_mut(&mut seed))?;
        let samples = Vec::from_iter(seed.iter().map(|&sample| sample as f32));
        let shape = [write_sample_indices(outputs, &self.cleaning)?];
        write_array(outputs, SEED_SERIES_FILE, "<f4", &shape, &|file| {
            Ok(file.write_all(cast_slice(&samples))?)
        })?;
        let is_unusable = |window: &&[f64]| {
            window.iter().all(|&sample| sample == window[0])
                || window.iter().any(|sample| sample.is_nan())
        };
        let windows = self.spec.windows.iter().map(|frames| &seed[frames.clone()]);
        let window_count = windows.filter(is_unusable).count() as u64;
        let message = format!(
            "NaN throughout {}, where the seed is constant or not finite: check that it is in the brain",
            format_count(window_count, "window")
        );
        Ok((window_count > 0).then(|| Finding::new(FindingKind::FlatChannels, message)))
    }

    fn write_image(&self, outputs: &CommittedOutputs) -> Result<()> {
        let writer = ImageMapWriter::from_recording(&self.recording, self.windows.window_count())
            .expect("the grid was checked when the job was planned");
        let array = NpyFile::open(&outputs.result_path(SEED_MAP_FILE))?
            .with_context(|| format!("{SEED_MAP_FILE} is missing"))?;
        writer.write_file(&outputs.result_path(SEED_IMAGE_FILE), |window| {
            let values = array.read_row::<f32>(window)?.into_iter();
            Ok(values
                .map(|value| if value.is_nan() { 0.0 } else { value })
                .collect())
        })
    }
}

fn build_spec(cleaning: &CleaningPlan, windows: &Windows, fisher_z: bool) -> SeedMapSpec {
    let censored = &cleaning.spec.censored;
    let segment_rows = censored.locate_rows(&cleaning.segments[0].frames);
    let get_offset = |row: u64| (row - segment_rows.start) as usize;
    let locate_window = |window| {
        let rows = censored.locate_rows(&windows.window_span(window).frames);
        get_offset(rows.start)..get_offset(rows.end)
    };
    SeedMapSpec {
        cleaning: cleaning.spec.clone(),
        windows: (0..windows.window_count()).map(locate_window).collect(),
        retained_frame_count: get_offset(segment_rows.end),
        fisher_z,
    }
}

impl Job for SeedMapJob {
    fn stages(&self) -> &StageList {
        &self.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        let mut plan = self
            .stages
            .create_plan(&self.spec, SchedulingPolicy::REPRODUCIBLE)?;
        plan.settings = encode_settings("correlate", &self.settings)?;
        // A stored run is compared only by the keys that the request has.
        plan.settings["start_s"] = self.settings.source.options.start_seconds.into();
        plan.metadata = serde_json::to_value(ResultMetadata {
            rate_hz: self.recording.sample_rate,
            y_points_up: self.recording.y_points_up,
            quantity: if self.spec.fisher_z { "z" } else { "r" }.to_owned(),
            ..ResultMetadata::default()
        })?;
        plan.store_agents = self.planner.request_store_agents(&self.input)?;
        plan.inputs = self.cleaning.list_inputs();
        plan.inputs.push(self.seed_input.clone());
        plan.outputs = vec![self.output.clone()];
        let names = [
            SEED_IMAGE_FILE,
            SEED_MAP_FILE,
            SEED_SERIES_FILE,
            SERIES_SAMPLES_FILE,
            WINDOWS_FILE,
            CHANNELS_FILE,
        ];
        plan.result_names = names.map(str::to_owned).into();
        self.planner.attach_topology(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let recording = &self.recording;
        let blobs = self
            .map_stage
            .partition_ids()
            .map(|id| decode_blob(outputs, id));
        let blocks = blobs.collect::<Result<Vec<SeedMapQuality>>>()?;
        let tables = SeedMapTables::new(&blocks, recording, &self.windows)?;
        let censored = self.cleaning.get_scrubbed_frames();
        tables.write_windows(outputs, recording, &self.windows, censored)?;
        let (channels_result, image_result) = rayon::join(
            || tables.write_channels(outputs, recording),
            || self.write_image(outputs),
        );
        channels_result.and(image_result)?;

        let mut summary = self.describe_job();
        summary.add_findings(self.write_seed_series(outputs)?);
        summary.add_findings(tables.list_findings());
        let raw_quality = Vec::from_iter(blocks.into_iter().map(|block| block.raw));
        summary.add_findings(describe_quality(
            &raw_quality,
            &self.cleaning,
            &recording.info.channels,
        ));
        Ok(summary)
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        Ok(self.describe_job().lines)
    }
}
