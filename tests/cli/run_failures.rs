//! Programs that fail or misbehave.

use rustix::process::Signal;

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, is_alive, wait_until};

#[test]
fn failing_partition_gets_three_attempts_and_others_finish() {
    for (flags, fault, message) in [
        ("", "exit 7", "exited with status 7"),
        ("", "kill -9 $$", "signal 9"),
        ("--timeout 0.5", "sleep 80", "timeout"),
    ] {
        let directory = TestDirectory::new();
        directory.write_script(
            "work",
            &format!(
                "echo $1; [ $1 != 2 ] && exit; echo again >> $TEST_DIR/attempts; echo 'bad sector' >&2; {fault}"
            ),
        );
        directory
            .spawn_corral(&format!(
                "run --count 6 {flags} --out out -- ./work {{index}}"
            ))
            .expect_exit(1)
            .assert_output_contains(message)
            .assert_output_contains("| bad sector");
        let status = directory.get_status();
        assert_eq!(directory.read_lines("attempts").len(), 3);
        assert_eq!(status["partitions"]["done"], 5);
        assert_eq!(status["failed"][0]["partition"], 2);
        assert_eq!(status["state"], "failed");
        assert!(!directory.contains("out/result"));
    }
}

#[test]
fn retry_goes_to_another_agent() {
    let directory = TestDirectory::new();
    directory.write_script(
        "work",
        "sh $TEST_DIR/wait-for go; echo $AGENT >> $TEST_DIR/attempts; exit 1",
    );
    let run = directory.spawn_corral(&format!("run --count 1 --out out {REMOTE_ONLY} -- ./work"));
    let _agents =
        ["a", "b", "c"].map(|name| directory.spawn_agent_with_env(&format!("AGENT={name}"), ""));
    wait_until("three agents have joined", || {
        directory.get_status()["agents"].as_array().unwrap().len() == 3
    });
    directory.write("go", "");
    run.expect_exit(1);
    let mut attempts = directory.read_lines("attempts");
    attempts.sort();
    assert_eq!(attempts, ["a", "b", "c"]);
}

#[test]
fn run_fails_fast_when_first_partitions_fail_identically() {
    let directory = TestDirectory::new();
    directory.assert_fails(
        "run --count 100000 --local 2 --out out -- sh -c 'echo x >> $TEST_DIR/attempts; exit 1'",
        1,
        "all failed with the same error",
    );
    assert!(directory.read_lines("attempts").len() < 50);
}

#[test]
fn missing_output_file_is_a_failure() {
    TestDirectory::new().assert_fails(
        "run --count 1 --out out -- true {output}",
        1,
        "did not write its {output} file",
    );
}

#[test]
fn program_may_ignore_its_stdin_flood_stderr_or_write_before_it_reads() {
    let directory = TestDirectory::new();
    directory.write("in", vec![b'x'; 8 << 20]);
    for (program, expected_bytes) in [
        ("true", 0),
        ("head -c 30000000 /dev/zero >&2", 0),
        ("head -c 60000000 /dev/zero; cat", 120_000_000 + (8 << 20)),
    ] {
        directory.run_on_streaming_agents(
            "run",
            &format!("--input in --record-bytes 1 --parts 2 --force -- sh -c '{program}'"),
            1,
        );
        assert_eq!(
            directory.path("out/result").metadata().unwrap().len(),
            expected_bytes
        );
    }
}

#[test]
fn orphaned_children_are_killed_without_waiting() {
    let directory = TestDirectory::new();
    directory.run_corral(
        "run --count 3 --out out -- sh -c 'sleep 800 & echo $! >> $TEST_DIR/pids; echo {index}'",
    );
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
    wait_until("the child processes exit", || {
        !directory.read_lines("pids").iter().any(|pid| is_alive(pid))
    });
}

#[test]
fn process_group_is_killed_with_its_agent_or_coordinator() {
    let directory = TestDirectory::new();
    directory.write_script("work", "sleep 800 & echo $! >> $TEST_DIR/pids; wait");
    let run =
        directory.spawn_corral("run --count 2 --local 1 --listen 127.0.0.1 --out out -- ./work");
    let agent = directory.spawn_agent("");
    wait_until("both programs start", || {
        directory.read_lines("pids").len() == 2
    });
    agent.send_signal(Signal::KILL);
    run.send_signal(Signal::KILL);
    wait_until("the child processes exit", || {
        !directory.read_lines("pids").iter().any(|pid| is_alive(pid))
    });
    wait_until("the agent's work directory is removed", || {
        directory.count_entries("tmp") == 0
    });
}

#[test]
#[cfg(target_os = "linux")]
fn program_does_not_outlive_agent_that_is_killed_while_spawning_it() {
    for command in ["cd /; exec sleep 200", "exec env -i sleep 200"].repeat(5) {
        let directory = TestDirectory::new();
        let _run = directory.spawn_corral(&format!(
            "run --count 1 --out out {REMOTE_ONLY} -- \
             sh -c 'echo $$ > $TEST_DIR/pid; kill -9 $PPID; {command}'"
        ));
        let mut agent = directory.spawn_agent("");
        wait_until("the program kills its agent", || agent.has_exited());
        let pid = &directory.read_lines("pid")[0];
        wait_until("the watchdog kills the program", || !is_alive(pid));
    }
}

#[test]
fn agent_reports_missing_program() {
    let directory = TestDirectory::new();
    let run = directory.spawn_corral(&format!("run --count 2 --out out {REMOTE_ONLY} -- echo"));
    directory
        .spawn_agent_with_env("PATH=/nowhere", "")
        .expect_exit(1)
        .assert_output_contains("no program called echo");
    let _agent = directory.spawn_agent("");
    run.expect_exit(0)
        .assert_output_contains("is rejected: there is no program called echo");
}
