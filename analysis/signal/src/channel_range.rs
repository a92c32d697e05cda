//! Each channel's range over a span of raw samples, for detecting flat and clipped channels.
//!
//! A channel is clipped if it reaches a saturation limit of the ADC, or if it has a *plateau* (a
//! group of four equal samples) at its own minimum or maximum. The quantized peak of a smooth wave
//! can also be a plateau. An integer-valued plateau therefore counts only if the channel changes
//! somewhere faster than any sine wave with such a peak could.

use std::array::from_fn;
use std::hint::black_box;
use std::io::{self, Write};

use bytemuck::{cast_slice, cast_slice_mut};
use corral_simd::Isa;

use crate::raw_sample::RawSample;

/// Frames are examined in groups of this many, counted from the start of a span.
const GROUP_FRAMES: usize = 4;
/// Frames scanned per set of channels: few enough that their cache lines stay in L1.
const CHUNK_FRAMES: usize = 16 * GROUP_FRAMES;

/// A problem with a channel's samples. The discriminants are stored in task outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QualityFlag {
    /// All samples are equal.
    Flat,
    /// A sample is NaN or infinite.
    NonFinite,
    /// The signal saturates.
    Clipped,
    /// The window has no spikes. Task outputs use 3 and 4 for other records.
    Silent = 5,
    /// The recording has spikes, but at less than the minimum firing rate.
    Inactive,
}

// The statistics, in serialized order. Those before `MAX` are minima, and the others are maxima.
/// The smallest sample.
const MIN: usize = 0;
/// The smallest value of any plateau.
const MIN_PLATEAU: usize = 1;
/// The largest sample.
const MAX: usize = 2;
/// The largest value of any plateau.
const MAX_PLATEAU: usize = 3;
/// The largest range within one group.
const MAX_RANGE: usize = 4;
/// Positive if any sample is not finite.
const NON_FINITE: usize = 5;
const STATISTIC_COUNT: usize = 6;

/// The range statistics of each channel over a span of frames.
pub struct ChannelRange<T> {
    /// Indexed by statistic, and then by channel.
    statistics: [Vec<T>; STATISTIC_COUNT],
}

impl<T: RawSample> ChannelRange<T> {
    /// [`Self::add_frames`] takes a multiple of this many frames, except at the end of a span.
    pub const GROUP_FRAMES: u64 = GROUP_FRAMES as u64;

    /// Creates the statistics of zero frames.
    pub fn new(channel_count: usize) -> Self {
        let mut range = Self {
            statistics: from_fn(|_| vec![T::MAX; channel_count]),
        };
        range.clear();
        range
    }

    /// The size in memory, which is also the serialized size.
    pub fn size_bytes(channel_count: usize) -> usize {
        STATISTIC_COUNT * channel_count * size_of::<T>()
    }

    /// Resets the statistics to zero frames.
    pub fn clear(&mut self) {
        for (index, values) in self.statistics.iter_mut().enumerate() {
            values.fill(if index < MAX { T::MAX } else { T::MIN });
        }
    }

    /// Adds the frames that `other` has seen.
    pub fn merge(&mut self, other: &Self) {
        for (index, (targets, sources)) in self
            .statistics
            .iter_mut()
            .zip(&other.statistics)
            .enumerate()
        {
            for (target, &source) in targets.iter_mut().zip(sources) {
                *target = if index < MAX {
                    min(*target, source)
                } else {
                    max(*target, source)
                };
            }
        }
    }

    /// Serializes the statistics.
    pub fn write_to(&self, writer: &mut dyn Write) -> io::Result<()> {
        for values in &self.statistics {
            writer.write_all(cast_slice(values))?;
        }
        Ok(())
    }

    /// Replaces the statistics with serialized ones. `read_exact` must fill its argument with the
    /// next bytes.
    pub fn read_from<E>(
        &mut self,
        mut read_exact: impl FnMut(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for values in &mut self.statistics {
            read_exact(cast_slice_mut(values))?;
        }
        Ok(())
    }

    /// Updates the statistics with `frames`, which are in time-major order.
    pub fn add_frames(&mut self, frames: &[T], isa: Isa) {
        let channel_count = self.channel_count();
        // With more than one register per statistic, they would not all fit in the registers.
        let max_lanes = channel_count.min((isa.register_bytes() / size_of::<T>()).max(8));
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for chunk in frames.chunks(CHUNK_FRAMES * channel_count) {
                    match max_lanes {
                        32.. => self.scan_chunk::<32>(chunk),
                        16.. => self.scan_chunk::<16>(chunk),
                        8.. => self.scan_chunk::<8>(chunk),
                        _ => self.scan_chunk::<1>(chunk),
                    }
                }
            },
        );
    }

    /// Yields each channel that has a problem. `saturation_limits` are the ADC's lowest and highest
    /// sample values, if they are known.
    pub fn detect_quality_flags(
        &self,
        saturation_limits: Option<[f64; 2]>,
    ) -> impl Iterator<Item = (usize, QualityFlag)> {
        (0..self.channel_count()).filter_map(move |channel| {
            let flag = self.classify_channel(channel, saturation_limits)?;
            Some((channel, flag))
        })
    }

    fn channel_count(&self) -> usize {
        self.statistics[MIN].len()
    }

    fn classify_channel(
        &self,
        channel: usize,
        saturation_limits: Option<[f64; 2]>,
    ) -> Option<QualityFlag> {
        let statistics: [f64; STATISTIC_COUNT] =
            from_fn(|index| self.statistics[index][channel].into());
        let min = statistics[MIN];
        let max = statistics[MAX];
        if statistics[NON_FINITE] > 0.0 {
            return Some(QualityFlag::NonFinite);
        }
        if min == max {
            return Some(QualityFlag::Flat);
        }
        let is_saturated = saturation_limits.is_some_and(|[low, high]| min == low || max == high);
        let is_steep = statistics[MAX_RANGE] * statistics[MAX_RANGE] > 8.0 * (max - min);
        let is_clipped_at =
            |plateau: f64, extreme: f64| plateau == extreme && (extreme.fract() != 0.0 || is_steep);
        let is_clipped = is_saturated
            || is_clipped_at(statistics[MIN_PLATEAU], min)
            || is_clipped_at(statistics[MAX_PLATEAU], max);
        is_clipped.then_some(QualityFlag::Clipped)
    }

    /// Scans `frames`, `LANES` channels at a time.
    #[inline(always)]
    fn scan_chunk<const LANES: usize>(&mut self, frames: &[T]) {
        let channel_count = self.channel_count();
        for nominal_start in (0..channel_count).step_by(LANES) {
            // Scanning a sample twice changes nothing, so the last channels overlap to fill the
            // lanes.
            let first_channel = nominal_start.min(channel_count - LANES);
            let load_vector = |values: &[T]| -> [T; LANES] {
                *values[first_channel..]
                    .first_chunk()
                    .expect("LANES is at most the channel count")
            };
            let mut statistics: [[T; LANES]; STATISTIC_COUNT] =
                from_fn(|index| load_vector(&self.statistics[index]));
            let mut groups = frames.chunks_exact(GROUP_FRAMES * channel_count);
            for group in &mut groups {
                let vectors = [
                    load_vector(group),
                    load_vector(&group[channel_count..]),
                    load_vector(&group[2 * channel_count..]),
                    load_vector(&group[3 * channel_count..]),
                ];
                update_ranges(&mut statistics, vectors, true);
                // Without this store, the compiler splits floating-point statistics into scalars.
                if LANES > 1 {
                    black_box(statistics);
                }
            }
            for frame in groups.remainder().chunks_exact(channel_count) {
                update_ranges(&mut statistics, [load_vector(frame); GROUP_FRAMES], false);
            }
            for (stored, vector) in self.statistics.iter_mut().zip(statistics) {
                stored[first_channel..first_channel + LANES].copy_from_slice(&vector);
            }
        }
    }
}

/// Updates `statistics` with one group. `is_complete_group` is false for a single repeated frame.
#[inline(always)]
fn update_ranges<T: RawSample, const LANES: usize>(
    statistics: &mut [[T; LANES]; STATISTIC_COUNT],
    group: [[T; LANES]; GROUP_FRAMES],
    is_complete_group: bool,
) {
    let [a, b, c, d] = group;
    let group_min = zip_lanes(zip_lanes(a, b, min), zip_lanes(c, d, min), min);
    let group_max = zip_lanes(zip_lanes(a, b, max), zip_lanes(c, d, max), max);
    let plateau_or = |default: T| {
        zip_lanes(group_min, group_max, |low, high| {
            if is_complete_group & (low == high) {
                low
            } else {
                default
            }
        })
    };
    statistics[MIN] = zip_lanes(statistics[MIN], group_min, min);
    statistics[MAX] = zip_lanes(statistics[MAX], group_max, max);
    statistics[MIN_PLATEAU] = zip_lanes(statistics[MIN_PLATEAU], plateau_or(T::MAX), min);
    statistics[MAX_PLATEAU] = zip_lanes(statistics[MAX_PLATEAU], plateau_or(T::MIN), max);
    let group_range = zip_lanes(group_max, group_min, T::saturating_sub);
    statistics[MAX_RANGE] = zip_lanes(statistics[MAX_RANGE], group_range, max);
    // x − x is NaN if x is not finite, and zero otherwise. `min` ignores a second argument of NaN.
    let subtract = |x, y| zip_lanes(x, y, T::saturating_sub);
    let zero_or_nan = subtract(
        subtract(subtract(a, a), subtract(b, b)),
        subtract(subtract(c, c), subtract(d, d)),
    );
    let flags = zip_lanes([T::MAX; LANES], zero_or_nan, min);
    statistics[NON_FINITE] = zip_lanes(statistics[NON_FINITE], flags, max);
}

/// Applies `operation` lane-wise. The compiler vectorizes several short loops, but not one long
/// one.
#[inline(always)]
fn zip_lanes<T: Copy, const LANES: usize>(
    mut a: [T; LANES],
    b: [T; LANES],
    operation: impl Fn(T, T) -> T,
) -> [T; LANES] {
    for lane in 0..LANES {
        a[lane] = operation(a[lane], b[lane]);
    }
    a
}

#[inline(always)]
fn min<T: PartialOrd>(a: T, b: T) -> T {
    if b < a { b } else { a }
}

#[inline(always)]
fn max<T: PartialOrd>(a: T, b: T) -> T {
    if b > a { b } else { a }
}
