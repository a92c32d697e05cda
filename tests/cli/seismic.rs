//! `corral stack` and `corral migrate`.

use std::f64::consts::PI;

use corral_dataset::segy::TraceHeader;
use corral_dataset::segy::write::TraceSampling;
use npyz::Order;
use serde_json::json;

use crate::harness::TestDirectory;
use crate::oracle::encode_npy;

const NODE_COUNT: usize = 61;

#[test]
fn pre_and_post_stack_migration_image_flat_reflector_at_its_depth() {
    let directory = TestDirectory::new();
    let sampling = TraceSampling {
        sample_count: 150,
        interval: 4000.0,
    };
    for shot in 0..7 {
        let mut file = sampling.encode_file_header("", &[]);
        for node in 0..NODE_COUNT {
            let header = TraceHeader {
                shot_number: shot.into(),
                source: [100.0 * f64::from(shot), 0.0],
                receiver: [10.0 * node as f64, 0.0],
                ..TraceHeader::default()
            };
            file.extend(sampling.encode_trace_header(&header, node as u64 + 1, [0; 2]));
            // A 15 Hz Ricker wavelet, reflected at a depth of 300 m in a 2000 m/s medium.
            let arrival_seconds = header.offset().hypot(600.0) / 2000.0;
            for sample in 0..150 {
                let u = (PI * 15.0 * (0.004 * f64::from(sample) - arrival_seconds)).powi(2);
                file.extend((((1.0 - 2.0 * u) * (-u).exp()) as f32).to_be_bytes());
            }
        }
        directory.write(&format!("shots/{shot}.sgy"), file);
    }
    directory.write(
        "model.npy",
        encode_npy(&[50, NODE_COUNT], Order::C, [2000.0_f32; 50 * NODE_COUNT]),
    );
    directory
        .run_corral("info shots/3.sgy")
        .assert_output_contains("shots     1")
        .assert_output_contains("x from 0 to 600 m");
    directory
        .run_corral("stack shots --velocity 2000 --out stack")
        .assert_output_contains("used 427 traces, with a fold of up to 7");
    for input in ["stack --post-stack", "shots --pre-stack"] {
        let job = format!("{input} --velocity model.npy --spacing 10 --force");
        directory.run_corral(&format!("migrate {job} --out expected"));
        directory.run_on_streaming_agents("migrate", &job, 2);
        directory.assert_same_results("out", "expected");
        let image: Vec<f32> = npyz::NpyFile::new(&directory.read("out/image.npy")[..])
            .unwrap()
            .into_vec()
            .unwrap();
        let depth = (0..50_usize)
            .max_by(|a, b| image[a * NODE_COUNT + 30].total_cmp(&image[b * NODE_COUNT + 30]))
            .unwrap();
        assert!(depth.abs_diff(30) <= 1, "{input}: {depth}");
    }
    let report = directory.render_report("out");
    let [velocity, image] = &report["sections"].as_array().unwrap()[..] else {
        panic!("expected two sections, found {}", report["sections"]);
    };
    // The velocity is recovered from its `f32` reciprocal.
    for limit in velocity["range"].as_array().unwrap() {
        assert!((limit.as_f64().unwrap() - 2000.0).abs() < 1e-3, "{limit}");
    }
    assert_eq!(image["width"], NODE_COUNT);
    assert_eq!(image["horizontalRange"], json!([0.0, 600.0]));
    assert_eq!(image["verticalRange"], json!([0.0, 490.0]));
}

/// Encodes a SEG-Y file with one trace of ones for each `[source, receiver]` position pair.
pub fn encode_survey(positions: impl Iterator<Item = [[f64; 2]; 2]>) -> Vec<u8> {
    let sampling = TraceSampling {
        sample_count: 20,
        interval: 4000.0,
    };
    let mut file = sampling.encode_file_header("", &[]);
    for (trace_number, [source, receiver]) in (1..).zip(positions) {
        let header = TraceHeader {
            source,
            receiver,
            ..TraceHeader::default()
        };
        file.extend(sampling.encode_trace_header(&header, trace_number, [0; 2]));
        file.extend(1_f32.to_be_bytes().repeat(20));
    }
    file
}

fn read_shape(directory: &TestDirectory, name: &str) -> Vec<u64> {
    npyz::NpyFile::new(&directory.read(name)[..])
        .unwrap()
        .shape()
        .to_vec()
}

#[test]
fn narrow_swath_stays_3d_and_slanted_line_becomes_2d() {
    let directory = TestDirectory::new();
    let inline_positions = || (0..=100).map(|node| 50.0 * f64::from(node));
    let cable_at = |y: f64| inline_positions().map(move |x| [[5.0, 0.0], [x, y]]);
    directory.write(
        "cables.sgy",
        encode_survey([0.0, 50.0, 100.0].into_iter().flat_map(cable_at)),
    );
    let line_at = |y: f64| {
        inline_positions()
            .flat_map(move |source_x| inline_positions().map(move |x| [[source_x, y], [x, y]]))
    };
    directory.write(
        "lines.sgy",
        encode_survey([0.0, 50.0, 100.0].into_iter().flat_map(line_at)),
    );
    directory.write(
        "slanted.sgy",
        encode_survey(inline_positions().map(|x| [[5.0, 0.0], [x, x / 50.0]])),
    );
    for (name, expected) in [
        ("cables", &[20, 3, 101][..]),
        ("lines", &[20, 3, 101]),
        ("slanted", &[20, 101]),
    ] {
        for flags in ["", "--regrid 50"] {
            directory.run_corral(&format!(
                "stack {name}.sgy --by receiver --spacing 50 {flags} --force --out out"
            ));
            assert_eq!(
                read_shape(&directory, "out/stack.npy"),
                expected,
                "{name} {flags}"
            );
        }
    }
    directory.run_corral("stack lines.sgy --by receiver --out together");
    directory.assert_fails(
        "stack together --velocity 2000 --out again",
        2,
        "many sources",
    );
}

#[test]
fn stacked_traces_keep_their_positions_when_regridded() {
    let directory = TestDirectory::new();
    let inline_positions = || (0..=20).map(|node| [200.0 + 10.0 * f64::from(node), 0.0]);
    directory.write(
        "model.npy",
        encode_npy(&[4, NODE_COUNT], Order::C, [2000.0_f32; 4 * NODE_COUNT]),
    );
    directory.write(
        "zero-offset.sgy",
        encode_survey(inline_positions().map(|position| [position, position])),
    );
    directory.write(
        "no-sources.sgy",
        encode_survey(inline_positions().map(|position| [[0.0; 2], position])),
    );
    for name in ["zero-offset", "no-sources"] {
        let job =
            format!("migrate {name}.sgy --post-stack --velocity model.npy --spacing 10 --force");
        directory.run_corral(&format!("{job} --out plain"));
        directory.run_corral(&format!("{job} --regrid 10 --out out"));
        directory.assert_same_bytes("out/image.npy", "plain/image.npy");
    }
    directory
        .run_corral("stack zero-offset.sgy --regrid 20 --spacing 20 --out coarse")
        .assert_output_contains("used 11 traces");
}

#[test]
#[ignore = "needs the sample recordings, Chromium, and Python with segyio and Devito"]
fn seismic_matches_python_oracles() {
    TestDirectory::new().run_oracle("seismic.py");
}
