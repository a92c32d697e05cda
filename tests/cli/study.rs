//! Studies (several recordings in one job) and `--dry-run`.

use crate::harness::{REMOTE_ONLY, TestDirectory, list_edge_counts};
use crate::oracle::TestRecording;

const RECORDING_NAMES: [&str; 3] = ["a", "b", "c"];

fn create_study_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, (channel_count, frame_count)) in
        RECORDING_NAMES
            .into_iter()
            .zip([(5, 9000), (100, 3000), (3, 900_000)])
    {
        directory.write(
            &format!("data/{name}.npy"),
            TestRecording::random(channel_count, frame_count).encode_int16_npy(),
        );
    }
    directory
}

#[test]
fn each_study_member_matches_standalone_run() {
    let directory = create_study_directory();
    for flags in [
        "--density 0.3 --tile 48",
        "--threshold 0.5",
        "--window 2500 --step 9000 --rate 5000 --spike-threshold 2 --surrogates 40",
    ] {
        directory
            .run_on_streaming_agents("correlate", &format!("data {flags} --force"), 2)
            .assert_output_contains("3 recordings");
        for name in RECORDING_NAMES {
            directory.run_corral(&format!(
                "correlate data/{name}.npy {flags} --out alone --force"
            ));
            directory.assert_same_results(&format!("out/{name}"), "alone");
            let rows = directory.read_lines("alone/metrics.csv").split_off(1);
            assert!(rows.iter().all(|row| {
                directory
                    .read_lines("out/metrics.csv")
                    .contains(&format!("{name},{row}"))
            }));
        }
        let report = directory.render_report("out/b");
        assert_eq!(report["title"], "b.npy");
        assert_eq!(
            list_edge_counts(&report),
            directory.read_column("out/b/metrics.csv", "edges")
        );
    }
}

#[test]
fn invalid_file_is_skipped_and_second_run_computes_only_new_recordings() {
    let directory = create_study_directory();
    directory.write("data/broken.npy", "not an array");
    let job = "--window 2000 --threshold 0.5 --out out";
    directory
        .spawn_corral(&format!(
            "correlate data/a.npy data/broken.npy missing.npy data/b.npy {job}"
        ))
        .expect_exit(1)
        .assert_output_contains("2 new")
        .assert_output_contains("bad .npy header");
    assert_eq!(directory.read_lines("out/failures.csv").len(), 3);
    let read_modified_time = || {
        let metadata = directory.path("out/a/correlations.npy").metadata().unwrap();
        metadata.modified().unwrap()
    };
    let modified_time = read_modified_time();

    directory.write(
        "more/a.npy",
        TestRecording::random(4, 2000).encode_int16_npy(),
    );
    directory
        .run_corral(&format!("correlate data/a.npy data/c.npy more/a.npy {job}"))
        .assert_output_contains("2 new, and 2 done before");
    assert_eq!(read_modified_time(), modified_time);
    assert!(directory.contains("out/more-a/run.json") && !directory.contains("out/failures.csv"));
    assert_eq!(
        directory.read_lines("out/metrics.csv").len(),
        1 + 8 + 2 + 899 + 1
    );
    directory
        .run_corral(&format!("correlate data/a.npy data/c.npy {job}"))
        .assert_output_contains("0 new, and 4 done before");
    directory.assert_fails(
        "correlate data/a.npy data/b.npy --window 500 --out out",
        2,
        "different run",
    );
    directory
        .run_corral(
            "correlate data/b.npy more/a.npy --window 500 --threshold 0.5 --out out --force",
        )
        .assert_output_contains("2 new, and 0 done");
}

#[test]
fn study_adds_recordings_recognises_moved_ones_and_keeps_user_files() {
    let directory = create_study_directory();
    directory.write(
        "sessions/1/d.npy",
        TestRecording::random(4, 2000).encode_int16_npy(),
    );
    directory.write("out/d/channels.csv", "mine");
    directory.run_corral("correlate data --window 2000 --out out --force");
    directory
        .run_corral("correlate sessions --window 2000 --out out")
        .assert_output_contains("1 new, and 3 done");
    assert!(
        directory.read_text("out/d/channels.csv") == "mine"
            && directory.contains("out/1-d/run.json")
    );
    std::fs::rename(directory.path("data"), directory.path("moved")).unwrap();
    directory
        .run_corral("correlate moved/a.npy --window 2000 --out out")
        .assert_output_contains("0 new, and 4 done");
    directory.assert_fails(
        "correlate sessions --window 500 --out out",
        2,
        "its window is",
    );
    directory.assert_fails("report out --threshold 0.5", 2, "holds a study");
}

#[test]
fn report_of_a_study_is_deleted_when_its_tables_change() {
    let directory = TestDirectory::new();
    directory.write("a.npy", TestRecording::random(4, 200).encode_int16_npy());
    for group in ["first", "second"] {
        directory.write("study.csv", format!("path,group\na.npy,{group}\n"));
        directory.run_corral("correlate --manifest study.csv --out out");
        assert!(!directory.contains("out/report.html"));
        directory.run_corral("report out");
        let expected_factor = format!(r#"{{"name":"group","values":["{group}"]}}"#);
        assert!(
            directory
                .read_text("out/report.html")
                .contains(&expected_factor)
        );
    }
}

#[test]
fn force_removes_only_previous_members() {
    let directory = create_study_directory();
    directory.write(
        "more/a.npy",
        TestRecording::random(4, 2000).encode_int16_npy(),
    );
    directory.run_corral("correlate data --window 2000 --out out/inner");
    directory
        .run_corral("correlate data --window 2000 --out out --force")
        .assert_output_contains("3 new, and 0 done");
    directory
        .run_corral("correlate data/b.npy --window 2000 --out out")
        .assert_output_contains("0 new, and 3 done");
    directory.write("out/b/metrics.csv", "mine");
    directory.assert_fails(
        "correlate data --window 2000 --threshold 0.5 --out out --force",
        2,
        "b/metrics.csv would be lost",
    );
    directory
        .run_corral("correlate more --window 1000 --out out --force")
        .assert_output_contains("1 new, and 0 done");
    assert!(
        !directory.contains("out/a")
            && !directory.contains("out/c")
            && directory.contains("out/inner/c/run.json")
    );
    directory
        .run_corral("correlate more --window 1000 --out out")
        .assert_output_contains("0 new, and 1 done");

    directory.write(
        "more/a.npy",
        TestRecording::random(4, 3000).encode_int16_npy(),
    );
    directory.assert_fails(
        "correlate more --window 1000 --out out",
        2,
        "delete out/more-a",
    );
    std::fs::remove_dir_all(directory.path("out/more-a")).unwrap();
    directory
        .run_corral("correlate more --window 1000 --out out")
        .assert_output_contains("1 new, and 0 done");
}

/// Adds a recording that opens, but has an invalid cell half way.
fn write_late_failing_recording(directory: &TestDirectory) {
    let format_rows = |row_count| {
        (0..row_count)
            .map(|row| format!("{},{}\n", row % 7, row % 5))
            .collect::<String>()
    };
    directory.write(
        "data/late.csv",
        format!("{}1,oops\n{}", format_rows(200_000), format_rows(200_000)),
    );
}

#[test]
fn resumed_study_computes_the_partitions_that_it_skipped() {
    let directory = create_study_directory();
    write_late_failing_recording(&directory);
    let run = directory.spawn_corral(&format!(
        "correlate data --window 2000 --threshold 0.5 --no-matrices --out out {REMOTE_ONLY}"
    ));
    // A directory in the table's place stops the run after every partition has been committed.
    directory.wait_for_access_file();
    let obstacle = directory.path("out/.corral/partial/recordings.csv");
    std::fs::create_dir_all(&obstacle).unwrap();
    let _agent = directory.spawn_agent("");
    run.expect_exit(1).assert_output_contains("recordings.csv");
    std::fs::remove_dir(&obstacle).unwrap();

    // The invalid cell is found again only if the skipped partitions are not taken as done.
    directory.assert_fails("resume out --local 1", 1, "3 new");
    assert!(directory.read_text("out/failures.csv").contains("oops"));
}

#[test]
fn file_that_fails_during_run_does_not_stop_others() {
    let directory = create_study_directory();
    write_late_failing_recording(&directory);
    for (agent_count, run_flags) in [(0, ""), (1, REMOTE_ONLY)] {
        let run = directory.spawn_corral(&format!(
            "correlate data --window 2000 --out out --force {run_flags}"
        ));
        let _agents: Vec<_> = (0..agent_count)
            .map(|_| directory.spawn_agent(""))
            .collect();
        run.expect_exit(1)
            .assert_output_contains("3 new")
            .assert_output_contains("oops");
        assert!(!directory.contains("out/late"));
    }
}

#[test]
fn dry_run_estimates_sizes_and_time_without_writing() {
    let directory = create_study_directory();
    let plan = directory.run_corral("correlate data/b.npy --window 1000 --dry-run --out out");
    plan.assert_output_contains("5 windows")
        .assert_output_contains("600,000 bytes in, and 99,128 bytes of arrays out")
        .assert_output_contains("expected here: ")
        .assert_output_contains("gigabit");
    directory
        .run_corral("correlate data --tile 48 --density 0.1 --dry-run --out out")
        .assert_output_contains("3 recordings")
        .assert_output_contains("limited by");
    assert!(!directory.contains("out"));
}

#[test]
#[ignore = "needs Python with h5py"]
fn multiwell_plate_gives_network_for_each_well() {
    TestDirectory::new().run_oracle("wells.py");
}
