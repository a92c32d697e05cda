//! Features of voxel time series. All features of [`LANES`] voxels are computed together, while
//! their series are in the cache.

use std::array::from_fn;
use std::f64::consts::{FRAC_PI_2, SQRT_2};
use std::iter::once;
use std::str::FromStr;

use corral_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::lanes::{LANES, LaneVector};
use crate::median::compute_median_and_mad;
use crate::spectrum::{Periodogram, SpectralFeatures};

/// The probability that a Gaussian series has any sample above the outlier limit.
const OUTLIER_PROBABILITY: f64 = 0.001;
/// A series is a straight line if its squared residuals are below this fraction of its variance.
const LINEAR_RESIDUAL_FRACTION: f64 = 1e-22;

/// One voxel's features, indexed by `Feature as usize`.
pub type FeatureValues = [f32; Feature::ALL.len()];

/// A statistic of a voxel's time series. Spectral features use the linearly detrended series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// The mean.
    Mean,
    /// The unbiased sample variance.
    Variance,
    /// The third standardised moment.
    Skewness,
    /// The excess kurtosis.
    Kurtosis,
    /// The number of times that the series crosses a level, by default its mean.
    Crossings,
    /// The least-squares slope, per second.
    Trend,
    /// The number of samples that are improbably far from the median.
    Outliers,
    /// The frequency with the most power, in Hz.
    PeakFrequency,
    /// The fraction of the power that is at the peak frequency.
    PeakFraction,
    /// The power-weighted mean frequency, in Hz.
    Centroid,
    /// The spectral entropy, normalised to the range 0 to 1.
    Entropy,
    /// The fractional amplitude of low-frequency fluctuations (0.01 to 0.08 Hz).
    Falff,
}

impl Feature {
    /// Every feature in index order, with its name in flags and result files.
    pub const ALL: [(Self, &str); 12] = [
        (Self::Mean, "mean"),
        (Self::Variance, "variance"),
        (Self::Skewness, "skewness"),
        (Self::Kurtosis, "kurtosis"),
        (Self::Crossings, "crossings"),
        (Self::Trend, "trend"),
        (Self::Outliers, "outliers"),
        (Self::PeakFrequency, "peak_frequency"),
        (Self::PeakFraction, "peak_fraction"),
        (Self::Centroid, "centroid"),
        (Self::Entropy, "entropy"),
        (Self::Falff, "falff"),
    ];

    /// Returns this feature's coordinate for clustering: its value, or for the variance its root.
    pub fn compute_coordinate(self, values: &FeatureValues) -> f32 {
        let value = values[self as usize];
        if self == Self::Variance {
            value.sqrt()
        } else {
            value
        }
    }
}

impl FromStr for Feature {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let requested_name = text.trim().to_lowercase().replace('-', "_");
        match Self::ALL.iter().find(|(_, name)| *name == requested_name) {
            Some(&(feature, _)) => Ok(feature),
            None => {
                let names = Self::ALL.map(|(_, name)| name).join(", ");
                Err(format!("unknown feature {text:?}: expected any of {names}"))
            }
        }
    }
}

/// Computes the features of series of one length, and counts the outliers in each volume.
pub struct FeatureExtractor {
    repetition_seconds: f64,
    /// The level for [`Feature::Crossings`], or `None` for each series' mean.
    crossing_level: Option<f64>,
    /// The distance from the median beyond which a sample is an outlier, in median absolute
    /// deviations.
    outlier_limit: f64,
    periodogram: Periodogram,
    /// The current series, with each lane sorted.
    sorted: Vec<LaneVector>,
    /// One lane of the current series, detrended.
    residuals: Vec<f64>,
    /// For each volume, the number of outliers among all series so far.
    pub outlier_counts: Vec<u32>,
}

/// Sums over time. The powers are those of the samples' deviations from the mean.
#[derive(Default)]
struct SeriesSums {
    squares: LaneVector,
    cubes: LaneVector,
    fourth_powers: LaneVector,
    /// The deviations, weighted by [`iter_centred_times`].
    time_weighted: LaneVector,
    crossing_counts: LaneVector,
}

impl FeatureExtractor {
    /// Creates an extractor for series of `volume_count` samples, `repetition_seconds` apart.
    /// `crossing_level` defaults to each series' mean.
    pub fn new(volume_count: usize, repetition_seconds: f64, crossing_level: Option<f64>) -> Self {
        let z_limit = find_normal_upper_quantile(OUTLIER_PROBABILITY / volume_count as f64);
        Self {
            repetition_seconds,
            crossing_level,
            outlier_limit: z_limit * FRAC_PI_2.sqrt(),
            periodogram: Periodogram::new(volume_count, repetition_seconds),
            sorted: Vec::new(),
            residuals: Vec::new(),
            outlier_counts: vec![0; volume_count],
        }
    }

    /// Returns the features of each lane of `series`, or `None` for a lane that is not finite.
    ///
    /// All features of a constant lane are 0, except for the mean. Unused lanes must be constant,
    /// so that they add nothing to [`Self::outlier_counts`].
    pub fn extract_features(
        &mut self,
        series: &[LaneVector],
        isa: Isa,
    ) -> [Option<FeatureValues>; LANES] {
        let mut features = [None; LANES];
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let mut totals = [0.0; LANES];
                for samples in series {
                    totals = from_fn(|lane| totals[lane] + samples[lane]);
                }
                let means = totals.map(|total| total / series.len() as f64);
                let sums = self.compute_sums(series, means);
                let outlier_counts = self.count_outliers(series, means);
                for lane in (0..LANES).filter(|&lane| means[lane].is_finite()) {
                    let mut values = [0.0; Feature::ALL.len()];
                    let varies = self.sorted[0][lane] < self.sorted[series.len() - 1][lane];
                    if varies {
                        values = self.finalize_lane(
                            series,
                            lane,
                            means[lane],
                            &sums,
                            outlier_counts[lane],
                        );
                    } else {
                        values[Feature::Mean as usize] = means[lane];
                    }
                    features[lane] = Some(values.map(|value| value as f32));
                }
            },
        );
        features
    }

    #[inline(always)]
    fn compute_sums(&self, series: &[LaneVector], means: LaneVector) -> SeriesSums {
        let mut sums = SeriesSums::default();
        let levels = self.crossing_level.map_or(means, |level| [level; LANES]);
        let previous_samples = once(&series[0]).chain(series);
        for (time, (samples, previous)) in
            iter_centred_times(series.len()).zip(series.iter().zip(previous_samples))
        {
            for lane in 0..LANES {
                let deviation = samples[lane] - means[lane];
                let square = deviation * deviation;
                sums.squares[lane] += square;
                sums.cubes[lane] += square * deviation;
                sums.fourth_powers[lane] += square * square;
                sums.time_weighted[lane] += time * deviation;
                let crosses = (samples[lane] >= levels[lane]) != (previous[lane] >= levels[lane]);
                sums.crossing_counts[lane] += if crosses { 1.0 } else { 0.0 };
            }
        }
        sums
    }

    /// Returns each lane's outlier count. Also fills `self.sorted` and adds to
    /// `self.outlier_counts`.
    #[inline(always)]
    fn count_outliers(&mut self, series: &[LaneVector], means: LaneVector) -> [u32; LANES] {
        series.clone_into(&mut self.sorted);
        let (medians, mads) = compute_median_and_mad(&mut self.sorted);
        let limits: LaneVector = from_fn(|lane| {
            if mads[lane] > 0.0 && means[lane].is_finite() {
                self.outlier_limit * mads[lane]
            } else {
                f64::INFINITY
            }
        });
        let mut lane_counts = [0; LANES];
        for (samples, volume_outliers) in series.iter().zip(&mut self.outlier_counts) {
            let is_outlier: [u32; LANES] =
                from_fn(|lane| ((samples[lane] - medians[lane]).abs() > limits[lane]).into());
            lane_counts = from_fn(|lane| lane_counts[lane] + is_outlier[lane]);
            *volume_outliers += is_outlier.iter().sum::<u32>();
        }
        lane_counts
    }

    /// Returns the features of a lane that is not constant, in the order of [`Feature::ALL`].
    #[inline(always)]
    fn finalize_lane(
        &mut self,
        series: &[LaneVector],
        lane: usize,
        mean: f64,
        sums: &SeriesSums,
        outlier_count: u32,
    ) -> [f64; Feature::ALL.len()] {
        let count = series.len() as f64;
        let second_moment = sums.squares[lane] / count;
        let third_moment = sums.cubes[lane] / count;
        let fourth_moment = sums.fourth_powers[lane] / count;
        let variance = second_moment * count / (count - 1.0);
        let skewness = third_moment / (second_moment * second_moment.sqrt());
        let kurtosis = fourth_moment / (second_moment * second_moment) - 3.0;
        let slope = sums.time_weighted[lane] * 12.0 / (count * (count * count - 1.0));

        self.residuals.clear();
        self.residuals.extend(
            series
                .iter()
                .zip(iter_centred_times(series.len()))
                .map(|(samples, time)| samples[lane] - mean - slope * time),
        );
        let is_linear = self
            .residuals
            .iter()
            .all(|residual| residual * residual <= LINEAR_RESIDUAL_FRACTION * second_moment);
        let spectral = if is_linear {
            SpectralFeatures::default()
        } else {
            self.periodogram.compute_features(&mut self.residuals)
        };
        [
            mean,
            variance,
            skewness,
            kurtosis,
            sums.crossing_counts[lane],
            slope / self.repetition_seconds,
            outlier_count.into(),
            spectral.peak_frequency_hz,
            spectral.peak_fraction,
            spectral.centroid_hz,
            spectral.entropy,
            spectral.falff,
        ]
    }
}

/// Yields each sample's index relative to the middle of the series.
#[inline(always)]
fn iter_centred_times(sample_count: usize) -> impl Iterator<Item = f64> {
    (0..sample_count as i32).map(move |index| f64::from(index) - (sample_count - 1) as f64 / 2.0)
}

/// Returns the value that a standard normal variable exceeds with `probability`, by bisection.
fn find_normal_upper_quantile(probability: f64) -> f64 {
    let mut low = 0.0;
    let mut high = 40.0;
    for _ in 0..64 {
        let middle = (low + high) / 2.0;
        if libm::erfc(middle / SQRT_2) / 2.0 > probability {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
