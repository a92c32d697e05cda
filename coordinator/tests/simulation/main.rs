//! Tests the scheduler under simulated faults. With `--nocapture`, the efficiency tests print their
//! measurements.

mod simulator;

use std::panic::{AssertUnwindSafe, catch_unwind};

use corral_coordinator::scheduler::{RunOutcome, SchedulingPolicy, StageSpec};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::simulator::{CORRECT_CHECKSUM, Fault, Machine, Simulator, Workload};

const DEFAULT_MACHINE: Machine = Machine {
    speed: 1.0,
    thread_count: 1,
    latency_seconds: 0.001,
    fails_every_task: false,
    computes_wrong_results: false,
};
/// The machine of a coordinator that was started with `--local 0`.
const STANDBY_MACHINE: Machine = Machine {
    thread_count: 0,
    latency_seconds: 0.0,
    ..DEFAULT_MACHINE
};

/// Creates one stage of `partition_count` partitions that take `seconds` each.
fn create_workload(partition_count: u64, seconds: f64, warm_up_cost: f64) -> Workload {
    Workload {
        policy: SchedulingPolicy::REPRODUCIBLE,
        stages: vec![StageSpec {
            partition_count,
            warm_up_cost,
        }],
        partition_seconds: vec![seconds; partition_count as usize],
        failing_partition: None,
        crashing_partition: None,
    }
}

/// Creates a simulation in which only `remote_machines` run partitions.
fn create_simulator(
    workload: Workload,
    remote_machines: impl IntoIterator<Item = Machine>,
) -> Simulator {
    let mut machines = vec![STANDBY_MACHINE];
    machines.extend(remote_machines);
    Simulator::new(workload, &machines)
}

fn generate_workload(rng: &mut SmallRng) -> Workload {
    let first_stage_count = rng.random_range(1..40);
    let second_stage_count = rng.random_range(0..4) * rng.random_range(0..3);
    let warm_up_cost = [0.0, 1.0, 5.0][rng.random_range(0..3)];
    let mut workload = create_workload(first_stage_count, 0.0, warm_up_cost);
    if second_stage_count > 0 {
        workload.stages.push(StageSpec {
            partition_count: second_stage_count,
            warm_up_cost: 0.0,
        });
    }
    workload.partition_seconds = (0..first_stage_count + second_stage_count)
        .map(|_| 10f64.powf(rng.random_range(-2.0..0.3)))
        .collect();
    if rng.random_bool(0.2) {
        workload.policy.speculation_delay = None;
    }
    if rng.random_bool(0.15) {
        workload.failing_partition = Some(rng.random_range(0..first_stage_count));
    }
    workload
}

fn generate_machine(rng: &mut SmallRng) -> Machine {
    Machine {
        speed: 10f64.powf(rng.random_range(-0.5..0.5)),
        thread_count: rng.random_range(1..4),
        latency_seconds: 10f64.powf(rng.random_range(-4.0..-0.5)),
        ..DEFAULT_MACHINE
    }
}

/// Creates a simulation of `workload` with random machines and faults.
fn generate_simulator(mut workload: Workload, rng: &mut SmallRng) -> Simulator {
    let mut machines = vec![Machine {
        thread_count: rng.random_range(0..2),
        ..STANDBY_MACHINE
    }];
    machines.extend((0..rng.random_range(1..6)).map(|_| generate_machine(rng)));
    if rng.random_bool(0.15) {
        machines.push(Machine {
            computes_wrong_results: true,
            ..generate_machine(rng)
        });
        workload.policy.verify_fraction = 1.0;
    }
    let mut simulator = Simulator::new(workload, &machines);
    let fault_kinds = [
        Fault::Evict,
        Fault::Kill,
        Fault::Freeze,
        Fault::Disconnect,
        Fault::RestartCoordinator,
    ];
    for _ in 0..rng.random_range(0..8) {
        let duration_seconds = 10f64.powf(rng.random_range(-1.5..1.5));
        let fault = fault_kinds[rng.random_range(0..fault_kinds.len())](duration_seconds);
        let delay_seconds = rng.random_range(0.0..8.0);
        simulator.inject_fault(delay_seconds, rng.random_range(1..machines.len()), fault);
    }
    simulator
}

fn check_random_schedule(seed: u64) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let workload = generate_workload(&mut rng);
    let failing_partition = workload.failing_partition;
    let mut simulator = generate_simulator(workload, &mut rng);

    let outcome = simulator.run_to_end(5000.0);
    assert_eq!(
        simulator.list_failed_partitions(),
        Vec::from_iter(failing_partition)
    );
    match failing_partition {
        Some(_) => assert_eq!(outcome, RunOutcome::Failed),
        None => assert_eq!(outcome, RunOutcome::Done),
    }
    for (partition, result) in simulator.stored_results.iter().enumerate() {
        match result {
            Some(commit) => assert_eq!(commit.checksum, CORRECT_CHECKSUM, "partition {partition}"),
            None => assert_eq!(
                outcome,
                RunOutcome::Failed,
                "partition {partition} has no result"
            ),
        }
        let net_commit_count =
            simulator.commit_counts[partition] - simulator.invalidation_counts[partition];
        assert_eq!(net_commit_count, u32::from(result.is_some()));
    }
}

#[test]
fn every_partition_commits_exactly_once_under_ten_thousand_fault_schedules() {
    for seed in 0..10_000 {
        let result = catch_unwind(AssertUnwindSafe(|| check_random_schedule(seed)));
        assert!(result.is_ok(), "seed {seed}");
    }
}

#[test]
fn lease_of_frozen_agent_is_reassigned_to_idle_agent() {
    let mut simulator = create_simulator(create_workload(40, 0.5, 0.0), [DEFAULT_MACHINE; 3]);
    simulator.inject_fault(2.25, 1, Fault::Freeze(1000.0));
    // Twelve partitions are committed by then, and the other two agents need 7 s for the rest.
    assert_eq!(simulator.run_to_end(9.1), RunOutcome::Done);
}

#[test]
fn slow_agent_does_not_delay_completion() {
    for slowdown in [3.0, 10.0, 1000.0] {
        let slow_machine = Machine {
            speed: 1.0 / slowdown,
            ..DEFAULT_MACHINE
        };
        let machines = [DEFAULT_MACHINE, DEFAULT_MACHINE, slow_machine];
        let mut simulator = create_simulator(create_workload(46, 0.5, 0.0), machines);
        // The two fast agents alone need 11.5 s.
        assert_eq!(simulator.run_to_end(11.6), RunOutcome::Done);
    }
}

#[test]
fn long_partition_is_never_cancelled() {
    let mut workload = create_workload(20, 0.1, 0.0);
    workload.partition_seconds[3] = 3000.0;
    let mut simulator = create_simulator(workload, [DEFAULT_MACHINE; 4]);
    assert_eq!(simulator.run_to_end(3001.0), RunOutcome::Done);
}

#[test]
fn restarted_coordinator_accepts_results_computed_during_its_downtime() {
    let mut simulator = create_simulator(create_workload(3, 100.0, 0.0), [DEFAULT_MACHINE; 3]);
    simulator.inject_fault(95.0, 1, Fault::RestartCoordinator(10.0));
    assert_eq!(simulator.run_to_end(105.1), RunOutcome::Done);
}

#[test]
fn agents_that_fail_every_task_cause_no_partition_to_fail() {
    let faulty_machine = Machine {
        fails_every_task: true,
        ..DEFAULT_MACHINE
    };
    for faulty_count in 1..6 {
        let machines = std::iter::repeat_n(faulty_machine, faulty_count).chain([DEFAULT_MACHINE]);
        let mut simulator = create_simulator(create_workload(200, 1.0, 0.0), machines);
        assert_eq!(
            simulator.run_to_end(201.0),
            RunOutcome::Done,
            "{faulty_count} faulty agents"
        );
    }
}

#[test]
fn run_fails_fast_when_first_partitions_fail_for_the_same_reason() {
    let machine = Machine {
        fails_every_task: true,
        thread_count: 2,
        ..DEFAULT_MACHINE
    };
    let mut simulator = create_simulator(create_workload(100_000, 1.0, 0.0), [machine]);
    assert_eq!(simulator.run_to_end(2.0), RunOutcome::FailedFast);
    let failed_count = simulator.list_failed_partitions().len();
    assert!(
        (10..20).contains(&failed_count),
        "{failed_count} partitions failed"
    );
}

#[test]
fn partition_that_crashes_agents_is_the_only_one_to_fail() {
    for thread_count in [1, 8] {
        let workload = Workload {
            crashing_partition: Some(17),
            ..create_workload(100, 1.0, 0.0)
        };
        let mut simulator = create_simulator(
            workload,
            [Machine {
                thread_count,
                ..DEFAULT_MACHINE
            }; 3],
        );
        assert_eq!(simulator.run_to_end(100.0), RunOutcome::Failed);
        assert_eq!(simulator.list_failed_partitions(), [17]);
    }
}

#[test]
fn frequent_kills_are_not_attributed_to_partitions() {
    for seed in 0..50 {
        let mut simulator = create_simulator(create_workload(40, 60.0, 0.0), [DEFAULT_MACHINE; 4]);
        simulator.inject_random_evictions(&mut SmallRng::seed_from_u64(seed), 90.0, 5.0, 10_000.0);
        assert_eq!(
            simulator.run_to_end(10_000.0),
            RunOutcome::Done,
            "seed {seed}"
        );
    }
}

#[test]
fn verification_detects_faulty_agent_and_recomputes_all_its_partitions() {
    let mut workload = create_workload(300, 0.1, 1.0);
    workload.policy.verify_fraction = 0.05;
    let faulty_machine = Machine {
        computes_wrong_results: true,
        ..DEFAULT_MACHINE
    };
    let mut simulator = create_simulator(workload, [DEFAULT_MACHINE, faulty_machine]);
    assert_eq!(simulator.run_to_end(100.0), RunOutcome::Done);
    for commit in simulator.stored_results.iter().flatten() {
        assert_eq!(commit.checksum, CORRECT_CHECKSUM);
    }
}

/// Each agent has ten minutes of work, in partitions of 5 s at speed 1. Speeds range from 0.3 to 3.
/// An agent is evicted every three minutes on average, and replaced 20 s later.
#[test]
fn heterogeneous_pools_with_evictions_reach_90_percent_efficiency() {
    for agent_count in [200, 10_000] {
        let mut rng = SmallRng::seed_from_u64(agent_count);
        let machines: Vec<_> = (0..agent_count)
            .map(|_| Machine {
                speed: 0.3 * 10f64.powf(rng.random()),
                ..DEFAULT_MACHINE
            })
            .collect();
        let mut simulator =
            create_simulator(create_workload(120 * agent_count, 5.0, 0.0), machines);
        simulator.inject_random_evictions(&mut rng, 180.0, 20.0, 700.0);
        assert_eq!(simulator.run_to_end(700.0), RunOutcome::Done);
        let efficiency = 600.0 * agent_count as f64 / simulator.capacity_seconds;
        println!(
            "{agent_count} agents: {:.0} s, {:.1}% of the capacity",
            simulator.elapsed_seconds,
            100.0 * efficiency
        );
        assert!(efficiency >= 0.9, "efficiency {efficiency}");
    }
}

/// Windows overlap by half and take one second each. Strong scaling uses the 872 windows of the
/// paper's recording, and weak scaling uses 128 windows per agent.
#[test]
fn identical_agents_scale_almost_linearly() {
    let measure_seconds = |window_count: u64, agent_count: usize| {
        let workload = create_workload(window_count, 1.0, 1.0);
        let mut simulator = create_simulator(workload, vec![DEFAULT_MACHINE; agent_count]);
        assert_eq!(simulator.run_to_end(1000.0), RunOutcome::Done);
        simulator.elapsed_seconds
    };
    for agent_count in [1, 2, 4, 8, 16, 32, 64] {
        let speed_up = measure_seconds(872, 1) / measure_seconds(872, agent_count);
        let weak_efficiency =
            measure_seconds(128, 1) / measure_seconds(128 * agent_count as u64, agent_count);
        println!(
            "{agent_count} agents: speed-up {speed_up:.1}, weak scaling {:.1}%",
            100.0 * weak_efficiency
        );
        assert!(speed_up > 0.8 * agent_count as f64, "speed-up {speed_up}");
        assert!(weak_efficiency > 0.95, "weak scaling {weak_efficiency}");
    }
}
