//! Tests commits that race: many partitions at once, and several attempts at each.

use std::fs;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Barrier};

use anyhow::Result;
use corral_coordinator::scheduler::{SchedulingPolicy, StageSpec};
use corral_coordinator::{
    CommittedOutputs, ExecutionOptions, Job, OutputFile, OutputRanges, Plan, PlannedPartition, Run,
    RunDirectory, RunState, StartMode, Summary,
};
use corral_proto::{AgentId, HeldPartition, PartitionId, RegisterRequest};
use corral_store::OutputReceiver;
use serde_json::json;

const RESULT_NAME: &str = "table";
const PARTITION_COUNT: u64 = 8;
const AGENT_COUNT: u8 = 6;
/// A task output is larger than a packet, and one of its cells spans two packets.
const ROW_COUNT: u64 = 600;
const CELL_BYTES: u64 = 1000;

/// A job whose result is a table with a column for each partition.
struct ColumnJob;

impl Job for ColumnJob {
    fn build_plan(&self) -> Result<Plan> {
        let stage = StageSpec {
            partition_count: PARTITION_COUNT,
            warm_up_cost: 0.0,
        };
        let policy = SchedulingPolicy {
            is_reproducible: false,
            ..SchedulingPolicy::REPRODUCIBLE
        };
        let output = OutputFile {
            name: RESULT_NAME.to_owned(),
            size_bytes: ROW_COUNT * PARTITION_COUNT * CELL_BYTES,
            header: Vec::new(),
            is_intermediate: false,
            is_readable: false,
        };
        Ok(Plan {
            settings: json!({"command": "test"}),
            result_names: vec![RESULT_NAME.to_owned()],
            outputs: vec![output],
            ..Plan::new(vec![stage], policy)
        })
    }

    fn plan_partition(&self, id: PartitionId) -> PlannedPartition {
        let mut planned = PlannedPartition::default();
        planned.partition.id = id;
        planned
    }

    fn locate_output(&self, id: PartitionId) -> OutputRanges {
        let cells = (0..ROW_COUNT).map(|row| row * PARTITION_COUNT + id);
        let ranges = cells.map(|cell| (0, cell * CELL_BYTES..(cell + 1) * CELL_BYTES));
        OutputRanges(ranges.collect())
    }

    fn finalize_results(&self, _outputs: &CommittedOutputs) -> Result<Summary> {
        Ok(Vec::new().into())
    }
}

#[test]
fn only_one_of_several_racing_attempts_writes_a_partition() {
    let directory = tempfile::tempdir().unwrap();
    let mut options = ExecutionOptions::default();
    options.addresses.listen = Some("127.0.0.1:0".parse().unwrap());
    let run_directory = RunDirectory::new(directory.path());
    let run = Run::start(
        Arc::new(ColumnJob),
        &run_directory,
        options,
        &StartMode::Resume,
    )
    .unwrap();
    let coordinator = run.coordinator();
    let held_partitions = (0..PARTITION_COUNT).map(|partition| HeldPartition {
        thread_index: 0,
        partition,
    });
    let registration = RegisterRequest {
        thread_count: 1,
        memory_bytes: 1,
        held_partitions: held_partitions.collect(),
        ..RegisterRequest::default()
    };

    let barrier = Barrier::new(AGENT_COUNT.into());
    let run_agent = |agent_number: u8| {
        let agent = AgentId(agent_number.into());
        coordinator.register_agent(agent, &registration, Box::new(|_| {}));
        for index in 0..PARTITION_COUNT {
            // Half of the agents deliver one partition, while the others deliver its neighbour.
            let partition = index ^ u64::from(agent_number % 2);
            let mut output = coordinator.spool().create_output();
            let bytes = vec![agent_number; (ROW_COUNT * CELL_BYTES) as usize];
            output.write_all(&bytes).unwrap();
            barrier.wait();
            coordinator.deliver_result(agent, partition, Ok(output));
        }
    };
    std::thread::scope(|scope| {
        for agent_number in 1..=AGENT_COUNT {
            scope.spawn(move || run_agent(agent_number));
        }
    });
    let stopped = run.run_until_stopped(&AtomicBool::new(true), |_| {});
    let status = run.finish(stopped).unwrap().status;
    assert_eq!(status.state, RunState::Done, "{:?}", status.error);
    assert_eq!(status.partitions.done, PARTITION_COUNT);

    let table = fs::read(directory.path().join(RESULT_NAME)).unwrap();
    let first_row = &table[..(PARTITION_COUNT * CELL_BYTES) as usize];
    assert!(table.chunks(first_row.len()).all(|row| row == first_row));
    for cell in first_row.chunks(CELL_BYTES as usize) {
        assert!(cell.iter().all(|&byte| byte != 0 && byte == cell[0]));
    }
}
