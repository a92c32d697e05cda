//! Runs within the process's limits on open files and on memory.

use crate::copy::generate_random_bytes;
use crate::harness::{REMOTE_ONLY, TestDirectory, wait_until};
use crate::oracle::TestRecording;
use crate::seismic::encode_survey;

/// Also sets the hard limit, so that corral cannot raise it.
const FILE_LIMIT_PREFIX: &str = "prlimit --nofile=128:128";
const FILE_COUNT: usize = 200;

#[test]
fn recording_with_more_files_than_the_limit_is_read_by_agents_and_stores() {
    let mut directory = TestDirectory::new();
    let bytes = generate_random_bytes(FILE_COUNT * 2000);
    for (index, samples) in bytes.chunks(2000).enumerate() {
        directory.write(&format!("a/channels/{index}.bin"), samples);
    }
    let flags = "--dtype int16 --window 200";
    directory.run_corral(&format!("correlate a/channels {flags} --out expected"));

    directory.command_prefix = FILE_LIMIT_PREFIX.to_owned();
    let run = directory.spawn_corral(&format!(
        "correlate a/channels {flags} --out out {REMOTE_ONLY}"
    ));
    directory.wait_for_access_file();
    directory
        .run_corral("agent --access out/access.json --threads 2")
        .assert_output_contains("reading ");
    run.expect_exit(0);
    directory.assert_same_results("out", "expected");

    let _store = directory.spawn_store("a", "");
    directory.run_corral(&format!(
        "correlate a:channels {flags} --store a.store.json --out remote"
    ));
    directory.assert_same_results("remote", "expected");
}

#[test]
fn compressed_recordings_share_one_temporary_file() {
    let mut directory = TestDirectory::new();
    let mut header = vec![0_u8; 352];
    // A NIfTI header: its size, the dimensions, int16 samples, the data offset and the signature.
    header[..4].copy_from_slice(&348_i32.to_le_bytes());
    header[40..50].copy_from_slice(bytemuck::cast_slice(&[4_i16, 2, 2, 1, 10_000]));
    header[70..74].copy_from_slice(bytemuck::cast_slice(&[4_i16, 16]));
    header[108..112].copy_from_slice(&352_f32.to_le_bytes());
    header[344..348].copy_from_slice(b"n+1\0");
    directory.write("in.nii", [header, generate_random_bytes(80_000)].concat());
    directory.spawn_command("gzip -k in.nii").expect_exit(0);
    let compressed = directory.read("in.nii.gz");
    for index in 0..FILE_COUNT {
        directory.write(&format!("recordings/{index}.nii.gz"), &compressed);
    }
    directory.run_corral("correlate in.nii --out expected");

    directory.command_prefix = FILE_LIMIT_PREFIX.to_owned();
    directory.run_corral("correlate recordings --out out");
    for index in 0..FILE_COUNT {
        directory.assert_same_bytes(
            &format!("out/{index}/correlations.npy"),
            "expected/correlations.npy",
        );
    }
}

#[test]
fn agent_reads_a_study_with_more_recordings_than_the_file_limit() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(3, 100).encode_int16_npy();
    for index in 0..FILE_COUNT {
        directory.write(&format!("recordings/{index}.npy"), &recording);
    }
    let run = directory.spawn_corral(&format!("correlate recordings --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    let agent = directory
        .spawn_command(&format!(
            "{FILE_LIMIT_PREFIX} corral agent --access out/access.json"
        ))
        .expect_exit(0);
    run.expect_exit(0);
    assert_eq!(agent.stderr.matches("reading ").count(), FILE_COUNT);
    directory.assert_same_results(&format!("out/{}", FILE_COUNT - 1), "out/0");
}

/// Writes `in.raw`, whose channels share a signal, so that nearly every pair has r above 0.3.
fn write_dense_recording(directory: &TestDirectory, channel_count: usize) {
    let noise = generate_random_bytes(60 * (channel_count + 1));
    let mut samples = Vec::new();
    for frame in noise.chunks(channel_count + 1) {
        let shared = 2 * i16::from(frame[0]);
        samples.extend(frame[1..].iter().map(|&own| shared + i16::from(own)));
    }
    directory.write("in.raw", bytemuck::cast_slice(&samples));
}

#[test]
fn dense_network_is_refused_at_the_start_or_finishes_within_the_address_space_limit() {
    let mut directory = TestDirectory::new();
    write_dense_recording(&directory, 6000);
    let command = "correlate in.raw --dtype int16 --channels 6000 --threshold 0.3 --no-matrices \
                   --metrics components,modularity --local 1 --out out";
    for limit_megabytes in (200..1000).step_by(50) {
        directory.command_prefix = format!("prlimit --core=0 --as={limit_megabytes}000000");
        let mut run = directory.spawn_corral(command);
        wait_until("the run starts or is refused", || {
            directory.contains("out/run.json") || run.has_exited()
        });
        if !directory.contains("out/run.json") {
            run.expect_exit(1).assert_output_contains("MB of memory");
            continue;
        }
        run.expect_exit(0);
        assert_eq!(
            directory.read_column("out/metrics.csv", "edges"),
            [17_997_000.0]
        );
        return;
    }
    panic!("the job was refused under every limit");
}

#[test]
fn coordinator_refuses_a_model_or_a_section_that_exceeds_its_own_memory() {
    let mut directory = TestDirectory::new();
    let positions = [[[0.0, 0.0]; 2], [[2000.0, 0.0]; 2], [[0.0, 2000.0]; 2]];
    directory.write("in.sgy", encode_survey(positions.into_iter()));
    // The model's cells are a hole in the file, since they are never read.
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (400, 400, 400), }";
    directory.write(
        "model.npy",
        [
            b"\x93NUMPY\x01\x00\x76\x00",
            format!("{header:117}\n").as_bytes(),
        ]
        .concat(),
    );
    directory
        .spawn_command("truncate --size +256000000 model.npy")
        .expect_exit(0);

    directory.command_prefix = "prlimit --core=0 --as=500000000".to_owned();
    for (job, message) in [
        (
            "migrate in.sgy --post-stack --velocity model.npy --spacing 10",
            "reading the velocity model needs 512 MB",
        ),
        (
            "stack in.sgy --by receiver --spacing 1",
            "writing the section needs 641 MB",
        ),
    ] {
        directory.assert_fails(&format!("{job} --out out {REMOTE_ONLY}"), 1, message);
        assert!(!directory.contains("out"));
    }
}
