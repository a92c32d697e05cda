//! Random faults injected into real processes, which must not change a byte of the result.

use std::net::SocketAddr;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, wait_until};
use crate::oracle::TestRecording;
use crate::raw_client::read_access;

struct TestJob {
    arguments: &'static str,
    /// The arguments that must follow every flag.
    program: &'static str,
    result_name: &'static str,
}

const JOBS: [TestJob; 2] = [
    TestJob {
        arguments: "correlate in.npy --window 6000 --step 250",
        program: "",
        result_name: "correlations.npy",
    },
    TestJob {
        arguments: "run --input in.txt --lines --parts 150",
        program: "-- sh -c 'sleep 0.02; cat'",
        result_name: "result",
    },
];

#[derive(Clone, Copy)]
enum Fault {
    KillAgent,
    EvictAgent,
    PauseAgent,
    RestartCoordinator,
    /// Injected in the first round only, since it lasts for a whole session timeout.
    PartitionNetwork,
}

const FAULTS: [Fault; 5] = [
    Fault::KillAgent,
    Fault::EvictAgent,
    Fault::PauseAgent,
    Fault::RestartCoordinator,
    Fault::PartitionNetwork,
];
const MAX_ROUNDS: usize = 5;

/// Runs each job under faults, and compares its result with that of a run without faults.
///
/// `command_prefix` goes before every command. `partition_network` injects
/// [`Fault::PartitionNetwork`], and returns when the network works again.
fn assert_faults_change_no_byte(command_prefix: &str, partition_network: fn(&TestDirectory)) {
    for (seed, job) in (0..).zip(JOBS) {
        let TestJob {
            arguments,
            program,
            result_name,
        } = job;
        let mut directory = TestDirectory::new();
        directory.command_prefix = command_prefix.to_owned();
        let mut rng = SmallRng::seed_from_u64(seed);
        let recording = TestRecording::random(100, 120_000);
        directory.write("in.npy", recording.encode_npy(|value| value.sqrt() as f32));
        directory.write("in.txt", format_index_lines(100_000));
        directory.run_corral(&format!("{arguments} --local 8 --out expected {program}"));

        let spawn_coordinator =
            || directory.spawn_corral(&format!("{arguments} {REMOTE_ONLY} --out out {program}"));
        // The slowest instruction set keeps the run going until every fault has been injected.
        let spawn_agent = || {
            directory.spawn_with_prefix(
                "env CORRAL_ISA=portable corral agent --access out/access.json --threads 1 \
                 --no-direct-read",
            )
        };
        let mut run = spawn_coordinator();
        directory.wait_for_access_file();
        let mut agents = [spawn_agent(), spawn_agent(), spawn_agent()];
        let mut fault_count = 0;
        for fault in FAULTS.repeat(MAX_ROUNDS) {
            std::thread::sleep(Duration::from_millis(rng.random_range(10..80)));
            let agent = &mut agents[rng.random_range(0..3)];
            if run.has_exited() || agent.has_exited() {
                break;
            }
            match fault {
                Fault::KillAgent => {
                    agent.send_signal(Signal::KILL);
                    *agent = spawn_agent();
                }
                Fault::EvictAgent => {
                    agent.send_signal(Signal::TERM);
                    wait_until("the evicted agent exits", || agent.has_exited());
                    *agent = spawn_agent();
                }
                Fault::PauseAgent => {
                    agent.send_signal(Signal::STOP);
                    std::thread::sleep(Duration::from_millis(100));
                    agent.send_signal(Signal::CONT);
                }
                Fault::RestartCoordinator => {
                    drop(run);
                    run = spawn_coordinator();
                }
                Fault::PartitionNetwork if fault_count < FAULTS.len() => {
                    partition_network(&directory)
                }
                Fault::PartitionNetwork => {}
            }
            fault_count += 1;
        }
        run.expect_exit(0);
        assert!(
            fault_count >= FAULTS.len(),
            "the run ended after only {fault_count} faults"
        );
        directory.assert_same_bytes(
            &format!("out/{result_name}"),
            &format!("expected/{result_name}"),
        );
    }
}

/// Drops the packets between agents and coordinator until the coordinator has lost every agent.
/// `corral status` uses another port, so it keeps working.
fn drop_agent_packets(directory: &TestDirectory) {
    let list_agents = |status: &Value| status["agents"].as_array().unwrap().clone();
    wait_until("an agent joins the restarted coordinator", || {
        !list_agents(&directory.get_status()).is_empty()
    });
    if directory.get_status()["state"] != "running" {
        return;
    }
    let address: SocketAddr = read_access(directory).addresses[0].parse().unwrap();
    let port = address.port();
    directory
        .spawn_with_prefix(&format!(
            "nft 'add table inet partition; \
         add chain inet partition input {{ type filter hook input priority 0; }}; \
         add rule inet partition input tcp dport {port} drop; \
         add rule inet partition input tcp sport {port} drop'"
        ))
        .expect_exit(0);
    wait_until("every agent's session times out", || {
        let status = directory.get_status();
        status["state"] == "done"
            || list_agents(&status)
                .iter()
                .all(|agent| agent["state"] == "lost")
    });
    directory
        .spawn_with_prefix("nft delete table inet partition")
        .expect_exit(0);
}

#[test]
fn kills_pauses_and_restarts_change_no_byte() {
    assert_faults_change_no_byte("", |_| {});
}

#[test]
#[ignore = "needs root and nftables, for a network namespace"]
fn network_partition_changes_no_byte() {
    let directory = TestDirectory::new();
    let namespace = directory
        .spawn_command("unshare --net sh -c 'ip link set lo up && touch ready && exec sleep 600'");
    wait_until("the network namespace is ready", || {
        directory.contains("ready")
    });
    let command_prefix = format!("nsenter --target {} --net", namespace.id());
    assert_faults_change_no_byte(&command_prefix, drop_agent_packets);
}
