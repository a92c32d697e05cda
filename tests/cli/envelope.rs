//! `--measure envelope`, whose analytic signals come from the continuous recording.

use std::f64::consts::TAU;
use std::fmt::Write;

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_correlations};

#[test]
fn correlation_depends_on_the_modulation_but_not_the_carrier_or_offset() {
    let modulate = |carrier_hz: f64, depth: f64, offset: f64| -> Vec<f64> {
        let phases = (0..30_000).map(|frame| TAU * f64::from(frame) / 1000.0);
        phases
            .map(|phase| offset + (1.0 + depth * phase.sin()) * (carrier_hz * phase).cos())
            .collect()
    };
    let channels = [modulate(30.3, 0.5, 100.0), modulate(47.7, -0.2, 0.0)];
    let directory = TestDirectory::new();
    let recording = TestRecording::from_channels(&[&channels[0], &channels[1]]);
    directory.write("in.npy", recording.encode_npy(|value| value));
    // No window holds a whole number of cycles, so a transform of each alone would be wrong at its ends.
    for flags in ["", "--taper hann", "--decimate 2"] {
        directory.run_corral(&format!(
            "correlate in.npy --measure envelope --window 470 --step 1000 {flags} --out out --force"
        ));
        for row in &read_correlations(&directory, "out")[5..25] {
            assert!((row[0] + 1.0).abs() < 1e-6, "{flags}: r is {}", row[0]);
        }
    }
}

#[test]
fn envelope_does_not_cross_a_gap() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(3, 3000);
    let mut tables = ["time,a,b,c\n"; 3].map(str::to_owned);
    for (frame, samples) in recording.values.chunks(3).enumerate() {
        let segment = usize::from(frame >= 1000);
        let seconds = frame as f64 / 1000.0 + 10.0 * segment as f64;
        for table in [segment, 2] {
            let [a, b, c] = [samples[0], samples[1], samples[2]];
            writeln!(tables[table], "{seconds:.3},{a},{b},{c}").unwrap();
        }
    }
    let [first, second, both] = tables.map(|table| {
        directory.write("in.csv", table);
        directory.run_corral(
            "correlate in.csv --measure envelope --band 20-200 --window 500 --out out --force",
        );
        read_correlations(&directory, "out")
    });
    assert_eq!(both, [first, second].concat());
}

#[test]
fn bytes_do_not_depend_on_tiles_or_agents() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(50, 12_000);
    directory.write("in.npy", recording.encode_int16_npy());
    // The margins of these frames reach into the reference stage's other spans.
    directory.write("ranges", "4200 5000\n7500 8100\n");
    for flags in [
        "--band 20-200 --window 900 --step 1400",
        "--band 20-200 --window 4200 --decimate 2 --max-lag 6",
        "--band 5-100 --reference median --ranges ranges",
        "--band 20-100 --decimate 3 --window 700 --step 5000 --max-lag 6 --surrogates 3 --fdr 0.5",
    ] {
        println!("{flags}");
        let job = format!("in.npy --rate 1000 --measure envelope {flags} --force");
        directory.run_corral(&format!("correlate {job} --local 1 --out expected"));
        directory.run_on_streaming_agents("correlate", &format!("{job} --tile 48"), 2);
        directory.assert_same_results("out", "expected");
    }
}
