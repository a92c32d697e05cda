//! The job spec of the seismic jobs, and the reading of traces on an agent.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use corral_agent::TaskContext;
use corral_dataset::segy::{Extent, SegyLayout, Survey, TraceHeader};
use corral_proto::RowRange;
use corral_seismic::{FrequencyBand, RmsVelocity, SurfaceGrid, VelocityGrid, VolumeGrid};
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

/// The approximate number of bytes that a kernel reads at a time.
pub const READ_BATCH_BYTES: usize = 256 << 10;

/// What agents need to know to stack or migrate.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SeismicSpec {
    /// One per input of traces. A migration's velocity model is the input after these.
    pub(super) files: Vec<TraceFile>,
    pub(super) grid: SurfaceGrid,
    /// Which of a trace's coordinates selects its grid node.
    pub(super) position: TracePosition,
    /// The samples of the section at each node: times for a stack, and depths for an image.
    pub(super) samples_per_node: usize,
    /// Whether each node also sums one divisor per sample: the live fold, or the illumination.
    pub(super) has_divisors: bool,
    pub(super) method: SeismicMethod,
}

/// One SEG-Y input, whose rows are traces.
#[derive(Clone, Serialize, Deserialize)]
pub struct TraceFile {
    pub path: PathBuf,
    pub layout: SegyLayout,
    /// The sources of all the shots in a stack by receiver. Empty for any other file.
    pub simultaneous_sources: Vec<[f64; 2]>,
}

/// The parameters of one of the two commands.
#[derive(Clone, Serialize, Deserialize)]
pub enum SeismicMethod {
    Stack(StackSpec),
    Migrate(MigrationSpec),
}

/// The parameters of a stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct StackSpec {
    pub velocity: Option<RmsVelocity>,
    /// The time of the stack's first sample.
    pub start_seconds: f64,
    pub interval_seconds: f64,
}

/// The parameters of a migration.
#[derive(Clone, Serialize, Deserialize)]
pub struct MigrationSpec {
    pub image_grid: VolumeGrid,
    /// The grid of the model input, which holds slowness as float32.
    pub model_grid: VelocityGrid,
    pub frequencies: FrequencyBand,
    /// The peak frequency of the source wavelet. `None` for a post-stack migration.
    pub ricker_peak_hz: Option<f64>,
    pub source_delay_seconds: f64,
}

impl MigrationSpec {
    pub fn is_pre_stack(&self) -> bool {
        self.ricker_peak_hz.is_some()
    }
}

/// Which coordinates are taken as a trace's location.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TracePosition {
    Receiver,
    Source,
    /// Halfway between the source and the receiver.
    ComputedMidpoint,
    /// The midpoint field of the trace header.
    HeaderMidpoint,
}

impl TracePosition {
    pub fn get_coordinates(self, header: &TraceHeader) -> [f64; 2] {
        match self {
            Self::Receiver => header.receiver,
            Self::Source => header.source,
            Self::ComputedMidpoint => header.computed_midpoint(),
            Self::HeaderMidpoint => header.midpoint,
        }
    }

    /// Returns the bounding box of these coordinates over `survey`.
    pub fn get_extent(self, survey: &Survey) -> Extent {
        match self {
            Self::Receiver => survey.receivers,
            Self::Source => survey.sources,
            Self::ComputedMidpoint => survey.computed_midpoints,
            Self::HeaderMidpoint => survey.midpoints,
        }
    }
}

impl SeismicSpec {
    /// Returns the number of sums at each node, not counting its fold.
    pub(super) fn values_per_node(&self) -> usize {
        if self.has_divisors {
            2 * self.samples_per_node
        } else {
            self.samples_per_node
        }
    }

    /// Returns the index of a trace's node, or `None` if the trace is off the grid.
    pub(super) fn find_trace_node(&self, header: &TraceHeader) -> Option<usize> {
        self.grid
            .find_nearest_node(self.position.get_coordinates(header))
    }

    /// Returns the nodes of the sources that produced a shot of one input: its simultaneous sources
    /// if it has any, and otherwise `shot_source`. Sources off the grid are omitted.
    pub(super) fn find_source_nodes(&self, input_index: u32, shot_source: [f64; 2]) -> Vec<usize> {
        let sources = match &self.files[input_index as usize].simultaneous_sources[..] {
            [] => &[shot_source],
            simultaneous_sources => simultaneous_sources,
        };
        sources
            .iter()
            .filter_map(|&source| self.grid.find_nearest_node(source))
            .collect()
    }

    /// Returns the size of the traces in `range`, including their headers.
    pub(super) fn count_trace_bytes(&self, range: &RowRange) -> u64 {
        (range.end - range.start)
            * self.files[range.input_index as usize].layout.trace_bytes() as u64
    }

    /// Reads the slowness values of a migration's model input, which every task may read.
    pub(super) fn read_model_slowness(
        &self,
        migration: &MigrationSpec,
        context: &mut TaskContext,
    ) -> Result<Vec<f32>> {
        let cell_count: usize = migration.model_grid.size.iter().product();
        context.read_blob(&RowRange::new(
            self.files.len() as u32,
            0..4 * cell_count as u64,
        ))
    }

    /// Calls `visit` with the header and samples of each live trace in `range`.
    pub(super) fn for_each_trace(
        &self,
        range: &RowRange,
        context: &mut TaskContext,
        isa: Isa,
        mut visit: impl FnMut(TraceHeader, &[f32]),
    ) -> Result<()> {
        let TraceFile { path, layout, .. } = &self.files[range.input_index as usize];
        let trace_bytes = layout.trace_bytes();
        let traces_per_batch = (READ_BATCH_BYTES / trace_bytes).max(1) as u64;
        let mut samples = vec![0.0_f32; layout.sample_count];
        context.for_each_batch(
            range,
            trace_bytes,
            traces_per_batch,
            |first_index, bytes: &[u8]| {
                for (trace_number, trace) in
                    (first_index + 1..).zip(bytes.chunks_exact(trace_bytes))
                {
                    let header = layout.parse_trace_header(trace);
                    if !header.is_live() {
                        continue;
                    }
                    let mut is_finite = true;
                    isa.dispatch_simd(
                        #[inline(always)]
                        || {
                            layout.decode_trace(&header, trace, &mut samples);
                            for sample in &samples {
                                is_finite &= sample.is_finite();
                            }
                        },
                    );
                    ensure!(
                        is_finite,
                        "trace {trace_number} of {} has a sample that is not finite",
                        path.display()
                    );
                    visit(header, &samples);
                }
                Ok(())
            },
        )
    }
}
