//! Channels with zero mean and unit norm, whose dot products are their correlations.
//!
//! The sum of a channel's correlations is then one dot product, with the sum of all channels.

use bytemuck::Pod;
use corral_simd::{Isa, LANES};

use super::channel_block::{ChannelBlock, Frames};
use crate::cpu::microkernel::{FrameBlock, count_panels};

/// Adding and subtracting this rounds a sample to a multiple of 2⁻³⁰. Up to 2²³ such samples have
/// an exact sum in `f64`, which therefore does not depend on the division into blocks.
const ROUNDING_BIAS: f64 = (3 << 21) as f64;

/// The standardized samples of one panel of channels, with one lane per channel.
#[derive(Default)]
pub(super) struct StandardizedPanel {
    /// One vector per frame. A lane is all zeros unless it `is_valid`.
    pub samples: Vec<[f64; LANES]>,
    /// Each channel's sum of squares about its mean, in the unit of the input.
    pub energies: [f64; LANES],
    /// False for constant, non-finite and invalid channels, and for lanes past the last channel.
    pub is_valid: [bool; LANES],
}

impl StandardizedPanel {
    /// Replaces the samples with those of `panel` of `block`.
    pub fn load_panel(&mut self, block: &ChannelBlock, panel: usize, isa: Isa) {
        self.samples.resize(block.frame_count(), [0.0; LANES]);
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let sums = match &block.frames {
                    Frames::Integer(frames) => self.load_differences(frames, block, panel),
                    Frames::F32(frames) => self.load_differences(frames, block, panel),
                    Frames::F64(frames) => self.load_differences(frames, block, panel),
                };
                self.subtract_means(sums);
                for (lane, &energy) in self.energies.iter().enumerate() {
                    let channel = panel * LANES + lane;
                    self.is_valid[lane] = channel < block.channel_count
                        && energy > 0.0
                        && energy.is_finite()
                        && !block.invalid_channels.contains(&channel);
                }
                self.normalize_samples();
            },
        );
    }

    /// Loads the differences from the first frame, which are exactly zero for a constant channel.
    /// Returns their sums.
    #[inline(always)]
    fn load_differences<T: Pod + Into<f64>>(
        &mut self,
        frames: &[T],
        block: &ChannelBlock,
        panel: usize,
    ) -> [f64; LANES] {
        let frames = FrameBlock {
            frames,
            channel_count: block.channel_count,
        };
        let first = frames.load_vector(0, panel);
        let mut sums = [0.0; LANES];
        for (frame, target) in self.samples.iter_mut().enumerate() {
            let samples = frames.load_vector(frame, panel);
            let mut differences = [0.0; LANES];
            for lane in 0..LANES {
                differences[lane] = samples[lane].into() - first[lane].into();
                sums[lane] += differences[lane];
            }
            *target = differences;
        }
        sums
    }

    /// Centers the samples, and computes their energies.
    #[inline(always)]
    fn subtract_means(&mut self, sums: [f64; LANES]) {
        let frame_count = self.samples.len() as f64;
        let means = sums.map(|sum| sum / frame_count);
        let mut energies = [0.0; LANES];
        for samples in &mut self.samples {
            for lane in 0..LANES {
                samples[lane] -= means[lane];
                energies[lane] += samples[lane] * samples[lane];
            }
        }
        self.energies = energies;
    }

    #[inline(always)]
    fn normalize_samples(&mut self) {
        let scales = self.energies.map(|energy| energy.sqrt().recip());
        for samples in &mut self.samples {
            for lane in 0..LANES {
                samples[lane] *= scales[lane];
            }
        }
        for lane in (0..LANES).filter(|&lane| !self.is_valid[lane]) {
            for samples in &mut self.samples {
                samples[lane] = 0.0;
            }
        }
    }
}

/// The sum of the standardized samples of a set of channels, in one window.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StandardizedSum {
    /// The number of channels in the sum. It leaves out those whose correlations are NaN.
    pub channel_count: u64,
    /// One value per frame. It may be empty if `channel_count` is 0.
    pub samples: Vec<f64>,
}

impl StandardizedSum {
    /// Sums the channels of `block`.
    pub fn from_block(block: &ChannelBlock, isa: Isa) -> Self {
        let mut standardized = StandardizedPanel::default();
        let mut lane_sums = vec![[0.0; LANES]; block.frame_count()];
        let mut channel_count = 0;
        for panel in 0..count_panels(block.channel_count) {
            standardized.load_panel(block, panel, isa);
            channel_count += standardized.is_valid.map(u64::from).iter().sum::<u64>();
            let samples = standardized.samples.as_flattened();
            for (sum, sample) in lane_sums.as_flattened_mut().iter_mut().zip(samples) {
                *sum += (sample + ROUNDING_BIAS) - ROUNDING_BIAS;
            }
        }
        Self {
            channel_count,
            samples: lane_sums.iter().map(|sums| sums.iter().sum()).collect(),
        }
    }

    /// Adds the channels of `other`. The result does not depend on the order of the additions.
    pub fn merge(&mut self, other: &Self) {
        self.channel_count += other.channel_count;
        self.samples.resize(other.samples.len(), 0.0);
        for (sum, sample) in self.samples.iter_mut().zip(&other.samples) {
            *sum += sample;
        }
    }

    /// Returns, for each channel of `block`, the sum of its correlations with the other channels in
    /// this sum, which must include the block. The value is 0 for a channel that was left out.
    pub fn sum_correlations(&self, block: &ChannelBlock, isa: Isa) -> Vec<f64> {
        let mut standardized = StandardizedPanel::default();
        let mut correlation_sums = Vec::new();
        for panel in 0..count_panels(block.channel_count) {
            standardized.load_panel(block, panel, isa);
            let mut sums = [0.0; LANES];
            for (samples, total) in standardized.samples.iter().zip(&self.samples) {
                for lane in 0..LANES {
                    sums[lane] += samples[lane] * (total - samples[lane]);
                }
            }
            correlation_sums.extend(sums);
        }
        correlation_sums.truncate(block.channel_count);
        correlation_sums
    }
}
