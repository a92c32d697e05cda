//! The cleaned series, as the recording that the stages after cleaning read.

use std::sync::{Arc, OnceLock};

use corral_coordinator::{OutputFile, OutputRanges, OutputView, Plan, PlannedFile};
use corral_dataset::{Dtype, Encoding, Recording};
use corral_store::Input;

use super::plan::CleaningPlan;
use super::stored_series::{SeriesLayout, StoredSeries};

/// The name of the intermediate file.
const CLEANED_FILE: &str = "cleaned";

/// A recording whose samples the cleaning stage has yet to write.
pub struct CleanedRecording {
    pub plan: CleaningPlan,
    /// The raw recording's metadata, with the cleaned series as its dataset. That has no rows for
    /// censored frames: see [`super::censoring`].
    pub recording: Recording,
    /// The same dataset.
    pub input: Input,
    layout: Arc<SeriesLayout>,
    file: Arc<PlannedFile>,
    /// The file's index among the job's outputs, which [`Self::extend_plan`] sets.
    output_index: OnceLock<usize>,
}

impl CleanedRecording {
    /// Describes the result of applying `plan` to `raw`.
    pub fn new(plan: CleaningPlan, raw: &Recording) -> Self {
        let censored = &plan.spec.censored;
        let rows = plan
            .segments
            .iter()
            .map(|segment| censored.locate_rows(&segment.frames));
        let layout = Arc::new(SeriesLayout::new(
            rows,
            raw.dataset.shape(),
            plan.block_channels,
        ));
        let file = Arc::<PlannedFile>::default();
        let mut recording = raw.clone();
        recording.dataset = Arc::new(StoredSeries::new(layout.clone(), file.clone()));
        recording.encoding = Encoding::little_endian(Dtype::Float32);
        recording.saturation_limits = None;
        let info = &mut recording.info;
        let channels = info
            .channels
            .iter_mut()
            .chain(&mut info.reference_only_channels);
        for (channel, &level) in channels.zip(&plan.subtracted_levels) {
            channel.gain = 1.0;
            channel.offset = level;
        }
        Self {
            plan,
            input: Input::from_dataset(recording.dataset.clone()),
            recording,
            layout,
            file,
            output_index: OnceLock::new(),
        }
    }

    /// Appends the cleaning's inputs and its file to `plan`. The inputs that `plan` has so far must
    /// be [`Self::input`] and its blocks of columns.
    pub fn extend_plan(&self, plan: &mut Plan) {
        plan.output_views.push(OutputView {
            output_index: *self.output_index.get_or_init(|| plan.outputs.len()),
            input_indices: 0..plan.inputs.len() as u32,
            file: self.file.clone(),
        });
        plan.inputs.extend(self.plan.list_inputs());
        plan.outputs.push(OutputFile {
            name: CLEANED_FILE.to_owned(),
            size_bytes: self.layout.size_bytes(),
            header: Vec::new(),
            is_intermediate: true,
            is_readable: false,
        });
    }

    /// Returns where `block` of the segment at `segment_index` is stored.
    pub fn locate_block(&self, segment_index: usize, block: usize) -> OutputRanges {
        let output_index = self
            .output_index
            .get()
            .expect("a job is planned before it runs");
        let bytes = self
            .layout
            .locate_block(segment_index, self.plan.get_block_columns(block));
        OutputRanges(vec![(*output_index, bytes)])
    }
}
