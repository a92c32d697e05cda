//! The discrete Fourier transform of an epoch of any length, at selected bins only.
//!
//! It is one step of Cooley and Tukey's factorization, `length = radix * stride`. The frames
//! `offset + stride * step` are transformed for each offset, at only those residues modulo the radix
//! that the bins have. Each bin is then a sum over the offsets. For B bins, a sample takes about
//! `min(B, radix / 2) + 4 B / radix` multiply-adds. For a usual band that is less than a whole FFT.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use corral_simd::Isa;

use crate::lanes::{ComplexLanes, Lanes, PANEL_CHANNELS, count_panels};
use crate::taper::EpochTaper;

/// Frames that are copied for one panel before the next: few enough that they stay in L1.
const CHUNK_FRAMES: usize = 16;
/// Residues that are transformed together, so that they share their loads.
const GROUP_RESIDUES: usize = 2;
/// The radix suits this many bins, or one bin for every `FRAMES_PER_TYPICAL_BIN` frames if that is
/// more. It must not depend on the actual bins, or their rounding would.
const MIN_TYPICAL_BIN_COUNT: usize = 64;
const FRAMES_PER_TYPICAL_BIN: usize = 32;

/// Transforms one epoch of many channels at a time.
pub struct EpochTransform {
    plan: TransformPlan,
    isa: Isa,
    channel_count: usize,
    /// The epoch's samples so far, indexed by panel and then by frame.
    panels: Vec<Vec<Lanes>>,
    buffers: PanelBuffers,
    coefficients: Vec<ComplexLanes>,
}

struct TransformPlan {
    tapers: Vec<Vec<f64>>,
    /// `exp(-2 pi i n / length)` for each n.
    phasors: Vec<[f64; 2]>,
    radix: usize,
    stride: usize,
    bin_count: usize,
    residues: Vec<Residue>,
}

/// The bins that are congruent to `value` or to `-value` modulo the radix.
struct Residue {
    value: usize,
    /// Each bin's index in the output, and the bin.
    bins: Vec<(usize, usize)>,
}

#[derive(Default)]
struct PanelBuffers {
    /// For each offset and each step up to half the radix, the sum (`re`) and the difference (`im`) of
    /// the tapered samples at that step and at its negative.
    folded: Vec<ComplexLanes>,
    /// For each such step, the phasor of each residue of the current group.
    step_phasors: Vec<[[f64; 2]; GROUP_RESIDUES]>,
    /// For each offset, its transform at each residue of the current group.
    partial_transforms: Vec<[ComplexLanes; GROUP_RESIDUES]>,
}

impl EpochTransform {
    /// Creates the transform of `frame_count` frames, at `bins`, which are in cycles per epoch.
    pub fn new(frame_count: usize, taper: EpochTaper, bins: &[usize], isa: Isa) -> Self {
        let radix = choose_radix(frame_count);
        let mut residue_bins: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
        for (index, &bin) in bins.iter().enumerate() {
            let residue = (bin % radix).min(radix - bin % radix);
            residue_bins.entry(residue).or_default().push((index, bin));
        }
        let residues = residue_bins.into_iter();
        let plan = TransformPlan {
            tapers: taper.compute_weights(frame_count),
            phasors: (0..frame_count)
                .map(|index| compute_phasor(index, frame_count))
                .collect(),
            radix,
            stride: frame_count / radix,
            bin_count: bins.len(),
            residues: residues
                .map(|(value, bins)| Residue { value, bins })
                .collect(),
        };
        Self {
            plan,
            isa,
            channel_count: 0,
            panels: Vec::new(),
            buffers: PanelBuffers::default(),
            coefficients: Vec::new(),
        }
    }

    /// Returns the memory of a transform, apart from its coefficients.
    pub fn estimate_memory_bytes(frame_count: u64, taper: EpochTaper, channel_count: usize) -> u64 {
        // The buffers of one panel and the phasors are smaller than this many more panels.
        const BUFFER_PANEL_COUNT: usize = 7;
        let panel_count = count_panels(channel_count) + BUFFER_PANEL_COUNT;
        let frame_bytes =
            panel_count * size_of::<Lanes>() + taper.count_tapers() * size_of::<f64>();
        frame_count.saturating_mul(frame_bytes as u64)
    }

    /// Starts an epoch of `channel_count` channels.
    pub fn start_epoch(&mut self, channel_count: usize) {
        self.channel_count = channel_count;
        self.panels.resize(count_panels(channel_count), Vec::new());
        for panel in &mut self.panels {
            panel.clear();
            panel.reserve_exact(self.plan.phasors.len());
        }
    }

    /// Appends `frames`, which are in time-major order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, frames: &[T]) {
        let channel_count = self.channel_count;
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                for chunk in frames.chunks(CHUNK_FRAMES * channel_count) {
                    for (index, panel) in self.panels.iter_mut().enumerate() {
                        for frame in chunk.chunks_exact(channel_count) {
                            panel.push(Lanes::load(&frame[index * PANEL_CHANNELS..]));
                        }
                    }
                }
            },
        );
    }

    /// Subtracts each channel's mean, and returns the coefficients, indexed by panel, by bin and
    /// then by taper. Returns `None` unless exactly one epoch of frames was pushed.
    pub fn finish_epoch(&mut self) -> Option<&[ComplexLanes]> {
        let Self { plan, buffers, .. } = self;
        if self.panels.first()?.len() != plan.phasors.len() {
            return None;
        }
        let panel_len = plan.bin_count * plan.tapers.len();
        self.coefficients
            .resize(self.panels.len() * panel_len, ComplexLanes::ZERO);
        let step_count = plan.radix / 2 + 1;
        buffers
            .folded
            .resize(plan.stride * step_count, ComplexLanes::ZERO);
        buffers.step_phasors.resize(step_count, Default::default());
        buffers
            .partial_transforms
            .resize(plan.stride, [ComplexLanes::ZERO; GROUP_RESIDUES]);
        let outputs = self.coefficients.chunks_exact_mut(panel_len);
        for (samples, coefficients) in self.panels.iter().zip(outputs) {
            self.isa.dispatch_simd(
                #[inline(always)]
                || plan.transform_panel(samples, buffers, coefficients),
            );
        }
        Some(&self.coefficients)
    }
}

impl TransformPlan {
    #[inline(always)]
    fn transform_panel(
        &self,
        samples: &[Lanes],
        buffers: &mut PanelBuffers,
        coefficients: &mut [ComplexLanes],
    ) {
        let mean = compute_mean(samples);
        for (taper_index, weights) in self.tapers.iter().enumerate() {
            self.fold_samples(samples, mean, weights, &mut buffers.folded);
            for group in self.residues.chunks(GROUP_RESIDUES) {
                self.transform_offsets(group, buffers);
                for (member, residue) in group.iter().enumerate() {
                    for &(index, bin) in &residue.bins {
                        coefficients[index * self.tapers.len() + taper_index] =
                            self.sum_offsets(&buffers.partial_transforms, member, bin);
                    }
                }
            }
        }
    }

    /// Fills [`PanelBuffers::folded`]. The cosines need only the sums, and the sines the differences.
    #[inline(always)]
    fn fold_samples(
        &self,
        samples: &[Lanes],
        mean: Lanes,
        weights: &[f64],
        folded: &mut [ComplexLanes],
    ) {
        for (offset, row) in folded.chunks_exact_mut(self.radix / 2 + 1).enumerate() {
            for (step, target) in row.iter_mut().enumerate() {
                let frame = offset + self.stride * step;
                let sample = (samples[frame] - mean) * Lanes::splat(weights[frame]);
                if step == 0 || 2 * step == self.radix {
                    target.re = sample;
                    target.im = Lanes::ZERO;
                } else {
                    let frame = offset + self.stride * (self.radix - step);
                    let mirrored = (samples[frame] - mean) * Lanes::splat(weights[frame]);
                    target.re = sample + mirrored;
                    target.im = sample - mirrored;
                }
            }
        }
    }

    /// Fills [`PanelBuffers::partial_transforms`] for the residues of `group`.
    #[inline(always)]
    fn transform_offsets(&self, group: &[Residue], buffers: &mut PanelBuffers) {
        for (member, residue) in group.iter().enumerate() {
            let mut index = 0;
            for phasors in &mut buffers.step_phasors {
                phasors[member] = self.phasors[index];
                index = self.advance_phase(index, residue.value * self.stride);
            }
        }
        let rows = buffers.folded.chunks_exact(buffers.step_phasors.len());
        for (row, target) in rows.zip(&mut buffers.partial_transforms) {
            let mut sums = [ComplexLanes::ZERO; GROUP_RESIDUES];
            for (folded, phasors) in row.iter().zip(&buffers.step_phasors) {
                for (sum, &[cosine, sine]) in sums.iter_mut().zip(phasors) {
                    sum.re = sum.re.add_product(folded.re, Lanes::splat(cosine));
                    sum.im = sum.im.add_product(folded.im, Lanes::splat(sine));
                }
            }
            *target = sums;
        }
    }

    /// Returns the coefficient at `bin`, whose residue is the `member` of the current group.
    #[inline(always)]
    fn sum_offsets(
        &self,
        partial_transforms: &[[ComplexLanes; GROUP_RESIDUES]],
        member: usize,
        bin: usize,
    ) -> ComplexLanes {
        // The phasors times the real parts of the partial transforms, and times the imaginary parts.
        let mut real_sum = ComplexLanes::ZERO;
        let mut imaginary_sum = ComplexLanes::ZERO;
        let mut index = 0;
        for transforms in partial_transforms {
            let value = transforms[member];
            let phasor = ComplexLanes::splat(self.phasors[index]);
            real_sum.re = real_sum.re.add_product(value.re, phasor.re);
            real_sum.im = real_sum.im.add_product(value.re, phasor.im);
            imaginary_sum.re = imaginary_sum.re.add_product(value.im, phasor.re);
            imaginary_sum.im = imaginary_sum.im.add_product(value.im, phasor.im);
            index = self.advance_phase(index, bin);
        }
        // The transform of a real signal at a negative residue is the conjugate.
        let is_conjugate = 2 * (bin % self.radix) > self.radix;
        let imaginary_sum =
            imaginary_sum.scale(Lanes::splat(if is_conjugate { -1.0 } else { 1.0 }));
        ComplexLanes {
            re: real_sum.re - imaginary_sum.im,
            im: real_sum.im + imaginary_sum.re,
        }
    }

    /// Returns `index + increment` modulo the length. Both are less than the length.
    #[inline(always)]
    fn advance_phase(&self, index: usize, increment: usize) -> usize {
        let sum = index + increment;
        sum.min(sum.wrapping_sub(self.phasors.len()))
    }
}

/// Returns the mean. For a constant channel it is exactly the sample, so its coefficients are 0.
#[inline(always)]
fn compute_mean(samples: &[Lanes]) -> Lanes {
    let first = samples[0];
    let mut sum = Lanes::ZERO;
    for &sample in samples {
        sum = sum + (sample - first);
    }
    first + sum / Lanes::splat(samples.len() as f64)
}

/// Returns the divisor of `length` with which a typical number of bins takes the least time.
fn choose_radix(length: usize) -> usize {
    let bin_count = MIN_TYPICAL_BIN_COUNT.max(length / FRAMES_PER_TYPICAL_BIN);
    let count_products =
        |radix: &usize| bin_count.min(radix / 2 + 1) * length + 4 * bin_count * (length / radix);
    let divisors = (1..=length).filter(|&radix| length.is_multiple_of(radix));
    divisors.min_by_key(count_products).unwrap_or(1)
}

/// Returns `exp(-2 pi i index / length)`. Half a turn is exact, so that the coefficient at the Nyquist
/// frequency is real.
fn compute_phasor(index: usize, length: usize) -> [f64; 2] {
    if 2 * index == length {
        return [-1.0, 0.0];
    }
    let (sine, cosine) = libm::sincos(TAU * index as f64 / length as f64);
    [cosine, -sine]
}
