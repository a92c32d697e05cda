//! `waves.csv` and `distance.csv`, on simulated plane waves.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::{TestRecording, iter_pairs, read_correlations};

const GRID_SIDE: usize = 4;
const CHANNEL_COUNT: usize = GRID_SIDE * GRID_SIDE;
const WINDOW_FRAMES: usize = 1500;
const PITCH: f64 = 100.0;
const RATE: f64 = 50.0;
const FLAGS: &str = "--rate 50 --layout grid.csv --pitch 100 --window 1500 --step 1500";
/// The speed in micrometres per second, and the direction in degrees.
const WAVES: [(f64, f64); 2] = [(150.0, 30.0), (240.0, -125.0)];

fn get_grid_position(channel: usize) -> [f64; 2] {
    [channel % GRID_SIDE, channel / GRID_SIDE].map(|index| index as f64)
}

/// Simulates a window for each of `waves`, and then one of noise. A wave is a sum of sinusoids, so
/// its delays need not be whole samples.
fn simulate_waves(waves: &[(f64, f64)]) -> TestRecording {
    let mut rng = SmallRng::seed_from_u64(5);
    let mut values = Vec::new();
    for &(speed, direction) in waves {
        let sinusoids: Vec<[f64; 2]> = (0..24)
            .map(|_| [rng.random_range(0.005..0.08), rng.random_range(0.0..6.0)])
            .collect();
        let (sine, cosine) = direction.to_radians().sin_cos();
        for frame in 0..WINDOW_FRAMES {
            for [x, y] in (0..CHANNEL_COUNT).map(get_grid_position) {
                let time = frame as f64 - (x * cosine + y * sine) * PITCH / speed * RATE;
                let terms = sinusoids
                    .iter()
                    .map(|[frequency, phase]| (frequency * time + phase).sin());
                values.push(100.0 * terms.sum::<f64>() + rng.random_range(-50.0..50.0));
            }
        }
    }
    values.extend((0..WINDOW_FRAMES * CHANNEL_COUNT).map(|_| rng.random_range(-50.0..50.0)));
    TestRecording {
        channel_count: CHANNEL_COUNT,
        values,
    }
}

fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    let mut layout = "x,y\n".to_owned();
    for [x, y] in (0..CHANNEL_COUNT).map(get_grid_position) {
        layout += &format!("{x},{y}\n");
    }
    directory.write("grid.csv", layout);
    directory.write("in.npy", simulate_waves(&WAVES).encode_int16_npy());
    directory
}

#[track_caller]
fn assert_waves(directory: &TestDirectory, table: &str, first_row: usize, expected: &[(f64, f64)]) {
    let read_column = |name| directory.read_column(table, name).split_off(first_row);
    let [speeds, directions, fits] = ["speed", "direction_deg", "r_squared"].map(read_column);
    for (index, (speed, direction)) in expected.iter().enumerate() {
        assert!(
            (speeds[index] / speed - 1.0).abs() < 0.02,
            "speeds {speeds:?}"
        );
        assert!(
            (directions[index] - direction).abs() < 1.0,
            "directions {directions:?}"
        );
        assert!(fits[index] > 0.99, "r_squared {fits:?}");
    }
    assert!(speeds[expected.len()].is_nan(), "speeds {speeds:?}");
}

#[test]
fn plane_waves_are_recovered_although_some_lags_are_at_the_limit() {
    let directory = create_directory();
    // The first wave takes 137 samples to cross the array.
    let command = format!("correlate in.npy {FLAGS} --max-lag 100");
    directory
        .run_corral(&format!("{command} --threshold 0.8 --out out"))
        .assert_output_contains("at the limit of --max-lag")
        .assert_output_contains(
            "a plane wave fits 2 of 3 windows with r_squared >= 0.5, at a median speed of 195 um/s",
        );
    assert_waves(&directory, "out/waves.csv", 0, &WAVES);
    assert_eq!(
        directory.read_column("out/waves.csv", "start_s"),
        [0.0, 30.0, 60.0]
    );
    let edge_counts = directory.read_column("out/metrics.csv", "edges");
    let fitted_counts = directory.read_column("out/waves.csv", "edge_count");
    assert!(fitted_counts[0] < edge_counts[0] && fitted_counts[1..] == edge_counts[1..]);
    assert_eq!(
        directory.read_json("out/run.json")["facts"]["speed_unit"],
        "um/s"
    );
    assert_eq!(
        directory.read_column("out/channels.csv", "x")[..2],
        [0.0, PITCH]
    );

    directory.run_corral(&format!("{command} --out matrices"));
    assert!(!directory.contains("matrices/waves.csv"));
    directory.run_corral(
        "networks matrices --threshold 0.8 --metrics all --random-graphs 0 --out networks",
    );
    directory.run_corral(&format!(
        "{command} --threshold 0.8 --tile 6 --no-matrices --out tiled"
    ));
    directory.assert_same_bytes("networks/distance.csv", "out/distance.csv");
    directory.assert_same_bytes("networks/waves.csv", "out/waves.csv");
    directory.assert_same_bytes("tiled/waves.csv", "out/waves.csv");
    assert!(!directory.contains("tiled/distance.csv"));
}

/// Writes `spikes.csv`, in which each of [`WAVES`] delays one burst, and a last window has none.
fn write_wave_spikes(directory: &TestDirectory) {
    let mut rng = SmallRng::seed_from_u64(6);
    let mut table = "channel,time_s\n".to_owned();
    for (window, (speed, direction)) in WAVES.into_iter().enumerate() {
        let start_seconds = 30.0 * window as f64;
        let burst: Vec<f64> = (0..80).map(|_| rng.random_range(10.0..12.0)).collect();
        let (sine, cosine) = direction.to_radians().sin_cos();
        for channel in 0..CHANNEL_COUNT {
            let [x, y] = get_grid_position(channel);
            let delay = (x * cosine + y * sine) * PITCH / speed;
            for time in &burst {
                table += &format!("{channel},{:.4}\n", start_seconds + time + delay);
            }
        }
    }
    directory.write("spikes.csv", table);
}

#[test]
fn plane_waves_are_recovered_from_binned_spike_times() {
    let directory = create_directory();
    write_wave_spikes(&directory);
    let command = "correlate spikes.csv --layout grid.csv --pitch 100 --duration 90s --window 30s \
                   --step 30s --measure binned --bin 40ms --threshold 0.5";
    // The limit is rounded down to whole bins, and some of the first wave's lags are beyond it.
    let lag_flags = "--rate 1000 --max-lag 2.41s";
    directory.run_corral(&format!("{command} {lag_flags} --out out"));
    assert_waves(&directory, "out/waves.csv", 0, &WAVES);
    assert_eq!(
        directory.read_json("out/run.json")["facts"]["wave_lag_limit"],
        2400
    );
    directory.run_corral(&format!("{command} {lag_flags} --tile 6 --out tiled"));
    for name in ["correlations.npy", "lags.npy", "waves.csv"] {
        directory.assert_same_bytes(&format!("tiled/{name}"), &format!("out/{name}"));
    }
    for (flags, message) in [
        ("--max-lag 20ms", "at least one --bin"),
        ("--max-lag 30s", "leaves no overlap"),
        ("--max-lag 3s", "such as --rate 25000"),
        ("--max-lag 1s --surrogates 200", "cannot be used with"),
    ] {
        directory.assert_fails(&format!("{command} {flags} --out rejected"), 2, message);
    }
}

#[test]
fn live_run_and_streaming_agents_give_the_same_tables() {
    let directory = create_directory();
    directory.write(
        "in.raw",
        simulate_waves(&WAVES).encode_raw(|value| (value as i16).to_le_bytes()),
    );
    let arguments = format!(
        "in.raw --dtype int16 --channels 16 {FLAGS} --max-lag 150 --decimate 2 --threshold 0.8"
    );
    directory.run_on_streaming_agents("correlate", &arguments, 1);
    assert_waves(&directory, "out/waves.csv", 0, &WAVES);
    directory.run_corral(&format!(
        "correlate {arguments} --follow --follow-timeout 10ms --out live"
    ));
    for name in ["waves.csv", "distance.csv"] {
        directory.assert_same_bytes(&format!("live/{name}"), &format!("out/{name}"));
    }
}

#[test]
fn distance_table_equals_the_mean_r_of_the_pairs_in_each_bin() {
    let directory = create_directory();
    directory.run_corral(&format!("correlate in.npy {FLAGS} --out out"));
    let mut recording = simulate_waves(&WAVES);
    for value in &mut recording.values {
        *value = value.trunc();
    }
    let windows = recording.compute_correlations(WINDOW_FRAMES, WINDOW_FRAMES);
    let [min_distances, max_distances, counts, means] =
        ["min_distance", "max_distance", "pair_count", "mean_r"]
            .map(|name| directory.read_column("out/distance.csv", name));
    // Adjacent electrodes, and then diagonal neighbours.
    assert_eq!(
        (&min_distances[..2], &counts[..2]),
        (&[75.0, 125.0][..], &[24.0, 18.0][..])
    );
    assert_eq!(counts.iter().sum::<f64>(), 120.0);
    for (row, mean) in means.iter().enumerate() {
        let mut values = Vec::new();
        for (pair, channels) in iter_pairs(CHANNEL_COUNT).enumerate() {
            let [from, to] = channels.map(get_grid_position);
            let distance = PITCH * (to[0] - from[0]).hypot(to[1] - from[1]);
            if (min_distances[row]..max_distances[row]).contains(&distance) {
                values.extend(windows.iter().map(|window| window[pair]));
            }
        }
        let expected = values.iter().sum::<f64>() / values.len() as f64;
        assert!(
            (mean - expected).abs() < 1e-6,
            "row {row}: {mean}, expected {expected}"
        );
    }
}

#[test]
fn distance_table_has_the_magnitude_of_an_antisymmetric_measure() {
    let directory = create_directory();
    let command = "correlate in.npy --rate 50 --layout grid.csv --measure imaginary-coherence \
                   --frequencies 0.3-0.6 --duration 30s --epoch 5s --out out --force";
    for channels in ["0,1", "1,0"] {
        directory.run_corral(&format!("{command} --pick {channels}"));
        let expected = read_correlations(&directory, "out")[0][0].abs();
        assert_eq!(
            directory.read_column("out/distance.csv", "mean_r")[0] as f32,
            expected
        );
    }
}

#[test]
fn study_joins_the_waves_and_distances_of_its_recordings() {
    let directory = create_directory();
    let other_waves = [(300.0, 90.0)];
    directory.write("other.npy", simulate_waves(&other_waves).encode_int16_npy());
    directory.write("study.csv", "path,age\nin.npy,P4\nother.npy,P9\n");
    directory.run_corral(&format!(
        "correlate --manifest study.csv {FLAGS} --max-lag 150 --threshold 0.8 --out out"
    ));
    assert_eq!(
        directory.read_lines("out/waves.csv")[0],
        "recording,age,window,start_s,speed,direction_deg,r_squared,edge_count"
    );
    assert_waves(&directory, "out/waves.csv", 0, &WAVES);
    assert_waves(&directory, "out/waves.csv", 3, &other_waves);
    let expected_rows = directory.read_lines("out/other/distance.csv");
    assert!(
        directory
            .read_lines("out/distance.csv")
            .contains(&format!("other,P9,{}", expected_rows[1]))
    );

    directory.run_corral("correlate in.npy other.npy --threshold 0.5 --out plain");
    assert!(!directory.contains("plain/waves.csv") && !directory.contains("plain/distance.csv"));
}

#[test]
fn speed_without_a_pitch_or_a_rate_is_in_positions_per_sample() {
    let directory = create_directory();
    let command = "correlate in.npy --layout grid.csv --window 1500 --step 1500 --max-lag 150 --threshold 0.8 --out out";
    directory.run_corral(command);
    let expected = WAVES.map(|(speed, direction)| (speed / PITCH / RATE, direction));
    assert_waves(&directory, "out/waves.csv", 0, &expected);
    assert_eq!(
        directory.read_json("out/run.json")["facts"]["speed_unit"],
        "position units/sample"
    );
    directory.run_corral(&format!("{command} --pitch 0.1mm --force"));
    directory.assert_fails(command, 2, "pitch");
}

#[test]
fn pitch_needs_positions_on_a_grid() {
    let directory = create_directory();
    let get_fixture = |name| quote_path(&repository_root().join("tests/recordings").join(name));
    for (arguments, message) in [
        ("in.npy --pitch 200".to_owned(), "give --layout"),
        (
            "in.npy --layout grid.csv --pitch 0".to_owned(),
            "write micrometres above 0",
        ),
        (
            format!("{} --pitch 200", get_fixture("maxwell.raw.h5")),
            "in micrometres already",
        ),
    ] {
        directory.assert_fails(&format!("correlate {arguments} --out out"), 2, message);
    }
}

#[test]
#[ignore = "needs Python with pandas"]
fn tutorial_recovers_the_speed_of_the_simulated_retina() {
    // The page on states continues with the same recording.
    TestDirectory::new().run_page_examples("tutorial-waves.md states.md");
}
