//! Identification codes, weighting factors, delays and elevations.

use serde_json::json;

use super::test_file::{TestFile, generate_traces, read_channels, read_info, stack_by_receiver};
use crate::harness::TestDirectory;

#[test]
fn dead_and_auxiliary_traces_are_excluded_by_every_command() {
    let directory = TestDirectory::new();
    // 16384 marks an interpolated trace.
    let mut codes = vec![6, 1, 0, 16_385, 2, 3, 16_386];
    codes.extend((4..=10).chain(18..=24).chain(26..=38));
    let traces = generate_traces(codes.len(), 20);
    let mut file = TestFile::from_floats(&traces);
    file.set_each_trace(29, &codes);
    // The coordinates of auxiliary traces must not affect the default spacing.
    for index in 7..codes.len() {
        file.set_trace_field(index, 81, (index as i32).to_be_bytes());
    }
    directory.write("in.sgy", file.encode());
    directory.write("virtual.toml", "survey = 'in.sgy'");
    for input in ["in.sgy", "virtual.toml"] {
        assert_eq!(read_channels(&directory, input), traces[1..4]);
        assert_eq!(stack_by_receiver(&directory, input), traces[1..4]);
    }
    directory
        .run_corral("stack in.sgy --by receiver --out counted")
        .assert_output_contains("skipped 3 dead, 28 auxiliary and 0 off the grid");

    let info = read_info(&directory, "in.sgy --pick 0,1");
    assert_eq!(info["kinds"], json!(["auxiliary", "neural"]));
    assert_eq!(info["dead_traces"], 3);
    assert_eq!(info["auxiliary_traces"], 28);
}

#[test]
fn different_components_are_summed_only_on_request() {
    let directory = TestDirectory::new();
    let traces = generate_traces(4, 20);
    let mut file = TestFile::from_floats(&traces);
    file.set_each_trace(29, &[11, 12, 11, 12]);
    directory.write("in.sgy", file.encode());
    directory.write("all.toml", "survey = 'in.sgy'");
    directory.write("vertical.toml", "survey = 'in.sgy'\ntrace-codes = [12]");
    for input in ["in.sgy", "all.toml"] {
        assert_eq!(read_channels(&directory, input), traces);
        let command = format!("stack {input} --by receiver --out out");
        directory.assert_fails(&command, 2, "identification codes [11, 12]");
    }
    let command = "stack in.sgy --by receiver --regrid 20 --out out";
    directory.assert_fails(command, 1, "cannot be regridded together");
    for input in ["in.sgy --trace-codes 12", "vertical.toml"] {
        let expected = [traces[1].clone(), traces[3].clone()];
        assert_eq!(stack_by_receiver(&directory, input), expected);
    }
    assert_eq!(
        stack_by_receiver(&directory, "in.sgy --trace-codes 11,12"),
        traces
    );
}

#[test]
fn depth_domain_traces_have_no_sample_rate_and_are_not_stacked() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&generate_traces(3, 20));
    file.set_all_traces(29, 25_i16.to_be_bytes());
    directory.write("in.sgy", file.encode());
    assert_eq!(read_info(&directory, "in.sgy")["rate_hz"], json!(null));
    directory.assert_fails(
        "stack in.sgy --by receiver --out out",
        2,
        "depths and not times",
    );
}

#[test]
fn weighting_factor_scales_the_samples() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&[vec![3.0, 5.0], vec![48.0, 80.0], vec![1.5, 2.5]]);
    file.set_each_trace(169, &[0, 4, -1]);
    directory.write("in.sgy", file.encode());
    directory.write("virtual.toml", "survey = 'in.sgy'");
    for input in ["in.sgy", "virtual.toml"] {
        assert_eq!(read_channels(&directory, input), [[3.0, 5.0]; 3]);
        assert_eq!(stack_by_receiver(&directory, input), [[3.0, 5.0]; 3]);
    }

    file.set_each_trace(169, &[0, 3000]);
    directory.write("in.sgy", file.encode());
    let command = "stack in.sgy --by receiver --out other";
    directory.assert_fails(command, 1, "trace 2 has a weighting factor of 3000");
    let traces = stack_by_receiver(&directory, "in.sgy --header-byte weighting=0");
    assert_eq!(traces[1], [48.0, 80.0]);
}

#[test]
fn run_without_a_plan_hash_is_recomputed_if_its_traces_are_weighted() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&generate_traces(3, 20));
    for weighting_factor in [0_i16, 2] {
        file.set_all_traces(169, weighting_factor.to_be_bytes());
        directory.write("in.sgy", file.encode());
        for input in ["in.sgy", "in.sgy --gain 1"] {
            stack_by_receiver(&directory, input);
            let mut manifest = directory.read_json("out/run.json");
            manifest["state"] = "interrupted".into();
            manifest["plan_hash"].take();
            manifest["checksums"] = json!({});
            for name in ["stack.npy", "stack.sgy", "fold.npy"] {
                std::fs::remove_file(directory.path(&format!("out/{name}"))).unwrap();
            }
            directory.write("out/run.json", manifest.to_string());
            let stderr = directory.run_corral("resume out").stderr;
            let is_recomputed = stderr.contains("all of it will be computed again");
            assert_eq!(is_recomputed, weighting_factor != 0, "{input}: {stderr}");
        }
    }
}

#[test]
fn traces_are_aligned_by_their_scaled_delays() {
    let directory = TestDirectory::new();
    let signal = &generate_traces(1, 23)[0];
    let traces = [&signal[..20], &signal[3..], &signal[1..21]].map(<[f32]>::to_vec);
    let mut file = TestFile::from_floats(&traces);
    // 2.5 ms, 14.5 ms and 6.5 ms.
    file.set_each_trace(109, &[25, 1450, 65]);
    file.set_each_trace(215, &[-10, -100, -10]);
    directory.write("in.sgy", file.encode());
    directory.write("virtual.toml", "survey = 'in.sgy'");
    for input in ["in.sgy", "virtual.toml"] {
        assert_eq!(read_channels(&directory, input), [&signal[3..20]; 3]);
        let info = read_info(&directory, input);
        assert_eq!(info["start_s"], 0.0145);
        assert_eq!(info["findings"][0]["kind"], "excluded_data");

        let stack = stack_by_receiver(&directory, input);
        assert_eq!(stack[1][..3], [0.0; 3]);
        assert_eq!(stack[1][3..], signal[3..]);
        assert_eq!(read_info(&directory, "out/stack.sgy")["start_s"], 0.0025);
    }

    file.set_each_trace(215, &[0, 0, 0]);
    directory.write("in.sgy", file.encode());
    directory.assert_fails("correlate in.sgy --out other", 1, "no time in common");
    directory.write(
        "virtual.toml",
        "survey = 'in.sgy'\nheader-bytes = { delay = 0 }",
    );
    assert_eq!(read_channels(&directory, "virtual.toml"), traces);
}

#[test]
fn contradictory_sample_intervals_need_a_rate() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&generate_traces(3, 20));
    file.set_all_traces(117, 2000_u16.to_be_bytes());
    directory.write("in.sgy", file.encode());
    directory.assert_fails("correlate in.sgy --out out", 2, "give --rate");
    assert_eq!(read_info(&directory, "in.sgy --rate 500")["rate_hz"], 500.0);
}

#[test]
fn elevations_are_scaled_and_their_differences_are_reported() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&generate_traces(3, 20));
    file.set_field(3255, 2_i16.to_be_bytes());
    // In feet: a receiver at 2500, and a source 250 below a surface at 1500.
    file.set_all_traces(69, (-10_i16).to_be_bytes());
    file.set_all_traces(41, 25_000_i32.to_be_bytes());
    file.set_all_traces(45, 15_000_i32.to_be_bytes());
    file.set_all_traces(49, 2500_i32.to_be_bytes());
    directory.write("in.sgy", file.encode());
    let info = read_info(&directory, "in.sgy");
    for (index, expected) in [381.0, 762.0].into_iter().enumerate() {
        assert!((info["elevations"][index].as_f64().unwrap() - expected).abs() < 1e-9);
    }
    for flags in ["", "--gain 0"] {
        directory
            .run_corral(&format!(
                "stack in.sgy --by receiver {flags} --force --out out"
            ))
            .assert_output_contains("elevations from 381.0 to 762.0 m");
    }
}
