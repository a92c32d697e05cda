//! Changes to a run's inputs, hidden files and results, none of which may end in wrong results.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rustix::process::Signal;

use crate::harness::{
    REMOTE_ONLY, TestDirectory, format_index_lines, quote_path, repository_root, wait_until,
};
use crate::oracle::TestRecording;

/// Inverts the byte at `offset` of a file, and restores its modification time.
fn invert_byte(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let modified_time = file.metadata().unwrap().modified().unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
    file.set_modified(modified_time).unwrap();
}

fn invert_last_byte(path: &Path) {
    invert_byte(path, path.metadata().unwrap().len() - 1);
}

fn truncate_file(path: &Path) {
    File::create(path).unwrap();
}

fn remove_file(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[test]
fn hidden_file_that_is_damaged_during_the_run_is_never_published() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(12, 21_000).encode_int16_npy(),
    );
    let job = "correlate in.npy --window 2000 --threshold 0.02 --local 1 --force";
    directory.run_corral(&format!("{job} --out expected"));
    // The mean matrix is computed from the damaged file, so it must be computed again too.
    assert!(directory.contains("expected/mean.npy"));
    let damages = [
        ("partial/correlations.npy", invert_last_byte as fn(&Path)),
        ("partial/correlations.npy", |path| invert_byte(path, 20)),
        ("partial/correlations.npy", truncate_file),
        ("partial/correlations.npy", remove_file),
        ("pack", truncate_file),
    ];
    for (name, damage_file) in damages {
        directory.run_corral(&format!("{job} --out out"));
        let run = directory.spawn_corral(&format!("rerun out 0 {REMOTE_ONLY}"));
        directory.wait_for_access_file();
        damage_file(&directory.path(&format!("out/.corral/{name}")));
        let _agent = directory.spawn_agent("");
        run.expect_exit(1);
        directory.run_corral("resume out --local 1");
        directory.assert_same_results("out", "expected");
    }
}

#[test]
fn damaged_result_of_finished_run_is_repaired_by_the_same_command() {
    let directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(6, 900).encode_int16_npy(),
    );
    let correlate = "--window 300 --threshold 0.02 --out out --force";
    for (job, names) in [
        (
            format!("correlate data/a.npy {correlate}"),
            &["correlations.npy", "edges.npy", "metrics.csv"][..],
        ),
        (
            format!("correlate data {correlate}"),
            &["a/correlations.npy", "a/metrics.csv"],
        ),
        (
            "run --count 2 --out out --force -- echo {index}".to_owned(),
            &["result"],
        ),
        (
            "run --count 2 --collect files --out out --force -- echo {index}".to_owned(),
            &["parts/1"],
        ),
    ] {
        directory.run_corral(&job);
        for name in names {
            let name = format!("out/{name}");
            let expected = directory.read(&name);
            for damage_file in [invert_last_byte, truncate_file, remove_file] {
                damage_file(&directory.path(&name));
                directory.run_corral(&job.replace("--force", ""));
                assert!(directory.read(&name) == expected, "{name}");
            }
        }
    }
}

#[test]
fn edited_result_is_saved_before_it_is_written_again() {
    let directory = TestDirectory::new();
    let job = "run --count 2 --out out -- echo {index}";
    directory.run_corral(job);
    directory.write("out/result", "user data");
    let stderr = directory.run_corral(job).stderr;
    let (_, after_prefix) = stderr.split_once("is saved as ").unwrap();
    assert_eq!(
        directory.read_text(after_prefix.lines().next().unwrap()),
        "user data"
    );
    assert_eq!(directory.read_text("out/result"), format_index_lines(2));

    directory.write("out/result", "user data");
    fs::remove_dir_all(directory.path("out/.corral")).unwrap();
    directory.assert_fails(job, 2, "differs from what the run wrote");
}

#[test]
fn removed_input_file_prevents_resume() {
    let directory = TestDirectory::new();
    let shots = repository_root().join("tests/released/1/inputs/shots");
    for (name, source_name) in [("0", "0.sgy"), ("1", "1.sgy"), ("2", "1.sgy")] {
        directory.write(
            &format!("shots/{name}.sgy"),
            fs::read(shots.join(source_name)).unwrap(),
        );
    }
    let job = "stack shots --velocity 2000";
    directory.run_corral(&format!("{job} --out finished"));
    let run = directory.spawn_corral(&format!("{job} --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    drop(run);
    remove_file(&directory.path("shots/1.sgy"));
    for command in [&format!("{job} --out finished"), "resume out"] {
        directory.assert_fails(command, 2, "1.sgy has been removed");
    }
}

/// An offset that none of a fingerprint's sampled blocks covers, in a file of 400 kB or more.
const UNSAMPLED_OFFSET: u64 = 10_001;

#[test]
fn edit_with_restored_modification_time_is_detected_and_chmod_is_accepted() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(4, 50_000).encode_int16_npy(),
    );
    let input_path = directory.path("in.npy");
    let job = "correlate in.npy --window 2000 --out out";
    let run = directory.spawn_corral(&format!("{job} {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    invert_byte(&input_path, UNSAMPLED_OFFSET);
    let _agent = directory.spawn_agent("");
    run.expect_exit(1)
        .assert_output_contains("changed during the run");
    directory.assert_fails(job, 2, "has changed since");

    directory.run_corral(&format!("{job} --force"));
    fs::set_permissions(&input_path, fs::Permissions::from_mode(0o600)).unwrap();
    directory
        .run_corral(job)
        .assert_output_contains("already done");
    invert_byte(&input_path, UNSAMPLED_OFFSET);
    directory.assert_fails(job, 2, "has changed since");
}

#[test]
fn large_input_gets_its_checksum_during_the_run_or_is_refused_after_a_change() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(4, 400_000).encode_int16_npy(),
    );
    let job = "correlate in.npy --window 100000";
    let run = directory.spawn_corral(&format!("{job} --out out {REMOTE_ONLY}"));
    directory.wait_for_manifest();
    wait_until("the manifest has the input's checksum", || {
        let stamps = directory.read_json("out/run.json")["input_stamps"].take();
        stamps
            .as_object()
            .unwrap()
            .values()
            .all(|stamp| stamp["crc32"].is_u64())
    });
    drop(run);
    directory.run_corral("resume out --local 1");

    remove_input_checksums(&directory, "out/run.json");
    invert_byte(&directory.path("in.npy"), UNSAMPLED_OFFSET);
    let correlations = directory.read("out/correlations.npy");
    directory.assert_fails("resume out", 2, "--force");
    assert!(directory.read("out/correlations.npy") == correlations);
}

/// Makes a manifest that of a run that stopped before its inputs' checksums were known.
fn remove_input_checksums(directory: &TestDirectory, manifest_name: &str) {
    let mut manifest = directory.read_json(manifest_name);
    let stamps = manifest["input_stamps"].as_object_mut().unwrap();
    for stamp in stamps.values_mut() {
        stamp["crc32"].take();
    }
    directory.write(manifest_name, manifest.to_string());
}

fn update_change_time(path: &Path) {
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

#[test]
fn finished_run_with_unverifiable_input_is_refused_until_inputs_unchanged() {
    let directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(6, 900).encode_int16_npy(),
    );
    for (input, manifest_name, message) in [
        ("data/a.npy", "out/run.json", "already done"),
        ("data", "out/a/run.json", "0 new, and 1 done before"),
    ] {
        let job = format!("correlate {input} --window 300 --out out");
        directory.run_corral(&format!("{job} --force"));
        remove_input_checksums(&directory, manifest_name);
        update_change_time(&directory.path("data/a.npy"));
        let manifest = directory.read(manifest_name);
        for expected in ["a.npy or its attributes", "--inputs-unchanged", "--force"] {
            directory.assert_fails(&job, 2, expected);
        }
        directory.assert_fails("resume out", 2, "--inputs-unchanged");
        assert!(directory.read(manifest_name) == manifest);
        for flags in ["--inputs-unchanged", ""] {
            directory
                .run_corral(&format!("{job} {flags}"))
                .assert_output_contains(message);
        }
    }
}

#[test]
fn unfinished_run_with_unverifiable_input_resumes_with_inputs_unchanged() {
    let directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(6, 900).encode_int16_npy(),
    );
    for input in ["data/a.npy", "data"] {
        _ = fs::remove_dir_all(directory.path("out"));
        let job = format!("correlate {input} --window 300 --out out");
        let run = directory.spawn_corral(&format!("{job} {REMOTE_ONLY}"));
        directory.wait_for_access_file();
        drop(run);
        remove_input_checksums(&directory, "out/run.json");
        update_change_time(&directory.path("data/a.npy"));
        directory.assert_fails(&job, 2, "--inputs-unchanged");
        directory.run_corral("resume out --local 1 --inputs-unchanged");
        directory.run_corral(&job);
    }
}

#[test]
fn collect_ignores_unverifiable_input_and_runs_no_program() {
    let directory = TestDirectory::new();
    directory.write("in.txt", "a\nb\n");
    let log_path = directory.path("calls.log");
    directory.write_script(
        "log.sh",
        &format!("echo call >> {}; cat", quote_path(&log_path)),
    );
    directory.run_corral("run --input in.txt --lines --parts 2 --out out -- ./log.sh");
    let calls = directory.read_text("calls.log");
    remove_input_checksums(&directory, "out/run.json");
    update_change_time(&directory.path("in.txt"));
    directory.run_corral("collect out");
    directory.assert_fails("resume out", 2, "--inputs-unchanged");
    directory.run_corral("resume out --inputs-unchanged");
    assert_eq!(directory.read_text("calls.log"), calls);
}

fn remove_result_checksums(directory: &TestDirectory) {
    let mut manifest = directory.read_json("out/run.json");
    manifest.as_object_mut().unwrap().remove("checksums");
    directory.write("out/run.json", manifest.to_string());
}

#[test]
fn edited_result_without_checksum_is_kept_by_the_command_and_saved_by_resume() {
    let directory = TestDirectory::new();
    let job = "run --count 2 --out out -- echo {index}";
    directory.run_corral(job);
    remove_result_checksums(&directory);
    directory.run_corral("resume out");
    assert!(!directory.contains("out/.corral/modified"));

    remove_result_checksums(&directory);
    directory.write("out/result", "user data");
    directory
        .run_corral(job)
        .assert_output_contains("already done");
    assert_eq!(directory.read_text("out/result"), "user data");
    let stderr = directory.run_corral("resume out").stderr;
    let (_, after_prefix) = stderr.split_once("is saved as ").unwrap();
    let backup_name = after_prefix.lines().next().unwrap();
    assert_eq!(directory.read_text(backup_name), "user data");
}

#[test]
fn damaged_array_is_refused_by_readers_and_its_repair_deletes_exports() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(6, 900).encode_int16_npy());
    let job = "correlate in.npy --window 300 --out out";
    let export = "export out --to csv";
    directory.run_corral(job);
    directory.run_corral(export);
    directory.run_corral("resume out");
    assert!(directory.contains("out/export.csv"));

    invert_last_byte(&directory.path("out/correlations.npy"));
    for command in [
        export,
        "report out",
        "networks out --density 0.5 --out networks",
    ] {
        directory.assert_fails(command, 1, "repeat the run's command");
    }
    directory.run_corral(job);
    assert!(!directory.contains("out/export.csv"));

    let channels = directory.read_text("out/channels.csv");
    directory.write("out/channels.csv", channels.replace('\n', ",note\n"));
    directory.run_corral("report out");

    remove_result_checksums(&directory);
    invert_last_byte(&directory.path("out/correlations.npy"));
    directory.run_corral(export);
    directory.run_corral("resume out");
    assert!(!directory.contains("out/export.csv") && !directory.contains("out/report.html"));
}

#[test]
fn transient_error_from_the_lock_check_does_not_abort_the_run() {
    let directory = TestDirectory::new();
    let run = directory.spawn_corral(&format!("run --count 2 --out out {REMOTE_ONLY} -- true"));
    directory.wait_for_access_file();
    // `stat` fails with ELOOP while the lock's path is a symbolic link to itself.
    let lock_path = directory.path("out/.corral/lock");
    fs::hard_link(&lock_path, directory.path("lock")).unwrap();
    std::os::unix::fs::symlink("lock", directory.path("link")).unwrap();
    fs::rename(directory.path("link"), &lock_path).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(500));
    fs::rename(directory.path("lock"), &lock_path).unwrap();
    let _agent = directory.spawn_agent("");
    run.expect_exit(0);
}

#[test]
fn coordinator_of_deleted_directory_leaves_the_next_run_alone() {
    let directory = TestDirectory::new();
    let first_run =
        directory.spawn_corral(&format!("run --count 2 --out out {REMOTE_ONLY} -- true"));
    directory.wait_for_access_file();
    first_run.send_signal(Signal::STOP);
    fs::remove_dir_all(directory.path("out")).unwrap();
    let second_run = directory.spawn_corral(&format!(
        "run --count 3 --out out {REMOTE_ONLY} -- echo {{index}}"
    ));
    directory.wait_for_access_file();
    let manifest = directory.read_text("out/run.json");

    first_run.send_signal(Signal::CONT);
    first_run
        .expect_exit(1)
        .assert_output_contains("deleted or moved during the run");
    assert_eq!(directory.read_text("out/run.json"), manifest);
    let _agent = directory.spawn_agent("");
    second_run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
}
