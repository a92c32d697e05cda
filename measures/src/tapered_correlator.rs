//! Weighted correlations in one pass over a window's frames, so the window need not be in memory.
//!
//! With `m` the weighted mean of the preceding frames and `W` their total weight, a frame `x` of
//! weight `w` adds `w W / (W + w) (x - m) (x - m)ᵀ` to the weighted scatter matrix (West, 1979). So the
//! scatter matrix is the uncentered Gram matrix of the frames `sqrt(w W / (W + w)) (x - m)`.

use std::borrow::Cow;

use anyhow::Result;
use corral_common::TileShape;
use corral_correlator::{
    Backend, ChannelDefect, Epilogue, FrameReader, MemoryReader, Sums, split_into_blocks,
};
use corral_simd::{Isa, Real, RealSliceMut};

use crate::taper::Taper;

/// The frames that are passed to the back end at a time. Changing it changes the rounding.
const BLOCK_FRAMES: usize = 512;
/// The [`FrameFactors`] of up to this many frames are kept for the following windows.
const MAX_CACHED_FRAMES: usize = 1 << 18;

/// What the weights contribute to one frame's update.
#[derive(Clone, Copy)]
struct FrameFactors {
    /// `sqrt(w W / (W + w))`.
    scale: f64,
    /// `w / (W + w)`: how far the mean moves toward the frame.
    mean_fraction: f64,
    /// Whether it is the first frame with a positive weight.
    is_anchor: bool,
}

/// The [`FrameFactors`] of consecutive frames of a window.
#[derive(Default)]
struct FactorTable {
    window_frames: usize,
    first_frame: usize,
    factors: Vec<FrameFactors>,
    /// The weight of all frames up to the end of `factors`.
    total_weight: f64,
}

impl FactorTable {
    /// Returns the factors from `frame` on, of which there is at least one. `frame` is 0, or follows a
    /// frame of the previous call.
    fn get_factors(
        &mut self,
        taper: &Taper,
        window_frames: usize,
        frame: usize,
    ) -> &[FrameFactors] {
        if window_frames != self.window_frames || frame < self.first_frame {
            *self = Self {
                window_frames,
                ..Self::default()
            };
        }
        if frame == self.first_frame + self.factors.len() {
            self.first_frame = frame;
            self.factors.clear();
            let frames = frame..window_frames.min(frame + MAX_CACHED_FRAMES);
            for weight in taper.compute_weights(frames, window_frames) {
                let previous_weight = self.total_weight;
                self.total_weight += weight;
                let mean_fraction = if weight > 0.0 {
                    weight / self.total_weight
                } else {
                    0.0
                };
                self.factors.push(FrameFactors {
                    scale: (mean_fraction * previous_weight).sqrt(),
                    mean_fraction,
                    is_anchor: weight > 0.0 && previous_weight == 0.0,
                });
            }
        }
        &self.factors[frame - self.first_frame..]
    }
}

/// Correlates one tapered window at a time. Its back end multiplies values of type `V`.
pub(crate) struct TaperedCorrelator<'a, V> {
    taper: Cow<'a, Taper>,
    backend: Box<dyn Backend<V>>,
    isa: Isa,
    shape: TileShape,
    /// Allocated by the first window of each shape.
    sums: Option<Sums>,
    table: FactorTable,
    window_frames: usize,
    pushed_frames: usize,
    /// The first frame with a positive weight. Subtracting it keeps a constant channel's mean exact.
    anchors: Vec<f64>,
    /// The weighted means of the pushed frames, minus `anchors`.
    means: Vec<f64>,
    /// Starts with the scaled frames that the back end has not yet received.
    block: Vec<V>,
}

impl<'a, V: Real> TaperedCorrelator<'a, V> {
    pub fn new(taper: &'a Taper, backend: Box<dyn Backend<V>>, isa: Isa) -> Self {
        Self {
            taper: Cow::Borrowed(taper),
            backend,
            isa,
            shape: 0.into(),
            sums: None,
            table: FactorTable::default(),
            window_frames: 0,
            pushed_frames: 0,
            anchors: Vec::new(),
            means: Vec::new(),
            block: Vec::new(),
        }
    }

    /// Makes later windows use `taper`.
    pub fn replace_taper(&mut self, taper: Taper) {
        self.taper = Cow::Owned(taper);
        self.table = FactorTable::default();
    }

    /// Returns the shape of the current window.
    pub fn shape(&self) -> TileShape {
        self.shape
    }

    /// Returns the length of the current window.
    pub fn frame_count(&self) -> usize {
        self.window_frames
    }

    /// Writes each pair's correlation over the first `frame_count` frames of `reader`.
    pub fn correlate_frames(
        &mut self,
        reader: &mut dyn FrameReader<V>,
        shape: TileShape,
        frame_count: usize,
        values: &mut [f64],
    ) -> Result<()> {
        self.start_window(shape, frame_count)?;
        for block in split_into_blocks(0..frame_count as u64, BLOCK_FRAMES) {
            self.push_frames(reader.read_frames(block)?)?;
        }
        self.finish_window(values)?;
        Ok(())
    }

    /// Starts a window of `frame_count` frames, in which the pairs of `shape` are correlated.
    pub fn start_window(&mut self, shape: TileShape, frame_count: usize) -> Result<()> {
        match &mut self.sums {
            Some(sums) if shape == self.shape => self.backend.clear_sums(sums)?,
            _ => self.sums = Some(self.backend.create_sums(shape)?),
        }
        self.shape = shape;
        self.window_frames = frame_count;
        self.pushed_frames = 0;
        self.anchors = vec![0.0; shape.channel_count()];
        self.means = vec![0.0; shape.channel_count()];
        self.block
            .resize(BLOCK_FRAMES * shape.channel_count(), V::zeroed());
        Ok(())
    }

    /// Adds the window's next `frames`, which are in time-major order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, mut frames: &[T]) -> Result<()> {
        let channel_count = self.means.len();
        while !frames.is_empty() {
            let block_offset = self.pushed_frames % BLOCK_FRAMES;
            let factors =
                self.table
                    .get_factors(&self.taper, self.window_frames, self.pushed_frames);
            let frame_count = (frames.len() / channel_count)
                .min(BLOCK_FRAMES - block_offset)
                .min(factors.len());
            let (samples, remaining) = frames.split_at(frame_count * channel_count);
            let targets = &mut self.block[block_offset * channel_count..];
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    scale_frames(
                        samples,
                        factors,
                        &mut self.anchors,
                        &mut self.means,
                        targets,
                    )
                },
            );
            frames = remaining;
            self.pushed_frames += frame_count;

            let block_frames = block_offset + frame_count;
            if block_frames == BLOCK_FRAMES || self.pushed_frames == self.window_frames {
                let mut reader = MemoryReader {
                    frames: &self.block,
                    channel_count,
                };
                let sums = self.sums.as_mut().expect("a window has been started");
                self.backend
                    .accumulate_span(&mut reader, 0..block_frames as u64, sums)?;
            }
        }
        Ok(())
    }

    /// Writes each pair's correlation, once every frame is pushed. Returns the channels whose pairs
    /// are NaN.
    pub fn finish_window(&mut self, values: &mut [f64]) -> Result<Vec<(usize, ChannelDefect)>> {
        let sums = self.sums.as_mut().expect("a window has been started");
        let output = RealSliceMut::F64(values);
        self.backend
            .apply_epilogue(Epilogue::UncenteredCorrelation, sums, output)
    }
}

/// Writes each frame's scaled deviation from `means` to `targets`, and then updates `means`.
#[inline(always)]
fn scale_frames<T: Copy + Into<f64>, V: Real>(
    samples: &[T],
    factors: &[FrameFactors],
    anchors: &mut [f64],
    means: &mut [f64],
    targets: &mut [V],
) {
    let channel_count = means.len();
    let anchors = &mut anchors[..channel_count];
    let frames = samples.chunks_exact(channel_count).zip(factors);
    for ((frame, factors), target) in frames.zip(targets.chunks_exact_mut(channel_count)) {
        if factors.is_anchor {
            for (anchor, &sample) in anchors.iter_mut().zip(frame) {
                *anchor = sample.into();
            }
        }
        for channel in 0..channel_count {
            let deviation = frame[channel].into() - anchors[channel] - means[channel];
            means[channel] += factors.mean_fraction * deviation;
            target[channel] = V::from_f64(factors.scale * deviation);
        }
    }
}
