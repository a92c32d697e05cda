//! Agents that are evicted, killed, paused or faulty.

use rustix::process::Signal;

use crate::harness::{
    Process, REMOTE_ONLY, TestDirectory, format_index_lines, is_alive, wait_until,
};

/// Spawns a run whose programs block until the file `go-$AGENT` exists, and an agent named `first`.
/// Returns the coordinator and the agent once the agent has started a program.
fn spawn_blocked_run(directory: &TestDirectory, flags: &str) -> (Process, Process) {
    directory.write_script(
        "work",
        "echo $$ >> $TEST_DIR/started-$AGENT; sh $TEST_DIR/wait-for go-$AGENT; echo $1",
    );
    let run = directory.spawn_corral(&format!(
        "run --count 6 {flags} --out out {REMOTE_ONLY} -- ./work {{index}}"
    ));
    let first_agent = directory.spawn_agent_with_env("AGENT=first", "");
    wait_until("the first agent starts a program", || {
        !directory.read_lines("started-first").is_empty()
    });
    (run, first_agent)
}

fn finish_with_second_agent(directory: &TestDirectory, run: Process) {
    directory.write("go-second", "");
    let _second_agent = directory.spawn_agent_with_env("AGENT=second", "");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(6));
}

#[test]
fn evicted_agent_releases_its_lease_and_exits() {
    for signal in [Signal::TERM, Signal::USR2] {
        let directory = TestDirectory::new();
        let (run, first_agent) = spawn_blocked_run(&directory, "");
        // Neither an earlier SIGUSR1 nor a repeated signal may disturb the eviction.
        first_agent.send_signal(Signal::USR1);
        first_agent.send_signal(signal);
        first_agent.send_signal(signal);
        first_agent.expect_exit(0).assert_output_contains("evicted");
        let status = directory.get_status();
        assert_eq!(status["partitions"]["leased"], 0);
        assert_eq!(status["agents"][0]["state"], "evicted");
        assert!(!is_alive(&directory.read_lines("started-first")[0]));
        finish_with_second_agent(&directory, run);
    }
}

#[test]
fn lease_of_killed_or_paused_agent_is_reassigned() {
    for signal in [Signal::KILL, Signal::STOP] {
        let directory = TestDirectory::new();
        let (run, first_agent) = spawn_blocked_run(&directory, "");
        first_agent.send_signal(signal);
        finish_with_second_agent(&directory, run);
    }
}

#[test]
fn agent_paused_past_lease_timeout_continues_same_attempt() {
    let directory = TestDirectory::new();
    let (run, first_agent) = spawn_blocked_run(&directory, "");
    first_agent.send_signal(Signal::STOP);
    wait_until("the lease expires", || {
        directory.get_status()["agents"][0]["state"] == "lost"
    });
    first_agent.send_signal(Signal::CONT);
    directory.write("go-first", "");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(6));
    assert_eq!(directory.read_lines("started-first").len(), 6);
}

#[test]
fn late_result_is_not_committed_twice() {
    let directory = TestDirectory::new();
    directory.write_script(
        "work",
        "echo $AGENT$1 >> $TEST_DIR/started; case $AGENT$1 in first0|*4) sh $TEST_DIR/wait-for go-$1;; esac; echo $AGENT",
    );
    let run = directory.spawn_corral(&format!(
        "run --count 5 --out out {REMOTE_ONLY} -- ./work {{index}}"
    ));
    let first_agent = directory.spawn_agent_with_env("AGENT=first", "");
    wait_until("the first agent starts a program", || {
        directory.contains("started")
    });
    first_agent.send_signal(Signal::STOP);
    directory.write("go-0", "");
    let _second_agent = directory.spawn_agent_with_env("AGENT=second", "--threads 2");
    directory.wait_for_partitions("done", 4);
    first_agent.send_signal(Signal::CONT);
    wait_until("the resumed agent speculates on partition 4", || {
        directory.read_lines("started").contains(&"first4".into())
    });
    directory.write("go-4", "");
    run.expect_exit(0);
    let agent_names = directory.read_lines("out/result");
    assert_eq!(agent_names.len(), 5);
    assert_eq!(agent_names[..4], ["second"; 4]);
}

#[test]
fn no_backups_disables_speculative_execution() {
    let directory = TestDirectory::new();
    let (run, _first_agent) = spawn_blocked_run(&directory, "--no-backups");
    directory.write("go-second", "");
    let _second_agent = directory.spawn_agent_with_env("AGENT=second", "");
    wait_until("the blocked partition has run for 2.5 s", || {
        directory.get_status()["running"][0]["seconds"]
            .as_f64()
            .unwrap()
            > 2.5
    });
    directory.write("go-first", "");
    run.expect_exit(0);
    assert_eq!(
        directory.read_lines("started-first").len() + directory.read_lines("started-second").len(),
        6
    );
}

#[test]
fn agent_that_fails_partitions_others_complete_is_quarantined() {
    let directory = TestDirectory::new();
    directory.write_script(
        "work",
        "sh $TEST_DIR/wait-for go; [ -z $BROKEN ] && sleep 0.05 && echo $1",
    );
    let run = directory.spawn_corral(&format!(
        "run --count 30 --out out {REMOTE_ONLY} -- ./work {{index}}"
    ));
    let faulty_agent = directory.spawn_agent_with_env("BROKEN=1", "");
    let _healthy_agent = directory.spawn_agent("");
    directory.wait_for_partitions("leased", 2);
    directory.write("go", "");
    run.expect_exit(0).assert_output_contains("quarantined");
    faulty_agent
        .expect_exit(1)
        .assert_output_contains("keeps failing");
    assert_eq!(directory.read_text("out/result"), format_index_lines(30));
}

#[test]
fn verify_detects_wrong_results_and_recomputes_them() {
    let directory = TestDirectory::new();
    directory.write_script(
        "work",
        "[ $1 = 15 ] && sh $TEST_DIR/wait-for go; echo $1$WRONG",
    );
    let run = directory.spawn_corral(&format!(
        "run --count 20 --verify 0.1 --out out {REMOTE_ONLY} -- ./work {{index}}"
    ));
    directory
        .spawn_agent_with_env("WRONG=x", "")
        .expect_exit(1)
        .assert_output_contains("wrong result");
    directory.write("go", "");
    let _healthy_agent = directory.spawn_agent("");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(20));
}

#[test]
fn partition_that_kills_every_agent_is_marked_failed() {
    let directory = TestDirectory::new();
    let mut run = directory.spawn_corral(&format!(
        "run --count 40 --out out {REMOTE_ONLY} -- sh -c '[ {{index}} != 3 ] || kill -9 $PPID'"
    ));
    for _ in 0..21 {
        let mut agent = directory.spawn_agent("");
        wait_until("the agent or the run ends", || {
            agent.has_exited() || run.has_exited()
        });
        if run.has_exited() {
            break;
        }
    }
    run.expect_exit(1)
        .assert_output_contains("partition 3:")
        .assert_output_contains("agents were lost");
    assert_eq!(directory.get_status()["partitions"]["done"], 39);
}
