//! `status`, `cancel` and `rerun`.

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, is_alive, wait_until};

#[test]
fn cancel_stops_programs_and_agents_but_not_other_runs() {
    let directory = TestDirectory::new();
    directory.write_script("work", "sleep 80 & echo $! >> $TEST_DIR/pids; wait");
    let run = directory.spawn_corral(&format!("run --count 5 --out out {REMOTE_ONLY} -- ./work"));
    let agent = directory.spawn_agent("");
    let other_run =
        directory.spawn_corral("run --count 1 --out other -- sh -c 'sh $TEST_DIR/wait-for go'");
    wait_until("the program starts", || {
        directory.read_lines("pids").len() == 1
    });
    directory
        .run_corral("status out")
        .assert_output_contains("partition 0 on")
        .assert_output_contains("waiting: 1-4");
    directory.run_corral("cancel out");
    run.expect_exit(1).assert_output_contains("cancelled");
    agent.expect_exit(0);
    wait_until("the program's child ends", || {
        !is_alive(&directory.read_lines("pids")[0])
    });
    assert_eq!(directory.get_status()["state"], "cancelled");
    assert!(!directory.contains("out/access.json"));
    assert!(!directory.contains("out/result"));
    directory.write("go", "");
    other_run.expect_exit(0);
}

#[test]
fn rerun_recomputes_only_named_partitions_of_finished_run() {
    let directory = TestDirectory::new();
    directory.write("word", "old");
    directory.run_corral("run --count 4 --out out -- sh -c 'echo $(cat $TEST_DIR/word)'");
    directory.write("word", "new");
    directory.assert_fails("rerun out 4", 2, "there is no partition 4");
    directory.run_corral("rerun out 1 3");
    assert_eq!(
        directory.read_lines("out/result"),
        ["old", "new", "old", "new"]
    );
}

#[test]
fn rerun_accepts_changed_program_but_resume_does_not() {
    let directory = TestDirectory::new();
    directory.write_script("work", "[ $1 != 2 ] && echo $1");
    directory.assert_fails(
        "run --count 4 --out out -- ./work {index}",
        1,
        "corral rerun out --failed",
    );
    directory.assert_fails("collect out", 1, "only 3 of 4");
    directory.write_script("work", "echo fixed");
    directory.assert_fails("resume out", 2, "have changed");
    directory.run_corral("rerun out --failed");
    assert_eq!(directory.read_lines("out/result"), ["0", "1", "fixed", "3"]);
}

#[test]
fn rerun_during_run_uses_changed_program_and_files() {
    for has_remote_agent in [false, true] {
        let directory = TestDirectory::new();
        directory.write("lines", "a\nb\nc\n");
        directory.write("prefix", "old");
        directory.write_script(
            "work",
            "case $1 in 1) exit 3;; 2) sh $TEST_DIR/wait-for go;; esac; cat prefix -",
        );
        let workers = if has_remote_agent {
            REMOTE_ONLY
        } else {
            "--local 2"
        };
        let run = directory.spawn_corral(&format!(
            "run --input lines --lines --parts 3 --file prefix {workers} --out out -- ./work {{index}}"
        ));
        let _agent = has_remote_agent.then(|| directory.spawn_agent("--threads 2"));
        directory.wait_for_partitions("failed", 1);
        directory.wait_for_partitions("done", 1);

        directory.write("work", "echo no interpreter");
        directory.assert_fails("rerun out --failed", 2, "names no interpreter");
        directory.write("prefix", "newer");
        directory.write_script("work", "echo fixed; cat prefix -");
        directory.run_corral("rerun out 2 --failed");
        run.expect_exit(0);
        let expected_lines = ["olda", "fixed", "newerb", "fixed", "newerc"];
        assert_eq!(directory.read_lines("out/result"), expected_lines);
        // This fails unless run.json has the hashes of the new files.
        directory.run_corral("collect out");
    }
}

#[test]
fn thread_that_downloaded_the_old_program_runs_the_new_one() {
    let directory = TestDirectory::new();
    directory.write_script("work", "touch $TEST_DIR/started; sh $TEST_DIR/wait-for go");
    let run = directory.spawn_corral(&format!("run --count 1 --out out {REMOTE_ONLY} -- ./work"));
    let _agent = directory.spawn_agent("");
    wait_until("the old program starts", || directory.contains("started"));
    directory.write_script("work", "echo fixed");
    directory.run_corral("rerun out 0");
    run.expect_exit(0);
    assert_eq!(directory.read_lines("out/result"), ["fixed"]);
}

#[test]
fn rerun_applies_to_run_in_progress() {
    let directory = TestDirectory::new();
    directory.write_script("work", "echo $1 >> $TEST_DIR/ran; case $1 in 1) [ -e $TEST_DIR/fixed ] || exit 3;; 2) sh $TEST_DIR/wait-for go;; esac; echo $1");
    let run = directory.spawn_corral("run --count 3 --local 2 --out out -- ./work {index}");
    directory.wait_for_partitions("failed", 1);
    directory
        .run_corral("status out")
        .assert_output_contains("partition 1: the program exited with status 3");
    directory.write("fixed", "");
    directory.run_corral("rerun out 0 --failed");
    directory.wait_for_partitions("done", 2);
    directory.write("go", "");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
    assert_eq!(
        directory
            .read_lines("ran")
            .iter()
            .filter(|index| *index == "0")
            .count(),
        2
    );
}
