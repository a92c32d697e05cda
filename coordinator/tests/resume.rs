//! Tests which partitions a run computes when it is resumed, and when its plan has changed.

use std::fs;
use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use corral_common::{MANIFEST_FILE_NAME, ManifestHeader, read_manifest};
use corral_coordinator::scheduler::{SchedulingPolicy, StageSpec};
use corral_coordinator::{
    CommittedOutputs, ExecutionOptions, Job, Plan, PlannedPartition, RerunSelection, Run,
    RunDirectory, RunState, StartMode, Summary,
};
use corral_proto::coordinator_message::Kind;
use corral_proto::{AgentId, Partition, PartitionId, RegisterRequest};
use corral_store::OutputReceiver;
use serde_json::{Value, json};
use tempfile::TempDir;

const RESULT_NAME: &str = "blobs";

/// A job whose result is the concatenation of its blobs. Each blob is one byte: its partition's id.
#[derive(Clone)]
struct TestJob {
    stage_sizes: &'static [u64],
    task_hash: u64,
}

const DEFAULT_JOB: TestJob = TestJob {
    stage_sizes: &[4],
    task_hash: 0,
};

impl Job for TestJob {
    fn build_plan(&self) -> Result<Plan> {
        let stages = self.stage_sizes.iter().map(|&partition_count| StageSpec {
            partition_count,
            warm_up_cost: 0.0,
        });
        // Without speculation, the slot is leased one partition at a time.
        let policy = SchedulingPolicy {
            speculation_delay: None,
            ..SchedulingPolicy::REPRODUCIBLE
        };
        Ok(Plan {
            settings: json!({"command": "test", "size": 4}),
            result_names: vec![RESULT_NAME.to_owned()],
            task_hash: self.task_hash,
            ..Plan::new(stages.collect(), policy)
        })
    }

    fn plan_partition(&self, id: PartitionId) -> PlannedPartition {
        let partition = Partition {
            id,
            ..Partition::default()
        };
        PlannedPartition {
            partition,
            ..PlannedPartition::default()
        }
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let mut bytes = Vec::new();
        for partition in outputs.partition_ids() {
            outputs.open_blob(partition).read_to_end(&mut bytes)?;
        }
        fs::write(outputs.result_path(RESULT_NAME), bytes)?;
        Ok(vec!["finished".to_owned()].into())
    }
}

struct TestRun(TempDir);

impl TestRun {
    /// Creates a run of [`DEFAULT_JOB`] that was interrupted after partitions 0 and 1.
    fn create_interrupted() -> Self {
        let run = Self(tempfile::tempdir().unwrap());
        assert_eq!(run.execute(DEFAULT_JOB, StartMode::Resume, 2), [0, 1]);
        run
    }

    fn directory(&self) -> RunDirectory {
        RunDirectory::new(self.0.path())
    }

    fn resume(&self, job: TestJob) -> Vec<PartitionId> {
        self.execute(job, StartMode::Resume, usize::MAX)
    }

    /// Acts as the run's only agent, for at most `max_count` partitions. Returns those partitions.
    fn execute(&self, job: TestJob, mode: StartMode, max_count: usize) -> Vec<PartitionId> {
        let mut options = ExecutionOptions::default();
        options.addresses.listen = Some("127.0.0.1:0".parse().unwrap());
        let run = Run::start(Arc::new(job), &self.directory(), options, &mode).unwrap();
        let coordinator = run.coordinator();
        let registration = RegisterRequest {
            thread_count: 1,
            memory_bytes: 1,
            ..RegisterRequest::default()
        };
        let (sender, receiver) = mpsc::channel();
        coordinator.register_agent(
            AgentId::LOCAL,
            &registration,
            Box::new(move |message| _ = sender.send(message)),
        );

        // The coordinator sends its messages from within the calls that this thread makes.
        let mut computed = Vec::new();
        while computed.len() < max_count
            && let Ok(message) = receiver.try_recv()
        {
            if let Some(Kind::Lease(lease)) = message.kind {
                let partition = lease.partitions[0].id;
                let mut output = coordinator.spool().create_output();
                output.write_all(&[partition as u8]).unwrap();
                coordinator.deliver_result(AgentId::LOCAL, partition, Ok(output));
                computed.push(partition);
            }
        }
        let stopped = run.run_until_stopped(&AtomicBool::new(true), |_| {});
        run.finish(stopped).unwrap();
        computed
    }

    fn remove_plan_hash(&self) {
        let mut manifest: Value = read_manifest(self.0.path()).unwrap();
        manifest
            .as_object_mut()
            .unwrap()
            .remove("plan_hash")
            .unwrap();
        fs::write(self.0.path().join(MANIFEST_FILE_NAME), manifest.to_string()).unwrap();
    }

    fn read_result(&self) -> Vec<u8> {
        fs::read(self.0.path().join(RESULT_NAME)).unwrap()
    }
}

#[test]
fn unchanged_plan_computes_only_the_remaining_partitions() {
    let run = TestRun::create_interrupted();
    assert_eq!(run.resume(DEFAULT_JOB), [2, 3]);
    assert_eq!(run.read_result(), [0, 1, 2, 3]);
}

#[test]
fn changed_plan_computes_every_partition_again() {
    for job in [
        TestJob {
            task_hash: 1,
            ..DEFAULT_JOB
        },
        TestJob {
            stage_sizes: &[3, 1],
            ..DEFAULT_JOB
        },
        TestJob {
            stage_sizes: &[5],
            ..DEFAULT_JOB
        },
    ] {
        let run = TestRun::create_interrupted();
        let partition_count: u64 = job.stage_sizes.iter().sum();
        assert_eq!(run.resume(job), Vec::from_iter(0..partition_count));
        assert_eq!(run.read_result(), Vec::from_iter(0..partition_count as u8));
    }
}

#[test]
fn manifest_without_a_hash_resumes_after_the_job_gains_a_stage() {
    let run = TestRun::create_interrupted();
    run.remove_plan_hash();
    assert_eq!(
        run.resume(TestJob {
            stage_sizes: &[4, 1],
            ..DEFAULT_JOB
        }),
        [2, 3, 4]
    );
    assert_eq!(run.read_result(), [0, 1, 2, 3, 4]);
}

#[test]
fn finished_run_stays_finished_when_the_plan_changes() {
    let run = TestRun::create_interrupted();
    run.resume(DEFAULT_JOB);
    let changed_job = TestJob {
        stage_sizes: &[4, 1],
        task_hash: 1,
    };
    let manifest = Run::find_finished_manifest(
        || changed_job.build_plan(),
        &run.directory(),
        Default::default(),
    )
    .unwrap()
    .unwrap();
    assert_eq!(manifest.results, [RESULT_NAME]);

    let options = ExecutionOptions::default();
    let outcome = Run::start(
        Arc::new(changed_job),
        &run.directory(),
        options,
        &StartMode::Resume,
    );
    let error = outcome.err().unwrap().to_string();
    assert!(error.contains("its results still open"), "{error}");
    assert_eq!(run.read_result(), [0, 1, 2, 3]);
}

#[test]
fn rerun_also_computes_the_later_stages() {
    let run = TestRun(tempfile::tempdir().unwrap());
    let job = TestJob {
        stage_sizes: &[1, 3, 2],
        ..DEFAULT_JOB
    };
    run.resume(job.clone());
    let selection = RerunSelection {
        partitions: vec![2],
        failed: false,
    };
    assert_eq!(
        run.execute(job, StartMode::Rerun(selection), usize::MAX),
        [2, 4, 5]
    );
}

#[test]
fn manifest_can_be_read_as_the_header_that_readers_use() {
    let run = TestRun::create_interrupted();
    run.resume(DEFAULT_JOB);
    let header: ManifestHeader = read_manifest(run.0.path()).unwrap();
    assert_eq!(header.job.command, "test");
    assert_eq!(header.job.settings, json!({"size": 4}));
    assert_eq!(header.state, RunState::Done);
    assert_eq!(header.results, [RESULT_NAME]);
    assert_eq!(header.summary, ["finished"]);
}
