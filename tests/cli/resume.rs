//! Resuming a stopped run, and protecting the user's files in its output directory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, wait_until};
use crate::oracle::TestRecording;

/// A program that logs its partition. Partition 5 blocks until the file `go` exists.
const BLOCKING_PROGRAM: &str =
    "echo $1 >> $TEST_DIR/started; [ $1 = 5 ] && sh $TEST_DIR/wait-for go; echo $1";

#[test]
fn resumed_run_recomputes_only_uncommitted_partitions() {
    let job = "run --count 9 --local 1 --out out -- ./work {index}";
    for (signal, resume_arguments) in [(Signal::INT, "resume out"), (Signal::KILL, job)] {
        let directory = TestDirectory::new();
        directory.write_script("work", BLOCKING_PROGRAM);
        let run = directory.spawn_corral(job);
        wait_until("partition 5 starts", || {
            directory.read_lines("started").len() == 6
        });
        directory.assert_fails(job, 2, "already running");
        run.send_signal(signal);
        if signal == Signal::INT {
            run.expect_exit(130)
                .assert_output_contains("corral resume out");
        }
        wait_until("the status is interrupted", || {
            directory.get_status()["state"] == "interrupted"
        });
        assert_eq!(directory.get_status()["partitions"]["done"], 5);
        assert!(!directory.contains("out/result"));
        directory.assert_fails(
            "run --count 10 --out out -- ./work {index}",
            2,
            "holds a different run",
        );
        directory.write("go", "");
        directory.run_corral(resume_arguments);
        assert_eq!(directory.read_text("out/result"), format_index_lines(9));
        assert_eq!(directory.read_lines("started").concat(), "0123455678");
    }
}

#[test]
fn agent_rejoins_restarted_coordinator_with_finished_outputs() {
    let directory = TestDirectory::new();
    let job = format!("run --count 9 --out out {REMOTE_ONLY} -- ./work {{index}}");
    directory.write_script("work", BLOCKING_PROGRAM);
    let run = directory.spawn_corral(&job);
    let agent = directory.spawn_agent("");
    wait_until("partition 5 starts", || {
        directory.read_lines("started").len() == 6
    });
    drop(run);
    wait_until("the agent detects the disconnection", || {
        agent.read_stderr().contains("lost the coordinator")
    });
    directory.write("go", "");
    directory.run_corral(&job);
    agent.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(9));
    assert_eq!(directory.read_text("started"), format_index_lines(9));
}

#[test]
fn agent_stops_reconnecting_after_timeout_or_cancellation() {
    let directory = TestDirectory::new();
    let run = directory.spawn_corral(&format!(
        "run --count 2 --out out {REMOTE_ONLY} -- sleep 800"
    ));
    let short_wait_agent = directory.spawn_agent("--wait 0.5s");
    let default_agent = directory.spawn_agent("");
    directory.wait_for_partitions("leased", 2);
    drop(run);
    short_wait_agent
        .expect_exit(1)
        .assert_output_contains("cannot reach the coordinator");
    directory.run_corral("cancel out");
    default_agent
        .expect_exit(0)
        .assert_output_contains("the run is over");
}

#[test]
fn torn_journal_and_corrupt_output_are_detected_and_recomputed() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(12, 21_000).encode_int16_npy(),
    );
    directory.run_corral("correlate in.npy --window 2000 --local 1 --out out");
    let expected = directory.read("out/correlations.npy");
    let open_for_writing = |name| {
        File::options()
            .write(true)
            .open(directory.path(name))
            .unwrap()
    };
    // Corrupts three windows: the output of window 0 (with the header), the journal record of
    // window 10, and the journal record of the last window, 19.
    open_for_writing("out/correlations.npy")
        .write_all_at(&[1; 140], 0)
        .unwrap();
    let journal = open_for_writing("out/.corral/journal");
    let journal_bytes = journal.metadata().unwrap().len();
    journal.write_all_at(b"torn", journal_bytes / 2).unwrap();
    journal.set_len(journal_bytes - 5).unwrap();
    directory
        .run_corral("resume out")
        .assert_output_contains("damaged");
    assert!(directory.read("out/correlations.npy") == expected);
    assert_eq!(directory.get_status()["agents"][0]["partitions_done"], 3);
}

#[test]
fn changed_input_prevents_resume() {
    let directory = TestDirectory::new();
    directory.write("in", format_index_lines(4));
    directory.assert_fails(
        "run --input in --lines --parts 4 --out out -- grep -v 2",
        1,
        "1 partition of 4 failed",
    );
    directory.write("in", format_index_lines(4).replace('2', "7"));
    directory.assert_fails("resume out", 2, "has changed since");
}

#[test]
fn finished_results_survive_deletion_of_state_directory() {
    let directory = TestDirectory::new();
    directory.run_corral("run --count 3 --out out -- sh -c 'echo {index} | tee -a $TEST_DIR/ran'");
    std::fs::remove_dir_all(directory.path("out/.corral")).unwrap();
    directory
        .run_corral("resume out")
        .assert_output_contains("already done");
    for command in ["collect out --collect files", "rerun out 1"] {
        directory.assert_fails(command, 2, ".corral was deleted");
    }
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
    assert_eq!(directory.read_lines("ran").len(), 3);
}

#[test]
fn user_files_in_output_directory_are_never_removed() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(4, 100).encode_int16_npy());
    for name in [
        "channels.csv",
        "report.html",
        "run.json",
        "access.json",
        "live.html",
    ] {
        directory.write(&format!("mine/{name}"), "user data");
        directory.assert_fails(
            "correlate in.npy --out mine --force",
            2,
            &format!("{name} would be lost"),
        );
        std::fs::remove_file(directory.path(&format!("mine/{name}"))).unwrap();
    }
    directory.run_corral("correlate in.npy --out mine");
    let report = directory.render_report("mine");
    assert_eq!(report["title"], "in.npy");
    assert_eq!(
        report["runs"][0]["network"]["nodes"]["labels"],
        json!(["0", "1", "2", "3"])
    );
    directory.run_corral("resume mine");
    assert!(directory.contains("mine/report.html"));
    directory.write("mine/metrics.csv", "user data");
    directory.assert_fails(
        "correlate in.npy --threshold 0.3 --out mine --force",
        2,
        "metrics.csv would be lost",
    );
    directory.run_corral("correlate in.npy --window 50 --out mine --force");
    assert_eq!(directory.read_text("mine/metrics.csv"), "user data");
    assert!(!directory.contains("mine/report.html"));

    directory.write("mine/report.html", "user data");
    for command in [
        "report mine",
        "rerun mine 0",
        "correlate in.npy --out mine --force",
    ] {
        directory.assert_fails(command, 2, "report.html would be lost");
    }
}

#[test]
fn user_files_among_program_results_are_never_removed() {
    let directory = TestDirectory::new();
    let run = "run --count 2 --collect files --keep '*.png' --out out --force -- touch a.png";
    directory.run_corral(run);
    for name in ["parts/notes.txt", "parts/7/0", "kept/1/b.png"] {
        directory.write(&format!("out/{name}"), "user data");
        for command in ["collect out", "resume out", run] {
            directory.assert_fails(command, 2, &format!("{name} would be lost"));
        }
        std::fs::remove_file(directory.path(&format!("out/{name}"))).unwrap();
    }
    for command in ["collect out", run] {
        directory.run_corral(command);
        assert_eq!(directory.count_entries("out/parts"), 2);
        assert!(directory.contains("out/kept/1/a.png"));
    }
}

#[test]
fn user_file_with_name_of_unpublished_result_is_kept() {
    let directory = TestDirectory::new();
    directory.assert_fails(
        "run --count 1 --out out -- sh -c 'test -e $TEST_DIR/go'",
        1,
        "failed",
    );
    directory.write("out/result", "user data");
    directory.write("go", "");
    directory.assert_fails("resume out", 2, "result would be lost");
    directory.run_corral("run --count 1 --collect files --out out --force -- true");
    assert_eq!(directory.read_text("out/result"), "user data");

    directory
        .spawn_corral(
            "run --count 1 --out late -- sh -c 'echo user data > $TEST_DIR/late/result; echo new'",
        )
        .expect_exit(1)
        .assert_output_contains("result would be lost");
    std::fs::rename(directory.path("late/result"), directory.path("saved")).unwrap();
    directory.run_corral("resume late");
    assert_eq!(
        [
            directory.read_text("saved"),
            directory.read_text("late/result")
        ],
        ["user data\n", "new\n"]
    );
}

#[test]
fn failed_collect_keeps_the_finished_run() {
    let directory = TestDirectory::new();
    directory.run_corral("run --count 3 --out out -- echo {index}");
    let manifest = directory.read_json("out/run.json");
    directory.assert_fails("collect out --collect-command false", 1, "command failed");
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
    assert_eq!(directory.read_json("out/run.json"), manifest);

    directory.run_corral("collect out --collect files");
    assert_eq!(directory.read_text("out/parts/2"), "2\n");
    assert!(!directory.contains("out/result"));
}

#[test]
fn failed_rerun_keeps_the_previous_result_until_it_is_replaced() {
    let directory = TestDirectory::new();
    directory.write("word", "old\n");
    directory.run_corral("run --count 2 --out out -- sh -c 'cat $TEST_DIR/word'");
    std::fs::remove_file(directory.path("word")).unwrap();
    directory.assert_fails("rerun out 1", 1, "1 partition of 2 failed");
    assert_eq!(directory.read_lines("out/result"), ["old", "old"]);
    directory.write("word", "new\n");
    directory.run_corral("resume out");
    assert_eq!(directory.read_lines("out/result"), ["old", "new"]);
}

#[test]
fn exports_are_deleted_with_their_results_unless_modified() {
    let directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(4, 300).encode_int16_npy(),
    );
    for (input, results) in [("data/a.npy", "out"), ("data", "out/a")] {
        let job = format!("correlate {input} --window 100 --out out --force --threshold");
        directory.run_corral(&format!("{job} 0.01"));
        for format in ["csv", "graphml", "mat"] {
            directory.run_corral(&format!("export {results} --to {format}"));
        }
        directory.run_corral(&format!(
            "export {results} --to graphml --windows 0-1 --force"
        ));
        assert_eq!(
            directory.count_entries(&format!("{results}/export-graphml")),
            2
        );
        directory.write(&format!("{results}/export.mat"), "user data");
        directory
            .run_corral(&format!("{job} 0.9"))
            .assert_output_contains("export.mat is kept");
        assert!(!directory.contains(&format!("{results}/export.csv")));
        assert!(!directory.contains(&format!("{results}/export-graphml")));
        assert_eq!(
            directory.read_text(&format!("{results}/export.mat")),
            "user data"
        );
    }
}

#[test]
fn resumed_run_listens_on_its_previous_port_once_that_is_free() {
    let directory = TestDirectory::new();
    let job = format!("run --count 2 --out out {REMOTE_ONLY} -- echo {{index}}");
    let run = directory.spawn_corral(&job);
    directory.wait_for_access_file();
    drop(run);
    std::fs::rename(
        directory.path("out/access.json"),
        directory.path("old.json"),
    )
    .unwrap();
    let address = directory.read_json("old.json")["addresses"][0].take();
    let other_server = std::net::TcpListener::bind(address.as_str().unwrap()).unwrap();
    let run = directory.spawn_corral(&job);
    directory.wait_for_access_file();
    drop(other_server);
    let _agent = directory.spawn_corral("agent --access old.json --threads 1");
    run.expect_exit(0).assert_output_contains("is in use");
    assert_eq!(directory.read_text("out/result"), format_index_lines(2));
}
