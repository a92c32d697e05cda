//! Wide networks without matrices, whose pairs are screened in low precision.

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_npy};

/// Just over the number of channels above which pairs are screened.
const CHANNEL_COUNT: usize = 3100;
const FRAME_COUNT: usize = 120;
const CONSTANT_CHANNEL: usize = 1700;

/// Writes `integers.npy`, the same values in float32 as `integral_floats.npy`, and
/// `floats.npy`.
///
/// Channels 1,000 apart share a signal, with either sign.
/// The first 300 channels of the first two blocks all share one, so their tile is not sparse.
fn write_recordings(directory: &TestDirectory) -> TestRecording {
    let noise = TestRecording::random(5 * (CHANNEL_COUNT + 1000), FRAME_COUNT);
    let mut values = Vec::new();
    for frame in noise.values.chunks(noise.channel_count) {
        for channel in 0..CHANNEL_COUNT {
            let is_dense = channel < 1632 && channel % 816 < 300;
            let source = if is_dense { 0 } else { channel % 1000 };
            let gain = (channel % 7) as f64 - 2.0;
            values.push(frame[5 * channel] + gain * frame[5 * (CHANNEL_COUNT + source)]);
        }
    }
    let mut recording = TestRecording {
        channel_count: CHANNEL_COUNT,
        values,
    };
    recording.set_samples(CONSTANT_CHANNEL, 0..FRAME_COUNT, 9.0);
    directory.write("integers.npy", recording.encode_int16_npy());
    directory.write(
        "integral_floats.npy",
        recording.encode_npy(|value| value as f32),
    );
    recording.set_samples(2001, [100], f64::NAN);
    directory.write(
        "floats.npy",
        recording.encode_npy(|value| value as f32 / 4.0 + 0.125),
    );
    recording
}

fn assert_close_means(actual: &[f32], expected: impl IntoIterator<Item = f64>, tolerance: f64) {
    for (channel, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let is_close = (f64::from(actual) - expected).abs() < tolerance;
        assert!(
            is_close || (actual.is_nan() && expected.is_nan()),
            "mean r of channel {channel} is {actual}: expected {expected}"
        );
    }
}

#[test]
fn screened_network_equals_that_of_the_matrices() {
    let directory = TestDirectory::new();
    write_recordings(&directory);
    for (flags, matrix_flags) in [
        (
            "integral_floats.npy --threshold 0.7 --sign both",
            "--tile 4000",
        ),
        (
            "floats.npy --window 80 --step 40 --threshold 0.6",
            "--tile 4000",
        ),
        ("floats.npy --density 0.0003 --sign negative --weighted", ""),
        (
            "floats.npy --rate 100 --band 10-40 --reference average --threshold 0.7",
            "",
        ),
    ] {
        let job = format!("correlate {flags} --time-axis 0 --metrics components --force");
        directory.run_corral(&format!("{job} {matrix_flags} --out expected"));
        directory.run_corral(&format!("{job} --no-matrices --out out"));
        assert!(directory.read_column("out/metrics.csv", "edges")[0] > 1000.0);
        for name in [
            "edges.npy",
            "edge_offsets.npy",
            "metrics.csv",
            "strength.npy",
            "channels.csv",
        ] {
            directory.assert_same_bytes(&format!("out/{name}"), &format!("expected/{name}"));
        }
        let expected = read_npy::<f32>(&directory, "expected/mean_r.npy").concat();
        let actual = read_npy::<f32>(&directory, "out/mean_r.npy").concat();
        assert_eq!(actual.len(), expected.len());
        assert_close_means(&actual, expected.into_iter().map(f64::from), 1e-6);
    }
}

#[test]
fn integer_results_have_the_same_bytes_without_matrices() {
    let directory = TestDirectory::new();
    write_recordings(&directory);
    let job = "correlate integers.npy --threshold 0.7 --time-axis 0 --metrics none";
    directory.run_corral(&format!("{job} --out expected"));
    directory.run_corral(&format!("{job} --no-matrices --out out"));
    for name in ["edges.npy", "mean_r.npy"] {
        directory.assert_same_bytes(&format!("out/{name}"), &format!("expected/{name}"));
    }
}

#[test]
fn screened_results_do_not_depend_on_tile_size_or_agents() {
    let directory = TestDirectory::new();
    let recording = write_recordings(&directory);
    let flags = "floats.npy --time-axis 0 --window 60 --step 60 --threshold 0.8 --no-matrices --metrics none";
    directory.run_corral(&format!("correlate {flags} --out local"));
    directory.run_on_streaming_agents("correlate", &format!("{flags} --tile 300"), 2);
    directory.assert_same_results("out", "local");
    directory.run_corral("rerun out 2 --local 1");
    directory.assert_same_results("out", "local");

    let extract_window = |channel| recording.extract_channel(channel)[..60].to_vec();
    let channels: Vec<Vec<f64>> = (0..CHANNEL_COUNT).map(extract_window).collect();
    let compute_mean = |channel: usize| {
        let others =
            (0..CHANNEL_COUNT).filter(|&other| other != channel && other != CONSTANT_CHANNEL);
        let correlations = others.map(|other| {
            TestRecording::from_channels(&[&channels[channel], &channels[other]])
                .compute_correlations(60, 60)[0][0]
        });
        correlations.sum::<f64>() / (CHANNEL_COUNT - 2) as f64
    };
    let means = &read_npy::<f32>(&directory, "out/mean_r.npy")[0];
    let checked = [0, 6, CONSTANT_CHANNEL, CHANNEL_COUNT - 1];
    assert_close_means(
        &checked.map(|channel| means[channel]),
        checked.map(compute_mean),
        1e-7,
    );
}
