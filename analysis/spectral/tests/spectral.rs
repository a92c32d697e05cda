//! Compares the transform and the estimators with their definitions, written out for each pair.

use std::convert::Infallible;
use std::f64::consts::TAU;

use corral_common::TileShape;
use corral_simd::{Isa, LANES};
use corral_spectral::{
    ComplexLanes, EpochTaper, EpochTransform, Estimator, OrthogonalCorrelator, PANEL_CHANNELS,
    SpectraShape, WindowSpectra, count_analytic_columns, count_panels,
};
use num_complex::{Complex32, Complex64};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const ESTIMATORS: [Estimator; 6] = [
    Estimator::Coherence,
    Estimator::ImaginaryCoherence,
    Estimator::PhaseLockingValue,
    Estimator::PhaseLagIndex,
    Estimator::WeightedPhaseLagIndex,
    Estimator::DebiasedWeightedPhaseLagIndex,
];

fn generate_noise(count: usize, seed: u64) -> Vec<f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

/// Returns the coefficients of `frames`, indexed by channel and then by bin.
fn transform_epoch(frames: &[f64], length: usize, bins: &[usize], isa: Isa) -> Vec<Vec<Complex64>> {
    let channel_count = frames.len() / length;
    let mut transform = EpochTransform::new(length, EpochTaper::Hann, bins, isa);
    transform.start_epoch(channel_count);
    for chunk in frames.chunks(37 * channel_count) {
        transform.push_frames(chunk);
    }
    let coefficients = transform.finish_epoch().unwrap();
    let list_coefficients = |channel: usize| {
        let panel = &coefficients[channel / PANEL_CHANNELS * bins.len()..][..bins.len()];
        let values = panel
            .iter()
            .map(|bin| bin.get_lane(channel % PANEL_CHANNELS));
        values.map(|[re, im]| Complex64::new(re, im)).collect()
    };
    (0..channel_count).map(list_coefficients).collect()
}

#[test]
fn transform_equals_the_sum_that_defines_it_for_any_length() {
    const CHANNEL_COUNT: usize = 9;
    for length in (4..40).chain([97, 128, 202, 250]) {
        let mut frames = generate_noise(length * CHANNEL_COUNT, length as u64);
        frames.iter_mut().for_each(|sample| *sample += 1e3);
        let bins = Vec::from_iter(1..=length / 2);
        let actual = transform_epoch(&frames, length, &bins, Isa::detect_fastest());
        for channel in [0, CHANNEL_COUNT - 1] {
            let series = Vec::from_iter(frames[channel..].iter().step_by(CHANNEL_COUNT));
            let mean = series.iter().copied().sum::<f64>() / length as f64;
            for (&bin, &actual) in bins.iter().zip(&actual[channel]) {
                let terms = series.iter().enumerate().map(|(frame, &sample)| {
                    let weight = 0.5 - 0.5 * (TAU * frame as f64 / (length - 1) as f64).cos();
                    let angle = -TAU * (bin * frame) as f64 / length as f64;
                    Complex64::from_polar(weight * (sample - mean), angle)
                });
                let expected: Complex64 = terms.sum();
                assert!((actual - expected).norm() < 1e-10, "bin {bin} of {length}");
                assert!(2 * bin != length || actual.im == 0.0);
            }
        }
    }
}

#[test]
fn coefficient_depends_neither_on_other_bins_nor_on_the_instruction_set() {
    let frames = generate_noise(1000 * 3, 1);
    let all = transform_epoch(
        &frames,
        1000,
        &Vec::from_iter(1..=60),
        Isa::detect_fastest(),
    );
    for isa in Isa::list_available() {
        let some = transform_epoch(&frames, 1000, &[17, 18, 19], isa);
        assert_eq!(some[2], all[2][16..19]);
    }
}

#[test]
fn constant_epoch_has_coefficients_of_exactly_zero() {
    let coefficients = transform_epoch(&[0.1; 70], 70, &[1, 2], Isa::detect_fastest());
    assert_eq!(coefficients, [[Complex64::ZERO; 2]]);
}

#[test]
fn slepian_taper_count_equals_that_of_mne() {
    for (length, time_bandwidth, expected) in [(1000, 4.0, 7), (500, 2.0, 3), (100, 0.5, 1)] {
        let taper = EpochTaper::select_slepian(length, time_bandwidth);
        assert_eq!(taper.count_tapers(), expected);
    }
}

/// Random coefficients, in which channel 1 equals channel 0.
struct RandomSpectra {
    shape: SpectraShape,
    noise: Vec<f64>,
}

impl RandomSpectra {
    fn new(taper_count: usize) -> Self {
        let shape = SpectraShape {
            channel_count: 21,
            bin_count: 3,
            epoch_count: 5,
            taper_count,
        };
        let noise = generate_noise(shape.size_bytes() as usize / size_of::<f64>(), 2);
        Self { shape, noise }
    }

    fn get_value(&self, channel: usize, bin: usize, epoch: usize, taper: usize) -> Complex64 {
        let shape = self.shape;
        let series = channel.max(1) * shape.bin_count + bin;
        let index = (series * shape.epoch_count + epoch) * shape.taper_count + taper;
        Complex64::new(self.noise[2 * index], self.noise[2 * index + 1])
    }

    fn load_window(&self, estimator: Estimator, isa: Isa) -> WindowSpectra {
        let shape = self.shape;
        let mut window = WindowSpectra::new(estimator, isa);
        window.resize(shape);
        let panel_len = shape.bin_count * shape.taper_count;
        for epoch in 0..shape.epoch_count {
            let mut coefficients: Vec<ComplexLanes> =
                bytemuck::zeroed_vec(count_panels(shape.channel_count) * panel_len);
            for channel in 0..shape.channel_count {
                for index in 0..panel_len {
                    let bin = index / shape.taper_count;
                    let value = self.get_value(channel, bin, epoch, index % shape.taper_count);
                    coefficients[channel / PANEL_CHANNELS * panel_len + index]
                        .set_lane(channel % PANEL_CHANNELS, [value.re, value.im]);
                }
            }
            window.store_epoch(epoch, 0, &coefficients);
        }
        window.normalize_channels(&mut |channel, _| panic!("channel {channel} is valid"));
        window
    }

    fn list_cross_spectra(&self, row: usize, column: usize, bin: usize) -> Vec<Complex64> {
        let sum_tapers = |epoch| {
            let get_value = |channel, taper| self.get_value(channel, bin, epoch, taper);
            (0..self.shape.taper_count)
                .map(|taper| get_value(column, taper) * get_value(row, taper).conj())
                .sum()
        };
        (0..self.shape.epoch_count).map(sum_tapers).collect()
    }

    fn compute_expected(&self, estimator: Estimator, row: usize, column: usize, bin: usize) -> f64 {
        let sum_power =
            |channel| -> Complex64 { self.list_cross_spectra(channel, channel, bin).iter().sum() };
        let cross = self.list_cross_spectra(row, column, bin);
        let coherency =
            cross.iter().sum::<Complex64>() / (sum_power(row) * sum_power(column)).sqrt();
        let lags = cross.iter().map(|value| value.im);
        let count = cross.len() as f64;
        match estimator {
            Estimator::Coherence => coherency.norm(),
            Estimator::ImaginaryCoherence => coherency.im,
            Estimator::PhaseLockingValue => {
                let phasors = cross.iter().map(|value| value / value.norm());
                phasors.sum::<Complex64>().norm() / count
            }
            _ if [row, column] == [0, 1] => 0.0,
            Estimator::PhaseLagIndex => lags.map(f64::signum).sum::<f64>().abs() / count,
            Estimator::WeightedPhaseLagIndex => {
                lags.clone().sum::<f64>().abs() / lags.map(f64::abs).sum::<f64>()
            }
            Estimator::DebiasedWeightedPhaseLagIndex => {
                let products = corral_common::iterate_pairs(cross.len())
                    .map(|[first, second]| cross[first].im * cross[second].im);
                let products = Vec::from_iter(products);
                products.iter().sum::<f64>() / products.iter().map(|x| x.abs()).sum::<f64>()
            }
        }
    }
}

fn estimate_pairs(window: &WindowSpectra, tile: TileShape) -> (Vec<f64>, Vec<f32>) {
    let mut values = vec![f64::NAN; tile.pair_count()];
    let mut spectra = vec![f32::NAN; window.shape().bin_count * tile.pair_count()];
    let Ok(()) = window.estimate_pairs::<Infallible>(tile, &mut values, &mut spectra, &|| Ok(()));
    (values, spectra)
}

#[test]
fn estimates_equal_their_definitions_in_triangles_and_rectangles() {
    for taper_count in [1, 3] {
        let random = RandomSpectra::new(taper_count);
        for estimator in ESTIMATORS {
            for tile in [TileShape::from(21), TileShape::between(16, 5)] {
                let results = Vec::from_iter(
                    (Isa::list_available().into_iter())
                        .map(|isa| estimate_pairs(&random.load_window(estimator, isa), tile)),
                );
                assert!(results.iter().all(|result| *result == results[0]));
                let (values, spectra) = &results[0];
                for (row, columns, first_pair) in tile.rows() {
                    for (pair, column) in (first_pair..).zip(columns) {
                        let mut sum = 0.0;
                        for (bin, spectrum) in spectra.chunks(values.len()).enumerate() {
                            let expected = random.compute_expected(estimator, row, column, bin);
                            assert!((f64::from(spectrum[pair]) - expected).abs() < 1e-7);
                            sum += expected;
                        }
                        let error = values[pair] - sum / 3.0;
                        assert!(error.abs() < 1e-12, "{estimator:?} of {row} and {column}");
                    }
                }
            }
        }
    }
}

#[test]
fn surrogate_changes_estimates_only_if_channels_are_treated_differently() {
    let isa = Isa::detect_fastest();
    let tile = TileShape::from(21);
    let window = RandomSpectra::new(3).load_window(Estimator::Coherence, isa);
    let (observed, _) = estimate_pairs(&window, tile);
    // Pair 0 has the two equal channels.
    let list_changed_pairs = |surrogate: &WindowSpectra| {
        let (values, _) = estimate_pairs(surrogate, tile);
        Vec::from_iter(
            (0..values.len()).filter(|&pair| (values[pair] - observed[pair]).abs() > 1e-12),
        )
    };
    let pairs_of_channel_0 = Vec::from_iter(0..20);
    let mut surrogate = WindowSpectra::new(Estimator::Coherence, isa);
    surrogate.copy_rotated(&window, &|channel| {
        let step = if channel == 0 { 2.0 } else { 1.0 };
        let angles = (0..5).map(|epoch| f64::from(epoch) * step);
        angles.map(|angle| [angle.cos(), angle.sin()]).collect()
    });
    assert_eq!(list_changed_pairs(&surrogate), pairs_of_channel_0);
    surrogate.copy_permuted(&window, &|channel| match channel {
        0 => vec![0, 1, 2, 3, 4],
        _ => vec![4, 2, 0, 1, 3],
    });
    assert_eq!(list_changed_pairs(&surrogate), pairs_of_channel_0);
}

fn correlate_series(x: &[f64], y: &[f64]) -> f64 {
    let sum_products = |x: &[f64], y: &[f64]| {
        let [x_mean, y_mean] =
            [x, y].map(|series| series.iter().sum::<f64>() / series.len() as f64);
        let products = x.iter().zip(y).map(|(x, y)| (x - x_mean) * (y - y_mean));
        products.sum::<f64>()
    };
    sum_products(x, y) / (sum_products(x, x) * sum_products(y, y)).sqrt()
}

#[test]
fn orthogonal_correlation_equals_its_definition_and_is_zero_for_a_scaled_copy() {
    const FRAME_COUNT: usize = 150;
    let tile = TileShape::from(19);
    let column_count = count_analytic_columns(tile.channel_count());
    let noise = generate_noise(FRAME_COUNT * column_count, 3).into_iter();
    let mut frames = Vec::from_iter(noise.map(|sample| (sample * 1e-20) as f32));
    for frame in frames.chunks_mut(column_count) {
        frame[1] = 0.3 * frame[0];
        frame[LANES + 1] = 0.3 * frame[LANES];
    }
    let get_series = |channel: usize| {
        let column = channel / LANES * 2 * LANES + channel % LANES;
        let values = (frames.chunks(column_count))
            .map(|frame| Complex32::new(frame[column], frame[column + LANES]));
        Vec::from_iter(values.map(|value| Complex64::new(value.re.into(), value.im.into())))
    };
    let correlate = |x: &[Complex64], y: &[Complex64]| {
        let parts = x
            .iter()
            .zip(y)
            .map(|(x, y)| (y * x.conj() / x.norm()).im.abs());
        let envelope = Vec::from_iter(x.iter().map(|x| x.norm()));
        correlate_series(&envelope, &Vec::from_iter(parts)).abs()
    };

    let mut results = Vec::new();
    for (index, isa) in Isa::list_available().into_iter().enumerate() {
        let mut correlator = OrthogonalCorrelator::new(isa);
        correlator.start_epoch(tile);
        for chunk in frames.chunks((100 - 33 * index) * column_count) {
            correlator.push_frames(chunk);
        }
        let mut values = vec![0.0; tile.pair_count()];
        correlator.add_correlations(1.0, &mut values);
        results.push(values);
    }
    assert!(results.iter().all(|values| *values == results[0]));
    assert_eq!(results[0][0], 0.0);
    let pairs = corral_common::iterate_pairs(tile.channel_count());
    for (channels, actual) in pairs.zip(&results[0]).skip(1) {
        let [x, y] = channels.map(get_series);
        let expected = (correlate(&x, &y) + correlate(&y, &x)) / 2.0;
        assert!((actual - expected).abs() < 1e-12, "{channels:?}");
    }
}
