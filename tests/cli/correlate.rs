//! `corral correlate`, `info` and `demo` on one machine.

use npyz::Order;

use crate::harness::TestDirectory;
use crate::oracle::{
    TestRecording, assert_correlations, encode_npy, iter_pairs, read_correlations,
};

#[test]
fn any_window_and_step_match_reference_pearson() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(7, 5003);
    directory.write("in.npy", recording.encode_int16_npy());
    for (window, step) in [
        (1000, 500),
        (1000, 1000),
        (300, 701),
        (1000, 7),
        (999, 400),
        (5003, 1),
        (20, 1),
        (200, 1),
    ] {
        directory.run_corral(&format!(
            "correlate in.npy --window {window} --step {step} --out out --force"
        ));
        assert_correlations(
            &directory,
            &recording.compute_correlations(window, step),
            1e-7,
        );
    }
}

#[test]
fn few_long_windows_are_spread_over_many_partitions() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(20, 420_001);
    directory.write("integers.npy", recording.encode_int16_npy());
    directory.write("floats.npy", recording.encode_npy(|value| value as f32));
    for (flags, window, step) in [
        ("", 420_001, 1),
        ("--window 250000 --step 70001", 250_000, 70_001),
        ("--window 110000 --step 300000", 110_000, 300_000),
    ] {
        let expected = recording.compute_correlations(window, step);
        for (input, tolerance) in [("integers", 1e-7), ("floats", 1e-6)] {
            directory.run_corral(&format!("correlate {input}.npy {flags} --out out --force"));
            assert_correlations(&directory, &expected, tolerance);
            let partition_count = directory.get_status()["partitions"]["done"]
                .as_u64()
                .unwrap();
            assert!(
                partition_count >= expected.len() as u64 + 4,
                "{partition_count}"
            );
        }
    }
}

#[test]
fn every_dtype_and_byte_order_is_read() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(5, 777);
    // Each signed type straddles zero, and each unsigned one the middle of its range.
    let files = [
        (
            "int8",
            1e-7,
            recording.encode_raw(|value| ((value - 64.0) as i8).to_le_bytes()),
        ),
        (
            "uint8",
            1e-7,
            recording.encode_raw(|value| ((value + 64.0) as u8).to_le_bytes()),
        ),
        (
            "INT16",
            1e-7,
            recording.encode_raw(|value| ((value * 500.0 - 32000.0) as i16).to_le_bytes()),
        ),
        (
            "int16be",
            1e-7,
            recording.encode_raw(|value| ((value * 500.0 - 32000.0) as i16).to_be_bytes()),
        ),
        (
            ">u2",
            1e-7,
            recording.encode_raw(|value| ((value + 32700.0) as u16).to_be_bytes()),
        ),
        (
            "int32",
            1e-6,
            recording.encode_raw(|value| ((value * 3e7 - 2e9) as i32).to_le_bytes()),
        ),
        (
            "uint32be",
            1e-6,
            recording.encode_raw(|value| ((value + 2_147_483_600.0) as u32).to_be_bytes()),
        ),
        (
            "int64",
            1e-6,
            recording.encode_raw(|value| ((value - 64.0) as i64).to_le_bytes()),
        ),
        (
            "float32be",
            1e-6,
            recording.encode_raw(|value| (value as f32 / 2f32.powi(90)).to_be_bytes()),
        ),
        (
            "<f8",
            1e-6,
            recording.encode_raw(|value| (value + 1e13).to_le_bytes()),
        ),
    ];
    for (dtype, tolerance, bytes) in files {
        directory.write("in.raw", [b"odd", &bytes[..]].concat());
        directory.run_corral(&format!(
            "correlate in.raw --dtype '{dtype}' --channels 5 --header-bytes 3 --window 300 --out out --force"
        ));
        assert_correlations(
            &directory,
            &recording.compute_correlations(300, 150),
            tolerance,
        );
    }
}

#[test]
fn npy_is_read_in_any_order_and_axis_with_channel_selection() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(37, 9000);
    let time_major: Vec<i16> = recording.values.iter().map(|&value| value as i16).collect();
    let channel_major: Vec<i16> = (0..37)
        .flat_map(|channel| recording.extract_channel(channel))
        .map(|value| value as i16)
        .collect();
    let selected = [36, 0, 1, 3, 20].map(|channel| recording.extract_channel(channel));
    let selected = TestRecording::from_channels(&selected.each_ref().map(Vec::as_slice));
    for (file, flags) in [
        (encode_npy(&[9000, 37], Order::C, time_major.clone()), ""),
        (
            encode_npy(&[9000, 37], Order::Fortran, channel_major.clone()),
            "",
        ),
        (
            encode_npy(&[37, 9000], Order::C, channel_major),
            "--time-axis 1",
        ),
        (
            encode_npy(&[37, 9000], Order::Fortran, time_major),
            "--time-axis 1",
        ),
    ] {
        directory.write("in.npy", file);
        directory
            .run_corral(&format!(
                "correlate in.npy {flags} --window 5000 --step 1900 --out out --force"
            ))
            .assert_output_contains("37 channels x 9,000 samples");
        assert_correlations(
            &directory,
            &recording.compute_correlations(5000, 1900),
            1e-7,
        );
        directory.run_corral(&format!(
            "correlate in.npy {flags} --pick 36,0-3,20 --drop 2,9 --out out --force"
        ));
        assert_correlations(&directory, &selected.compute_correlations(9000, 1), 1e-7);
        assert!(directory.read_lines("out/channels.csv")[1].starts_with("0,36,36,"));
    }
}

#[test]
fn small_cases_match_closed_forms_locally_and_on_agents() {
    let directory = TestDirectory::new();
    let x = [1.0, 2.0, 3.0, 4.0];
    let y = [1.0, 3.0, 2.0, 4.0];
    let add_offset = |values: [f64; 4], offset: f64| values.map(|value| value + offset);
    let ramp: Vec<f64> = (1..=100).map(f64::from).collect();
    let doubled_ramp: Vec<f64> = ramp.iter().map(|value| 2.0 * value).collect();
    for (file, r) in [
        (
            TestRecording::from_channels(&[&x, &y]).encode_int16_npy(),
            0.8,
        ),
        (
            TestRecording::from_channels(&[&[5.0; 4], &y]).encode_int16_npy(),
            f64::NAN,
        ),
        (
            TestRecording::from_channels(&[&add_offset(x, 32768.0), &add_offset(y, 32768.0)])
                .encode_npy(|value| value as f32),
            0.8,
        ),
        (
            TestRecording::from_channels(&[&add_offset(x, 32766.0), &y])
                .encode_npy(|value| value as u16),
            0.8,
        ),
        (
            TestRecording::from_channels(&[&add_offset(x, 100.0), &x.map(|value| 104.0 - value)])
                .encode_int16_npy(),
            -1.0,
        ),
        (
            TestRecording::from_channels(&[&ramp, &doubled_ramp]).encode_int16_npy(),
            1.0,
        ),
        (
            TestRecording::from_channels(&[&ramp, &doubled_ramp]).encode_npy(|value| value as f32),
            1.0,
        ),
    ] {
        directory.write("in.npy", file);
        directory.run_corral("correlate in.npy --out out --force");
        assert_correlations(&directory, &[vec![r]], 1e-7);
        directory.run_on_streaming_agents("correlate", "in.npy --force", 2);
        assert_correlations(&directory, &[vec![r]], 1e-7);
    }
}

#[test]
fn incomplete_last_window_is_dropped_and_reported() {
    let directory = TestDirectory::new();
    for (frame_count, is_reported) in [(1280, false), (1300, true)] {
        directory.write(
            "in.npy",
            TestRecording::random(2, frame_count).encode_int16_npy(),
        );
        let output =
            directory.run_corral("correlate in.npy --window 256 --step 256 --out out --force");
        output.assert_output_contains("5 windows");
        assert_eq!(output.stdout.contains("the last 20 samples"), is_reported);
        assert_eq!(
            directory.read_lines("out/windows.csv")[5],
            "4,1024,1280,,,0,0,0"
        );
    }
}

#[test]
fn times_are_rounded_to_samples() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(2, 20_000).encode_int16_npy(),
    );
    directory.run_corral("correlate in.npy --rate 25kHz --window 0.29s --step 400ms --out out");
    assert_eq!(
        directory.read_lines("out/windows.csv")[1..],
        ["0,0,7250,0.0,0.29,0,0,0", "1,10000,17250,0.4,0.69,0,0,0"]
    );
}

#[test]
fn constant_and_non_finite_channels_are_reported_and_nan_only_in_affected_windows() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(4, 3000);
    recording.set_samples(1, 0..1500, 5.0);
    recording.set_samples(3, [2900], f64::INFINITY);
    directory.write("in.npy", recording.encode_npy(|value| value as f32));
    let output = directory.run_corral("correlate in.npy --window 1000 --out out");
    output
        .assert_output_contains("constant: channel 1 in 2 windows")
        .assert_output_contains("not finite: channel 3 in 1 window");
    assert_correlations(&directory, &recording.compute_correlations(1000, 500), 1e-6);
    assert_eq!(
        directory.read_lines("out/channels.csv")[2..],
        ["1,1,1,,,,2,0,0,", "2,2,2,,,,0,0,0,", "3,3,3,,,,0,1,0,"]
    );
}

#[test]
fn info_json_describes_recording() {
    let directory = TestDirectory::new();
    directory.write("in.raw", [0; 240]);
    let info = directory
        .run_corral("info in.raw --dtype uint16 --channels 4 --rate 500 --drop 1 --json")
        .stdout;
    let info: serde_json::Value = serde_json::from_str(&info).unwrap();
    let values = [
        "channels", "samples", "rate_hz", "dtype", "labels", "streams",
    ]
    .map(|key| info[key].to_string());
    assert_eq!(
        values,
        [
            "3",
            "30",
            "500.0",
            "\"uint16\"",
            "[\"0\",\"2\",\"3\"]",
            "[]"
        ]
    );
}

#[test]
fn demo_shows_a_wave_crossing_the_grid_from_left_to_right() {
    let directory = TestDirectory::new();
    directory
        .run_corral("demo")
        .assert_output_contains("60 channels")
        .assert_output_contains("corral-demo/correlations.npy");
    let r = read_correlations(&directory, "corral-demo");
    let channel_rows = directory.read_lines("corral-demo/channels.csv");
    let find_channel = |label: &str| {
        channel_rows[1..]
            .iter()
            .position(|row| row.split(',').nth(2) == Some(label))
            .unwrap()
    };
    let find_peak_window = |column: u32| {
        let i = find_channel(&format!("{column}4"));
        let j = find_channel(&format!("{column}5"));
        let pair = iter_pairs(60).position(|pair| pair == [i, j]).unwrap();
        let window = (0..19)
            .max_by(|&a, &b| r[a][pair].total_cmp(&r[b][pair]))
            .unwrap();
        assert!(r[window][pair] > 0.5);
        window
    };
    assert!((1..8).all(|column| find_peak_window(column) < find_peak_window(column + 1)));
    assert!(channel_rows[1 + find_channel("47")].contains(",47,3.0,6.0,"));
    // The demo can be repeated in the same directory.
    directory.run_corral("demo");
    assert_eq!(read_correlations(&directory, "corral-demo"), r);
}
