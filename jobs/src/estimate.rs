//! The estimates that `--dry-run` prints: sizes, memory and run time.
//!
//! It times a few partitions of each stage on as many threads as the run would use, and a short
//! read and write.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use corral_agent::{KernelFactory, LocalIo, describe_machine, time_partition};
use corral_common::{format_count, format_thousands};
use corral_coordinator::{Job as _, Plan};
use corral_proto::PartitionId;
use corral_store::Input;

use crate::pipeline::Pipeline;
use crate::registry::load_kernel_factory;

/// How long each stage is timed, once two of its partitions have run.
const STAGE_TRIAL_SECONDS: f64 = 0.7;
/// The first partition is slower than the rest, so a second starts if the first took less than this.
const FIRST_PARTITION_TRIAL_SECONDS: f64 = 6.0 * STAGE_TRIAL_SECONDS;
const PARTITION_TIMEOUT: Duration = Duration::from_secs(10);
/// How much is read and written to measure the disks.
const DISK_TRIAL_BYTES: u64 = 64 << 20;
/// The time to start and end a run, which is not measured.
const STARTUP_SECONDS: f64 = 0.012;
/// The time to lease and commit a partition, which is not measured.
const SCHEDULING_SECONDS_PER_PARTITION: f64 = 2e-5;
const GIGABIT_BYTES_PER_SECOND: f64 = 117e6;

/// Returns the lines that estimate the cost of `pipeline`. It creates nothing in `output_directory`.
pub fn estimate_job(
    pipeline: &Pipeline,
    local_thread_count: Option<u32>,
    output_directory: &Path,
) -> Result<Vec<String>> {
    let plan = pipeline.build_plan()?;
    let mut lines = describe_sizes(&plan);
    let machine = describe_machine(local_thread_count.filter(|&count| count > 0), None);
    match plan.resources.count_usable_threads(&machine) {
        Err(reason) => lines.push(format!("it cannot run here: {reason}")),
        // The placement diagram already has the estimates for data at a store.
        Ok(_) if !plan.stores.connected_clients().is_empty() => {}
        Ok(count) => lines.extend(describe_run_time(
            pipeline,
            &plan,
            count.into(),
            output_directory,
        )?),
    }
    Ok(lines)
}

/// Skips the inputs that are parts of other inputs or are held in memory.
fn iterate_file_inputs(plan: &Plan) -> impl Iterator<Item = &Input> {
    plan.inputs
        .iter()
        .filter(|input| input.spec.origin.is_some())
}

fn count_input_bytes(input: &Input) -> u64 {
    input.spec.shape.row_count * input.spec.shape.row_bytes() as u64
}

fn describe_sizes(plan: &Plan) -> Vec<String> {
    let input_bytes = iterate_file_inputs(plan).map(count_input_bytes).sum();
    let mut sizes = format!("{} bytes in", format_thousands(input_bytes));
    let results = plan.outputs.iter().filter(|output| !output.is_intermediate);
    if let Some(bytes) = results
        .map(|output| output.size_bytes)
        .reduce(u64::saturating_add)
    {
        sizes += &format!(", and {} bytes of arrays out", format_thousands(bytes));
    }
    let resources = format!(
        "{}; an agent needs {} MB of memory for each thread",
        format_count(plan.partition_count(), "partition"),
        format_thousands(plan.resources.memory_bytes.div_ceil(1_000_000))
    );
    vec![sizes, resources]
}

fn describe_run_time(
    pipeline: &Pipeline,
    plan: &Plan,
    thread_count: u64,
    output_directory: &Path,
) -> Result<Vec<String>> {
    let Some(largest_input) =
        iterate_file_inputs(plan).max_by_key(|input| count_input_bytes(input))
    else {
        return Ok(Vec::new());
    };
    let input_bytes = iterate_file_inputs(plan)
        .map(count_input_bytes)
        .sum::<u64>() as f64;
    let output_bytes = plan.count_output_bytes();
    let parallelism = thread_count as f64;

    let read_seconds = input_bytes / measure_read_rate(largest_input)? / parallelism;
    let compression_ratio =
        largest_input.estimate_wire_bytes()? as f64 / count_input_bytes(largest_input) as f64;
    let write_time = estimate_write_time(output_directory, output_bytes).unwrap_or_default();
    let disk_seconds = read_seconds.max(write_time.sync_seconds);
    let compute_seconds = STARTUP_SECONDS
        + estimate_compute_seconds(pipeline, plan, thread_count)?
        + write_time.copy_seconds / parallelism;
    if compute_seconds.is_infinite() {
        return Ok(vec![format!(
            "one partition takes over {} s here, so compute is the limit, and a pool would help",
            PARTITION_TIMEOUT.as_secs()
        )]);
    }

    let bottleneck = if disk_seconds > compute_seconds {
        "the disk"
    } else {
        "compute"
    };
    let local_estimate = format!(
        "expected here: {:.2} s on {}, limited by {bottleneck}",
        disk_seconds.max(compute_seconds),
        format_count(thread_count, "thread")
    );
    let wire_bytes = input_bytes * compression_ratio + output_bytes as f64;
    let link_seconds = wire_bytes / GIGABIT_BYTES_PER_SECOND;
    let max_remote_threads = (compute_seconds * parallelism / link_seconds).floor() as u64;
    let pool_estimate = if max_remote_threads > thread_count {
        format!(
            "a pool would help: a gigabit link can feed about {}, and would then be the limit, \
             at {link_seconds:.2} s",
            format_count(max_remote_threads, "thread")
        )
    } else {
        format!(
            "a pool would be limited by the link, at {link_seconds:.2} s over a gigabit; \
             it helps only if its agents can read the file themselves"
        )
    };
    Ok(vec![local_estimate, pool_estimate])
}

/// Returns the wall-clock time of all stages on `thread_count` threads.
fn estimate_compute_seconds(pipeline: &Pipeline, plan: &Plan, thread_count: u64) -> Result<f64> {
    let kernel_factory = load_kernel_factory(&plan.job_spec, &std::env::temp_dir())?;
    let kernel_factory = &*kernel_factory;
    let mut end_id = 0;
    let mut total_seconds = 0.0;
    for stage in plan.stages.iter().filter(|stage| stage.partition_count > 0) {
        let first_id = end_id;
        end_id += stage.partition_count;
        // Stages that only the coordinator runs summarise the results, and no pool could help.
        if plan
            .list_local_partitions()
            .any(|ids| ids.contains(&first_id))
        {
            continue;
        }
        let busy_count = thread_count.min(stage.partition_count);
        let get_boundary =
            |thread_index| first_id + stage.partition_count * thread_index / busy_count;
        let thread_seconds = std::thread::scope(|scope| {
            let mut trials = Vec::new();
            for thread_index in 0..busy_count {
                let ids = get_boundary(thread_index)..get_boundary(thread_index + 1);
                trials.push(scope.spawn(move || {
                    estimate_thread_seconds(pipeline, plan, kernel_factory, ids, stage.warm_up_cost)
                }));
            }
            trials
                .into_iter()
                .map(|trial| {
                    trial
                        .join()
                        .map_err(|_| anyhow!("the kernel panicked, which is a bug in corral"))
                })
                .sum::<Result<f64>>()
        })?;
        total_seconds += thread_seconds / busy_count as f64;
    }
    Ok(total_seconds)
}

/// Returns the time that one thread would take for the partitions `ids`, by running the first few.
/// Returns 0 if they cannot run without the outputs of an earlier stage.
fn estimate_thread_seconds(
    pipeline: &Pipeline,
    plan: &Plan,
    kernel_factory: &dyn KernelFactory,
    ids: Range<PartitionId>,
    warm_up_cost: f64,
) -> f64 {
    let local_io = LocalIo {
        inputs: plan
            .inputs
            .iter()
            .map(|input| Some(input.dataset.clone()))
            .collect(),
        ..LocalIo::default()
    };
    let mut kernel = kernel_factory.create_kernel(0);
    let mut durations = Vec::new();
    let start = Instant::now();
    for id in ids.clone() {
        let partition = pipeline.plan_partition(id).partition;
        let Some(seconds) = time_partition(&mut *kernel, &local_io, partition, PARTITION_TIMEOUT)
        else {
            return 0.0;
        };
        durations.push(seconds + SCHEDULING_SECONDS_PER_PARTITION);
        let limit_seconds = match durations.len() {
            1 => FIRST_PARTITION_TRIAL_SECONDS,
            _ => STAGE_TRIAL_SECONDS,
        };
        if start.elapsed().as_secs_f64() > limit_seconds {
            break;
        }
    }
    let first_seconds = durations[0];
    let later_count = ids.end - ids.start - 1;
    if later_count == 0 {
        return first_seconds;
    }
    let typical_seconds = match &durations[1..] {
        [] => first_seconds / (1.0 + warm_up_cost),
        later => later.iter().sum::<f64>() / later.len() as f64,
    };
    first_seconds + typical_seconds * later_count as f64
}

/// Returns the bytes per second at which the end of `input` is read.
fn measure_read_rate(input: &Input) -> Result<f64> {
    let shape = input.spec.shape;
    let row_bytes = shape.row_bytes() as u64;
    let rows_per_read = input
        .spec
        .rows_per_packet()
        .max(input.dataset.efficient_row_count());
    let trial_row_count = shape.row_count.min((DISK_TRIAL_BYTES / row_bytes).max(1));
    let trial_rows = shape.row_count - trial_row_count..shape.row_count;
    let mut buffer = Vec::new();
    let start = Instant::now();
    for first_row in trial_rows.step_by(rows_per_read as usize) {
        let end_row = shape.row_count.min(first_row + rows_per_read);
        buffer.resize(((end_row - first_row) * row_bytes) as usize, 0);
        input.dataset.read_rows(first_row..end_row, &mut buffer)?;
    }
    Ok((trial_row_count * row_bytes) as f64 / start.elapsed().as_secs_f64())
}

#[derive(Default)]
struct WriteTime {
    /// From the process to the page cache.
    copy_seconds: f64,
    /// From the page cache to the disk.
    sync_seconds: f64,
}

/// Times an unnamed file on the disk that would hold `output_directory`, and scales the result to
/// `size_bytes`. Returns `None` if that size is negligible or the trial fails.
fn estimate_write_time(output_directory: &Path, size_bytes: u64) -> Option<WriteTime> {
    if size_bytes < DISK_TRIAL_BYTES {
        return None;
    }
    let output_directory = std::path::absolute(output_directory).ok()?;
    let existing_directory = output_directory.ancestors().find(|path| path.is_dir())?;
    let mut file = tempfile::tempfile_in(existing_directory).ok()?;
    let block = vec![1; 1 << 20];
    let start = Instant::now();
    for _ in 0..DISK_TRIAL_BYTES / block.len() as u64 {
        file.write_all(&block).ok()?;
    }
    let copy_time = start.elapsed();
    file.sync_data().ok()?;
    let sync_time = start.elapsed() - copy_time;
    let scale = size_bytes as f64 / DISK_TRIAL_BYTES as f64;
    Some(WriteTime {
        copy_seconds: copy_time.as_secs_f64() * scale,
        sync_seconds: sync_time.as_secs_f64() * scale,
    })
}
