//! Signals that a batch system sends to every process of a job.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Process, REMOTE_ONLY, TestDirectory, is_alive, wait_until};

const GRID_ENGINE: &str = "SGE_ROOT=/nowhere JOB_ID=1 NSLOTS=1";
const OPENPBS: &str = "PBS_JOBID=1.login NCPUS=1";
/// Records its process id, and blocks until the file `go` exists. It waits in the background, since
/// a shell runs no trap during a foreground command.
const BLOCK: &str = "echo begin; echo $$ >> $TEST_DIR/pids; sh $TEST_DIR/wait-for go & wait $!";

fn send_signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// Waits until `pids` has a line for the attempt `attempt_index`, and returns it.
fn wait_for_attempt(directory: &TestDirectory, attempt_index: usize) -> String {
    wait_until(&format!("attempt {attempt_index} starts"), || {
        directory.read_lines("pids").len() > attempt_index
    });
    directory.read_lines("pids").swap_remove(attempt_index)
}

/// Signals `process` only once the process `pid` has exited from the same signal.
fn signal_program_first(pid: &str, process: &Process, signal: Signal) {
    send_signal(pid, signal);
    wait_until("the program exits", || !is_alive(pid));
    process.send_signal(signal);
}

fn spawn_remote_run(directory: &TestDirectory, flags: &str, script: &str) -> Process {
    directory.write_script("work", script);
    directory.spawn_corral(&format!(
        "run --count 1 {flags} --out out {REMOTE_ONLY} -- ./work"
    ))
}

#[test]
fn partial_output_is_discarded_when_program_is_signalled_before_its_agent() {
    let with_handler = format!("trap 'exit 0' TERM USR2; {BLOCK}; echo end");
    // Only the wrapper's child is signalled, and the wrapper ignores its exit status.
    let wrapper = format!("sh -c '{BLOCK}; echo end'; true");
    for (variables, script, signal) in [
        ("", &with_handler, Signal::TERM),
        (GRID_ENGINE, &with_handler, Signal::USR2),
        (OPENPBS, &wrapper, Signal::TERM),
    ] {
        let directory = TestDirectory::new();
        let run = spawn_remote_run(&directory, "", script);
        let agent = directory.spawn_agent_with_env(variables, "");
        signal_program_first(&wait_for_attempt(&directory, 0), &agent, signal);
        agent.expect_exit(0).assert_output_contains("evicted");
        assert_eq!(directory.get_status()["partitions"]["done"], 0, "{script}");
        directory.write("go", "");
        let _agent = directory.spawn_agent("");
        run.expect_exit(0);
        assert_eq!(directory.read_text("out/result"), "begin\nend\n");
    }
}

#[test]
fn evictions_that_kill_the_program_first_are_not_failures() {
    let directory = TestDirectory::new();
    let run = spawn_remote_run(&directory, "", &format!("{BLOCK}; echo end"));
    for attempt_index in 0..4 {
        let agent = directory.spawn_agent("");
        let pid = wait_for_attempt(&directory, attempt_index);
        signal_program_first(&pid, &agent, Signal::TERM);
        agent.expect_exit(0);
    }
    directory.write("go", "");
    let _agent = directory.spawn_agent("");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), "begin\nend\n");
}

#[test]
fn evicted_coordinator_keeps_no_partial_output_of_program_or_collect_command() {
    for (arguments, exit_code) in [("-- ./work", 130), ("--collect-command ./work -- true", 1)] {
        let directory = TestDirectory::new();
        directory.write_script("work", &format!("trap 'exit 0' TERM; {BLOCK}; echo end"));
        let arguments = format!("run --count 1 --local 1 --listen 127.0.0.1 --out out {arguments}");
        let run = directory.spawn_command(&format!("env {OPENPBS} corral {arguments}"));
        signal_program_first(&wait_for_attempt(&directory, 0), &run, Signal::TERM);
        run.expect_exit(exit_code);
        assert!(!directory.contains("out/result"));
        directory.write("go", "");
        directory.run_corral(&arguments);
        assert_eq!(directory.read_text("out/result"), "begin\nend\n");
    }
}

#[test]
fn program_in_grid_engine_job_continues_through_suspension_warnings() {
    let directory = TestDirectory::new();
    let run = spawn_remote_run(&directory, "", &format!("{BLOCK}; echo end"));
    let agent = directory.spawn_agent_with_env(GRID_ENGINE, "");
    let pid = wait_for_attempt(&directory, 0);
    for _ in 0..4 {
        send_signal(&pid, Signal::USR1);
        agent.send_signal(Signal::USR1);
    }
    directory.write("go", "");
    run.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), "begin\nend\n");
    assert_eq!(directory.read_lines("pids"), [pid]);
}

#[test]
fn program_that_a_suspension_warning_stops_is_restarted_without_a_failure() {
    for handler in ["", "trap 'exit 0' USR1;"] {
        let directory = TestDirectory::new();
        let run = spawn_remote_run(&directory, "", &format!("{handler} {BLOCK}; echo end"));
        let agent = directory.spawn_agent("");
        for attempt_index in 0..4 {
            let pid = wait_for_attempt(&directory, attempt_index);
            signal_program_first(&pid, &agent, Signal::USR1);
        }
        directory.write("go", "");
        run.expect_exit(0);
        assert_eq!(directory.read_text("out/result"), "begin\nend\n");
    }
}

#[test]
fn suspension_does_not_count_towards_timeout() {
    let directory = TestDirectory::new();
    let run = spawn_remote_run(&directory, "--timeout 3", &format!("{BLOCK}; echo end"));
    let agent = directory.spawn_agent("");
    let pid = wait_for_attempt(&directory, 0);
    agent.send_signal(Signal::STOP);
    send_signal(&pid, Signal::STOP);
    wait_until("the suspension outlasts the timeout", || {
        directory.get_status()["running"][0]["seconds"].as_f64() > Some(3.5)
    });
    directory.write("go", "");
    agent.send_signal(Signal::CONT);
    send_signal(&pid, Signal::CONT);
    run.expect_exit(0);
    assert_eq!(directory.read_lines("pids"), [pid]);
}

#[test]
#[cfg(target_os = "linux")]
fn watchdog_survives_signals_to_every_process() {
    let directory = TestDirectory::new();
    let _run = spawn_remote_run(&directory, "", BLOCK);
    let agent = directory.spawn_agent("");
    let program_pid = wait_for_attempt(&directory, 0);
    let children_path = format!("/proc/{0}/task/{0}/children", agent.id());
    let watchdog_pid = std::fs::read_to_string(children_path).unwrap();
    let watchdog_pid = watchdog_pid.trim();
    wait_until("the watchdog blocks on its stdin", || {
        let status = std::fs::read_to_string(format!("/proc/{watchdog_pid}/status"));
        status.unwrap().contains("(sleeping)")
    });
    for signal in [Signal::USR1, Signal::USR2, Signal::TERM] {
        send_signal(watchdog_pid, signal);
    }
    agent.send_signal(Signal::KILL);
    wait_until("the watchdog kills the program", || !is_alive(&program_pid));
}
