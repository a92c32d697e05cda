//! The static executables that `scripts/build-static` builds.

use crate::harness::{REMOTE_ONLY, TestDirectory, repository_root};
use crate::oracle::TestRecording;

/// Returns a directory with three recordings, and the executable for `architecture` named `static`.
fn create_directory_for(architecture: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(37, 20_000);
    std::fs::copy(
        repository_root().join(format!("target/static/corral-linux-{architecture}")),
        directory.path("static"),
    )
    .unwrap();
    directory.write("narrow.npy", recording.encode_int16_npy());
    directory.write(
        "full-range.npy",
        recording.encode_npy(|value| (value * value * 4.0 - 32000.0) as i16),
    );
    directory.write(
        "float.npy",
        recording.encode_npy(|value| value.sqrt() as f32),
    );
    directory
}

#[test]
#[ignore = "needs root and scripts/build-static"]
fn static_build_runs_with_no_libraries_path_or_home() {
    let directory = create_directory_for(std::env::consts::ARCH);
    directory.run_corral("correlate narrow.npy --window 3000 --out expected");
    let run = directory.spawn_corral(&format!(
        "correlate narrow.npy --window 3000 {REMOTE_ONLY} --out out"
    ));
    directory.wait_for_access_file();
    let chroot = directory
        .spawn_command("sh -c 'command -v chroot'")
        .expect_exit(0)
        .stdout;
    directory
        .spawn_command(&format!(
            "env -i {chroot} . /static agent --access /out/access.json"
        ))
        .expect_exit(0);
    run.expect_exit(0);
    directory
        .spawn_command(&format!(
            "env -i {chroot} . /static correlate narrow.npy --window 3000 --out alone"
        ))
        .expect_exit(0);
    for output_directory in ["out", "alone"] {
        directory.assert_same_bytes(
            &format!("{output_directory}/correlations.npy"),
            "expected/correlations.npy",
        );
    }
    let dry_run = directory
        .spawn_command("./static run --count 1 --pool condor --dry-run -- true")
        .expect_exit(0);
    assert_eq!(
        dry_run.stderr, "",
        "a static build must not warn about dynamic linking"
    );
}

#[test]
#[ignore = "needs qemu-aarch64 and scripts/build-static aarch64"]
fn neon_agent_gives_the_same_bytes() {
    let directory = create_directory_for("aarch64");
    for input in ["narrow", "full-range", "float"] {
        let job = format!("correlate {input}.npy --window 3001 --step 700 --force");
        directory.run_corral(&format!("{job} --out expected"));
        let run = directory.spawn_corral(&format!("{job} {REMOTE_ONLY} --out out"));
        directory.wait_for_access_file();
        directory.spawn_command("env CORRAL_ISA=neon qemu-aarch64 static agent --access out/access.json --no-direct-read")
            .expect_exit(0);
        run.expect_exit(0);
        directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");
    }
    let dry_run = directory.run_corral(
        "run --count 1 --pool condor --agent-for linux-aarch64=static --dry-run -- true",
    );
    dry_run
        .assert_output_contains("corral-linux-aarch64, corral-linux-x86_64")
        .assert_output_contains(r#"Arch == "aarch64" || Arch == "x86_64""#);
}
