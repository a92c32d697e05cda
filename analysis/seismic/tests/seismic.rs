//! Comparisons with closed forms.

use std::f64::consts::{PI, TAU};

use corral_seismic::{
    FrequencyBand, Gather, Migrator, Moveout, PaddedVelocityModel, RmsVelocity, SurfaceGrid,
    TraceConditioner, TraceFilters, TraceTransformer, VelocityGrid, VolumeGrid,
    compute_ricker_spectrum,
};
use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const INTERVAL_SECONDS: f64 = 0.004;
const LINE: SurfaceGrid = SurfaceGrid {
    origin: [0.0; 2],
    spacing: [10.0; 2],
    size: [101, 1],
    is_line: true,
};

/// Evaluates a 15 Hz Ricker wavelet.
fn evaluate_ricker(time: f64) -> f64 {
    let u = (PI * 15.0 * time).powi(2);
    (1.0 - 2.0 * u) * (-u).exp()
}

/// Returns a one-second trace with a wavelet at `arrival` seconds.
fn generate_trace(arrival: f64) -> Vec<f32> {
    (0..250)
        .map(|index| evaluate_ricker(f64::from(index) * INTERVAL_SECONDS - arrival) as f32)
        .collect()
}

#[test]
fn transform_of_a_delayed_ricker_wavelet_is_its_closed_form() {
    let band = FrequencyBand::new(250, INTERVAL_SECONDS, [0.0, 40.0]);
    let mut spectrum = vec![Default::default(); band.bins.len()];
    TraceTransformer::new(&band).accumulate_spectrum(
        &generate_trace(0.3),
        -0.3,
        band.bins.clone(),
        &mut spectrum,
    );
    assert_eq!(band.bins, 1..81);
    for (bin, actual) in band.bins.clone().zip(spectrum) {
        assert!(
            (actual
                - compute_ricker_spectrum(15.0, band.bin_frequency_hz(bin), INTERVAL_SECONDS)
                    as f32)
                .norm()
                < 1e-4
        );
    }
}

#[test]
fn resampling_keeps_low_frequencies_and_removes_aliasing_ones() {
    for output_interval in [1000, 2500, 6000] {
        let burst = |time: f64| {
            if output_interval > 4000 {
                (TAU * 110.0 * time).sin() * (-((time - 0.5) / 0.1).powi(2)).exp()
            } else {
                0.0
            }
        };
        let samples = (0..250)
            .map(|index| f64::from(index) * INTERVAL_SECONDS)
            .map(|time| evaluate_ricker(time - 0.5) + burst(time))
            .collect();
        let output = TraceConditioner::new(
            &TraceFilters {
                gain: Some(2.0),
                ..TraceFilters::default()
            },
            250,
            [4000.0, f64::from(output_interval)],
        )
        .unwrap()
        .condition_trace(samples, 1.0);
        assert_eq!(output.len(), 249 * 4000 / output_interval as usize + 1);
        for (time, actual) in (0..)
            .map(|index| f64::from(index * output_interval) * 1e-6)
            .zip(output)
        {
            assert!(
                (actual - evaluate_ricker(time - 0.5) * (time + 1.0).powi(2)).abs() < 1e-6,
                "{output_interval}"
            );
        }
    }
}

#[test]
fn moveout_maps_hyperbola_to_its_apex_and_mutes_stretched_samples() {
    let mut moveout = Moveout::new(
        Some(&RmsVelocity(vec![[0.2, 1000.0], [1.0, 3000.0]])),
        0.0,
        INTERVAL_SECONDS,
        250,
    );
    let mut sums = vec![0.0; 250];
    let mut fold = vec![0.0; 250];
    // 0.6 s at 2000 m/s is 0.68 s at an offset of 640 m.
    moveout.stack_trace(
        &generate_trace(0.68),
        0.0,
        640.0,
        &mut sums,
        &mut fold,
        Isa::detect_fastest(),
    );
    assert!((sums[150] - 1.0).abs() < 1e-6);
    assert_eq!(
        [fold[90], fold[100], fold[240], fold[249]],
        [0.0, 1.0, 1.0, 0.0]
    );
}

#[test]
fn bilinear_weights_and_trilinear_slowness_are_exact_on_a_slope() {
    let grid = SurfaceGrid {
        origin: [5.0, -7.0],
        spacing: [3.0, 4.0],
        size: [6, 5],
        is_line: false,
    };
    let mut rng = SmallRng::seed_from_u64(0);
    for _ in 0..100 {
        let position = [rng.random_range(5.0..20.0), rng.random_range(-7.0..9.0)];
        assert!((0..2).all(|axis| {
            (grid
                .iter_bilinear_weights(position)
                .map(|(node, weight)| weight * grid.node_position(node)[axis])
                .sum::<f64>()
                - position[axis])
                .abs()
                < 1e-6
        }));
    }
    let model = VelocityGrid {
        origin: [0.0, -10.0, 0.0],
        spacing: [10.0; 3],
        size: [3; 3],
    };
    let slope = |[x, y]: [f64; 2], z: f64| 50.0 + x + 2.0 * y + 3.0 * z;
    let slowness: Vec<f32> = (0..27)
        .map(|index| {
            slope(
                [
                    f64::from(index % 3 * 10),
                    f64::from(index / 3 % 3 * 10 - 10),
                ],
                f64::from(index / 9 * 10),
            ) as f32
        })
        .collect();
    for (index, actual) in model
        .interpolate_slowness(
            &slowness,
            &VolumeGrid {
                surface: grid,
                depth_count: 3,
                depth_step: 6.0,
            },
            0.5,
        )
        .into_iter()
        .enumerate()
    {
        assert!(
            (f64::from(actual)
                - slope(grid.node_position(index % 30), (index / 30 * 6 + 3) as f64))
            .abs()
                < 1e-4
        );
    }
}

#[test]
fn diffractor_focuses_at_its_cell_on_every_instruction_set() {
    let volume = VolumeGrid {
        surface: LINE,
        depth_count: 60,
        depth_step: 10.0,
    };
    let band = FrequencyBand::new(250, INTERVAL_SECONDS, [3.0, 40.0]);
    let model = PaddedVelocityModel::new(volume, vec![1e-3; 60 * 101]);
    let mut transformer = TraceTransformer::new(&band);
    let bins = band.bins.clone();
    let record_node = |node: usize| {
        let mut values = vec![Default::default(); bins.len()];
        transformer.accumulate_spectrum(
            &generate_trace((node as f64 * 10.0 - 450.0).hypot(400.0) / 1000.0),
            0.0,
            bins.clone(),
            &mut values,
        );
        (node, values)
    };
    let gather = Gather {
        recorded: (0..101).map(record_node).collect(),
        frequencies_hz: bins
            .clone()
            .map(|bin| band.bin_frequency_hz(bin) as f32)
            .collect(),
        source: None,
    };
    let compute_image = |isa| {
        let mut migrator = Migrator::new(&model, false, isa);
        migrator.migrate_gather(&gather, || true);
        migrator.image
    };
    let expected_image = compute_image(Isa::detect_fastest());
    let peak = (0..expected_image.len())
        .max_by(|&a, &b| expected_image[a].total_cmp(&expected_image[b]))
        .unwrap();
    assert!(peak % 101 == 45 && (peak / 101).abs_diff(40) <= 1, "{peak}");
    assert!(
        Isa::list_available()
            .into_iter()
            .all(|isa| compute_image(isa) == expected_image)
    );
}
