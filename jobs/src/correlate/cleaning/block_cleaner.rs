//! Reads and cleans one segment of one block of channels, on an agent.

use std::ops::Range;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_dataset::Dtype;
use corral_signal::cleaning::{Chunk, CleaningSteps, SegmentCleaner};
use corral_signal::{ChannelRange, QualityFlag};
use corral_simd::{Isa, LANES};
use serde::{Deserialize, Serialize};

use super::censoring::CensoredFrames;
use crate::pipeline::InputHandle;

/// One frame of a group of channels.
pub type GroupFrame = [f64; LANES];
/// Receives the cleaned frames of one chunk of the group that starts at a column of the block.
pub type VisitGroup<'a> = &'a mut dyn FnMut(usize, &[GroupFrame]) -> Result<()>;

/// What the tasks that clean one recording share.
#[derive(Clone, Serialize, Deserialize)]
pub struct CleaningSpec {
    pub steps: CleaningSteps,
    pub censored: CensoredFrames,
    /// The type of the raw samples.
    pub dtype: Dtype,
    /// The raw values at which the converter saturates.
    pub saturation_limits: Option<[f64; 2]>,
    /// The number of the job's inputs that cleaning reads.
    pub input_count: u32,
}

impl CleaningSpec {
    /// Creates the cleaner of the segment `frames`.
    pub fn create_cleaner(
        &self,
        frames: &Range<u64>,
        basis: Vec<[f64; 2]>,
        isa: Isa,
    ) -> SegmentCleaner<'_> {
        let get_offset = |frame: &u64| (frame - frames.start) as usize;
        let censored = self.censored.select_within(frames).iter().map(get_offset);
        SegmentCleaner::new(
            &self.steps,
            get_offset(&frames.end),
            censored.collect(),
            basis,
            isa,
        )
    }
}

/// The part of a task that names one segment of consecutive channels.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockInput {
    /// The frames of the segment.
    pub frames: Range<u64>,
    /// Each channel's gain and offset, as `f64`.
    pub calibrations: InputHandle,
    /// The basis of the segment's confounds, if it has any.
    pub basis: InputHandle,
    /// The segment's rows of an input that has only these channels.
    pub samples: InputHandle,
}

impl BlockInput {
    /// Reads the calibrations, and creates the segment's cleaner.
    pub fn read_parameters<'a>(
        &self,
        spec: &'a CleaningSpec,
        context: &mut TaskContext,
        isa: Isa,
    ) -> Result<(Vec<[f64; 2]>, SegmentCleaner<'a>)> {
        let calibrations = context.read_blob(self.calibrations.get_range(context)?)?;
        let basis = match self.basis.get_ranges(context)? {
            [range] => context.read_blob(range)?,
            _ => Vec::new(),
        };
        Ok((calibrations, spec.create_cleaner(&self.frames, basis, isa)))
    }
}

/// The problems that the cleaned samples no longer show. Channels are counted within the block.
#[derive(Default, Serialize, Deserialize)]
pub struct BlockQuality {
    pub clipped_channels: Vec<usize>,
    /// The channels whose ΔF/F is undefined somewhere.
    pub invalid_baseline_channels: Vec<usize>,
}

impl BlockQuality {
    /// Returns the maximum encoded size for `channel_count` channels.
    pub fn compute_max_bytes(channel_count: usize) -> u64 {
        2 * (channel_count as u64 + 1) * size_of::<u64>() as u64
    }
}

/// One thread's cleaner of blocks.
pub struct BlockCleaner<'a> {
    spec: &'a CleaningSpec,
    isa: Isa,
    /// The stored samples of the current chunk.
    bytes: Vec<u8>,
    series: Vec<GroupFrame>,
}

impl<'a> BlockCleaner<'a> {
    /// Creates a cleaner with empty buffers.
    pub fn new(spec: &'a CleaningSpec, isa: Isa) -> Self {
        Self {
            spec,
            isa,
            bytes: Vec::new(),
            series: Vec::new(),
        }
    }

    /// Calls `visit` for each group of the first chunk, in order, and then for the next chunk's.
    pub fn clean_block(
        &mut self,
        input: &BlockInput,
        context: &mut TaskContext,
        visit: VisitGroup,
    ) -> Result<BlockQuality> {
        let spec = self.spec;
        let (calibrations, mut cleaner) = input.read_parameters(spec, context, self.isa)?;
        let column_count = calibrations.len();
        let create_group = |values| {
            (
                cleaner.create_group(values),
                ChannelRange::<f64>::new(LANES),
            )
        };
        let mut groups = Vec::from_iter(calibrations.chunks(LANES).map(create_group));
        let chunks = spec
            .steps
            .list_chunks((input.frames.end - input.frames.start) as usize);
        if chunks.len() > 1 && spec.steps.removes_trend {
            for chunk in &chunks {
                self.read_chunk(input, chunk, column_count, context)?;
                for (index, (group, _)) in groups.iter_mut().enumerate() {
                    self.load_group(index * LANES, column_count);
                    cleaner.fit_trend(chunk, &mut self.series, group);
                }
            }
        }
        for chunk in &chunks {
            self.read_chunk(input, chunk, column_count, context)?;
            for (index, (group, ranges)) in groups.iter_mut().enumerate() {
                context.check_cancelled()?;
                self.load_group(index * LANES, column_count);
                let margin = chunk.frames.start - chunk.input_frames.start;
                let frames = &self.series[margin..][..chunk.frames.len()];
                ranges.add_frames(frames.as_flattened(), self.isa);
                cleaner.clean_chunk(chunk, &mut self.series, group);
                visit(index * LANES, &self.series)?;
            }
        }

        let mut quality = BlockQuality::default();
        for (first_column, (group, ranges)) in (0..).step_by(LANES).zip(&groups) {
            for (lane, flag) in ranges.detect_quality_flags(spec.saturation_limits) {
                if flag == QualityFlag::Clipped {
                    quality.clipped_channels.push(first_column + lane);
                }
            }
            let columns = (first_column..column_count).zip(group.has_invalid_baseline);
            let invalid = columns.filter_map(|(column, is_invalid)| is_invalid.then_some(column));
            quality.invalid_baseline_channels.extend(invalid);
        }
        Ok(quality)
    }

    fn read_chunk(
        &mut self,
        input: &BlockInput,
        chunk: &Chunk,
        column_count: usize,
        context: &mut TaskContext,
    ) -> Result<()> {
        let frame_count = chunk.input_frames.len();
        let start = input.frames.start + chunk.input_frames.start as u64;
        let input_index = input.samples.get_range(context)?.input_index;
        self.bytes
            .resize(frame_count * column_count * self.spec.dtype.size_bytes(), 0);
        context.read_rows(
            input_index,
            start..start + frame_count as u64,
            &mut self.bytes,
        )
    }

    /// Converts up to [`LANES`] columns of the current chunk. The other lanes are 0.
    fn load_group(&mut self, first_column: usize, column_count: usize) {
        let dtype = self.spec.dtype;
        let sample_bytes = dtype.size_bytes();
        let lane_count = LANES.min(column_count - first_column);
        let rows = self.bytes.chunks_exact(column_count * sample_bytes);
        self.series.clear();
        self.series.resize(rows.len(), [0.0; LANES]);
        for (frame, row) in self.series.iter_mut().zip(rows) {
            let samples = &row[first_column * sample_bytes..][..lane_count * sample_bytes];
            dtype.convert_to_f64(samples, &mut frame[..lane_count]);
        }
    }
}
