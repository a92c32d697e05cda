//! Agents that run as separate processes.

use rustix::process::Signal;

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, wait_until};
use crate::oracle::TestRecording;

#[test]
fn bytes_do_not_depend_on_instruction_set_threads_agents_or_transport() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(50, 100_000);
    directory.write(
        "integers.npy",
        recording.encode_npy(|value| (value * value * 4.0 - 32000.0) as i16),
    );
    directory.write(
        "floats.npy",
        recording.encode_npy(|value| value.sqrt() as f32),
    );
    for job in [
        "integers.npy --window 3000 --step 700",
        "floats.npy --window 3000 --step 700",
        "integers.npy",
        "floats.npy",
    ] {
        println!("correlate {job}");
        directory
            .spawn_command(&format!(
                "env CORRAL_ISA=portable corral correlate {job} --local 1 --out expected --force"
            ))
            .expect_exit(0);
        directory.run_corral(&format!("correlate {job} --local 5 --out out --force"));
        directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");
        directory.run_on_streaming_agents("correlate", &format!("{job} --force"), 3);
        directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");
    }
}

#[test]
fn agent_reads_identical_file_directly_and_streams_replaced_file() {
    let directory = TestDirectory::new();
    let bytes = TestRecording::random(16, 100_000).encode_int16_npy();
    for (is_replaced, expected_range) in [(false, 0..1), (true, bytes.len() / 4..bytes.len() / 2)] {
        directory.write("in.npy", &bytes);
        let run = directory.spawn_corral(&format!(
            "correlate in.npy --window 4000 --out out --force {REMOTE_ONLY}"
        ));
        directory.wait_for_access_file();
        if is_replaced {
            // Until then, the coordinator cannot tell an identical file from an edited one.
            wait_until("the input's checksum is stored", || {
                let stamps = directory.read_json("out/run.json")["input_stamps"].take();
                let mut stamps = stamps.as_object().unwrap().values();
                stamps.all(|stamp| stamp["crc32"].is_u64())
            });
            directory
                .spawn_command("sh -c 'cp -p in.npy copy && mv copy in.npy'")
                .expect_exit(0);
        }
        let agent = directory.spawn_agent("");
        run.expect_exit(0);
        agent
            .expect_exit(0)
            .assert_output_contains("the run is over");
        let bytes_sent = directory.read_manifest_count("bytes_sent") as usize;
        assert!(
            expected_range.contains(&bytes_sent),
            "{bytes_sent} of {} bytes were sent",
            bytes.len()
        );
    }
}

#[test]
fn status_reports_progress_during_and_after_run() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(4, 10_000).encode_int16_npy(),
    );
    let run = directory.spawn_corral(&format!(
        "correlate in.npy --window 1000 --out out {REMOTE_ONLY}"
    ));
    directory.wait_for_access_file();
    assert_eq!(directory.read_file_mode("out/access.json"), 0o600);
    let before = directory.get_status();
    assert_eq!(before["state"], "running");
    assert_eq!(before["partitions"]["total"], 19);
    assert_eq!(before["partitions"]["done"], 0);
    let watch = directory.spawn_corral("status out --watch");
    let _agent = directory.spawn_agent("--no-direct-read");
    run.expect_exit(0);
    watch.expect_exit(0).assert_output_contains("done after");

    let after = directory.get_status();
    let agent = &after["agents"][0];
    assert_eq!(after["state"], "done");
    assert_eq!(agent["threads"], 1);
    assert_eq!(agent["partitions_done"], 19);
    assert!(agent["bytes_sent"].as_u64() > Some(0));
    assert!(agent["partitions_per_second"].as_f64() > Some(0.0));
    directory
        .spawn_command("sh -c 'cd out && exec \"$0\" status' corral")
        .expect_exit(0)
        .assert_output_contains(agent["host"].as_str().unwrap());
    assert!(!directory.contains("out/access.json"));
}

#[test]
fn agent_limits_threads_to_its_memory_and_runs_at_low_priority() {
    let directory = TestDirectory::new();
    let run = directory.spawn_corral(&format!(
        "run --count 4 --program-memory 1G --out out {REMOTE_ONLY} -- nice"
    ));
    directory
        .spawn_agent("--memory 900M")
        .expect_exit(1)
        .assert_output_contains("needs 1074 MB of memory");
    directory
        .spawn_agent("--memory 2500M --threads 8")
        .expect_exit(0)
        .assert_output_contains("with 2 threads");
    run.expect_exit(0).assert_output_contains("is rejected");
    let nice_values = directory.read_lines("out/result");
    assert_eq!(nice_values.len(), 4);
    for nice_value in nice_values {
        assert!(nice_value.parse::<i32>().unwrap() >= 10, "{nice_value}");
    }
}

#[test]
fn agent_rejoins_coordinator_whose_port_another_run_has_taken() {
    let directory = TestDirectory::new();
    let arguments = format!(
        "run --count 2 --out out {REMOTE_ONLY} -- sh -c 'sh $TEST_DIR/wait-for go; echo {{index}}'"
    );
    let mut run = directory.spawn_corral(&arguments);
    let agent = directory.spawn_agent("");
    wait_until("the agent joins", || agent.read_stderr().contains("joined"));
    directory.wait_for_partitions("leased", 1);
    let access = directory.read_json("out/access.json");
    let address = access["addresses"][0].as_str().unwrap();

    // The agent is suspended, so that its next connection reaches the other run.
    agent.send_signal(Signal::STOP);
    run.send_signal(Signal::KILL);
    wait_until("the coordinator exits", || run.has_exited());
    let _other_run = directory.spawn_corral(&format!(
        "run --count 1 --out other --local 0 --listen {address} -- true"
    ));
    wait_until("the other run listens", || {
        directory.contains("other/access.json")
    });
    agent.send_signal(Signal::CONT);
    wait_until("the agent loses the coordinator", || {
        agent.read_stderr().contains("reconnecting")
    });

    directory.write("go", "");
    directory.run_corral(&arguments);
    agent.expect_exit(0);
    assert_eq!(directory.read_text("out/result"), format_index_lines(2));
}
