//! Invalid input: the error names the problem, and no file that looks like a result remains.

use std::fs;

use npyz::Order;

use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::{TestRecording, encode_npy};

/// Returns a `.npy` file that consists only of a header with this Python `dictionary`.
fn encode_npy_header(dictionary: &str) -> Vec<u8> {
    [
        b"\x93NUMPY\x01\x00".as_slice(),
        &(dictionary.len() as u16 + 1).to_le_bytes(),
        dictionary.as_bytes(),
        b"\n",
    ]
    .concat()
}

#[test]
fn invalid_input_is_rejected_before_output_directory_is_created() {
    let directory = TestDirectory::new();
    let valid_npy = TestRecording::random(3, 100).encode_int16_npy();
    directory.write("good.npy", &valid_npy);
    directory.write("odd.raw", [0; 1201]);
    directory.write("empty.raw", []);
    directory.write("short.npy", &valid_npy[..valid_npy.len() - 599]);
    directory.write("junk.npy", "not an array at all");
    directory.write(
        "garbled.npy",
        encode_npy_header("{'descr': '<i2', 'fortran_o"),
    );
    directory.write("nested.npy", encode_npy_header(&"[".repeat(10_000)));
    directory.write(
        "huge.npy",
        encode_npy_header(
            "{'descr': '<i2', 'fortran_order': False, 'shape': (99999999999999, 99999999999)}",
        ),
    );
    directory.write(
        "complex.npy",
        encode_npy_header("{'descr': '<c8', 'fortran_order': False, 'shape': (0, 2)}"),
    );
    directory.write("wide.npy", encode_npy(&[2, 5], Order::C, [0i16; 10]));
    directory.write("cube.npy", encode_npy(&[2, 2, 2], Order::C, [0i16; 8]));
    for (arguments, exit_code, message) in [
        (
            "odd.raw --dtype int16 --channels 60",
            1,
            "1,201 bytes, which is not a whole number of 60-channel int16 frames",
        ),
        ("odd.raw", 2, "needs --dtype and --channels"),
        (
            "odd.raw --dtype int8 --channels 2 --header-bytes 5000",
            2,
            "fewer than --header-bytes",
        ),
        ("odd.raw --dtype int24 --channels 2", 2, "is not one of"),
        ("empty.raw --dtype int16 --channels 2", 1, "holds 0 samples"),
        ("missing.npy", 1, "cannot open missing.npy"),
        ("tmp", 1, "holds no recording"),
        ("short.npy", 1, "is truncated"),
        ("junk.npy", 1, "bad .npy header"),
        ("garbled.npy", 1, "bad .npy header"),
        ("nested.npy", 1, "bad .npy header"),
        ("huge.npy", 1, "is truncated"),
        ("complex.npy", 1, "<c8"),
        ("cube.npy", 2, "the shape [2, 2, 2]"),
        ("wide.npy", 2, "--time-axis"),
        ("good.npy --channels 4", 2, "holds 3 channels of int16"),
        ("good.npy --window 101", 2, "longer than the recording"),
        ("good.npy --window 1", 2, "at least 2 samples"),
        ("good.npy --window 10 --step 0", 2, "at least 1 sample"),
        ("good.npy --window 0.8s", 2, "--rate"),
        ("good.npy --window 0.8", 2, "whole number of samples"),
        ("good.npy --pick 0-3", 2, "channels 0 to 2"),
        ("good.npy --pick 0,1,0", 2, "twice"),
        ("good.npy --pick 1", 2, "only one channel"),
        ("good.npy --drop 0-2", 2, "leaves no channels"),
    ] {
        directory.assert_fails(
            &format!("correlate {arguments} --out out"),
            exit_code,
            message,
        );
        assert!(!directory.contains("out"), "{arguments}");
    }
}

#[test]
fn output_larger_than_free_disk_space_is_rejected_before_starting() {
    let directory = TestDirectory::new();
    fs::File::create(directory.path("in.raw"))
        .unwrap()
        .set_len(2000 * 10_000_000)
        .unwrap();
    directory.assert_fails(
        "correlate in.raw --dtype int8 --channels 2000 --window 2 --step 1 --out out",
        1,
        "the results need 79,959,",
    );
    assert!(!directory.contains("out"));
}

#[test]
fn failed_write_is_reported_and_run_resumes() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(40, 2000).encode_int16_npy());
    directory.write_script("limit-file-size", "ulimit -f 100; exec \"$@\"");
    for (job, program, result_name, expected_bytes) in [
        (
            "correlate in.npy --window 4",
            "",
            "correlations.npy",
            128 + 999 * 780 * 4,
        ),
        (
            "run --count 9",
            "-- head -c 30000 /dev/zero",
            "result",
            9 * 30_000,
        ),
    ] {
        let arguments = format!("{job} --out {result_name}-out {program}");
        directory
            .spawn_command(&format!("sh limit-file-size corral {arguments}"))
            .expect_exit(1)
            .assert_output_contains("cannot write");
        assert!(!directory.contains(&format!("{result_name}-out/{result_name}")));
        directory.run_corral(&arguments);
        let result = directory.read(&format!("{result_name}-out/{result_name}"));
        assert_eq!(result.len(), expected_bytes);
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn disk_full_during_run_is_reported() {
    let directory = TestDirectory::new();
    directory.write_script(
        "small",
        "mkdir disk; mount -t tmpfs -o size=1m none disk || exit 9; \"$@\"; code=$?; ls disk/out; exit $code",
    );
    let output = directory
        .spawn_command("unshare --mount sh small corral run --count 50 --out disk/out -- head -c 100000 /dev/zero")
        .expect_exit(1);
    output.assert_output_contains("No space left");
    assert!(!output.stdout.contains("result"));
}

#[test]
fn input_that_shrinks_or_changes_during_the_run_fails_it() {
    let bytes = TestRecording::random(8, 50_000).encode_int16_npy();
    for (flags, kept_bytes, message) in [
        ("", 300_000, "shrank"),
        ("--no-direct-read", 300_000, "shrank"),
        ("", bytes.len(), "changed"),
    ] {
        let directory = TestDirectory::new();
        directory.write("in.npy", &bytes);
        let run = directory.spawn_corral(&format!(
            "correlate in.npy --window 1000 --out out {REMOTE_ONLY}"
        ));
        directory.wait_for_manifest();
        directory.write("in.npy", &bytes[..kept_bytes]);
        let _agent = directory.spawn_agent(flags);
        run.expect_exit(1).assert_output_contains(message);
        assert!(!directory.contains("out/correlations.npy"));
        assert_eq!(directory.get_status()["state"], "failed");
    }
}

#[test]
fn non_empty_output_directory_needs_force_and_keeps_user_files() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(3, 100).encode_int16_npy());
    directory.write("out/notes.txt", "mine");
    directory.assert_fails("correlate in.npy --out out", 2, "notes.txt");
    assert_eq!(directory.count_entries("out"), 1);
    directory.run_corral("correlate in.npy --window 10 --out out --force");
    directory
        .run_corral("correlate in.npy --window 10 --out out")
        .assert_output_contains("already done");
    directory.assert_fails(
        "correlate in.npy --window 20 --out out",
        2,
        "its window is 10, not 20",
    );
    directory.assert_fails(
        "correlate out/correlations.npy --out out --force",
        2,
        "overwrite its own input",
    );
    directory.run_corral("run --count 1 --out out --force -- true");
    assert!(directory.contains("out/result"));
    assert!(!directory.contains("out/correlations.npy"));
    assert_eq!(directory.read_text("out/notes.txt"), "mine");
}
