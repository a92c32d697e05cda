//! Times a single partition, for run time estimates.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use corral_proto::Partition;
use corral_store::{OutputSpool, TaskHandle};

use crate::{Kernel, LocalIo, TaskContext};

/// Runs `partition` with `kernel`, discards the output and returns the elapsed seconds.
///
/// Returns infinity if the task exceeds `timeout`, and `None` if it cannot run, for example because
/// it depends on an earlier stage.
pub fn time_partition(
    kernel: &mut dyn Kernel,
    local_io: &LocalIo,
    partition: Partition,
    timeout: Duration,
) -> Option<f64> {
    let has_all_inputs = partition
        .input_ranges
        .iter()
        .all(|range| (range.input_index as usize) < local_io.inputs.len());
    if !has_all_inputs {
        return None;
    }
    let task = &Arc::new(TaskHandle::new(partition));
    let mut output = OutputSpool::new(std::env::temp_dir()).create_output();
    let (finish_sender, finish_receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if finish_receiver.recv_timeout(timeout).is_err() {
                task.cancel();
            }
        });
        let start_time = Instant::now();
        let result = kernel.run_task(&mut TaskContext::new(task, local_io, None), &mut output);
        let elapsed_seconds = start_time.elapsed().as_secs_f64();
        let has_timed_out = task.is_cancelled();
        _ = finish_sender.send(());
        if has_timed_out {
            Some(f64::INFINITY)
        } else {
            result.is_ok().then_some(elapsed_seconds)
        }
    })
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use corral_proto::RowRange;
    use corral_store::TaskOutput;

    use super::*;
    use crate::test_support::{FunctionKernel, TIMEOUT, create_partition, wait_for_cancellation};

    fn time_function(
        function: fn(&mut TaskContext, &mut TaskOutput) -> anyhow::Result<()>,
        partition: Partition,
        timeout: Duration,
    ) -> Option<f64> {
        time_partition(
            &mut FunctionKernel(function),
            &LocalIo::default(),
            partition,
            timeout,
        )
    }

    #[test]
    fn successful_task_returns_its_duration() {
        let sleep = |_: &mut TaskContext, _: &mut TaskOutput| {
            std::thread::sleep(Duration::from_millis(20));
            Ok(())
        };
        let seconds = time_function(sleep, create_partition(0), TIMEOUT).unwrap();
        assert!(
            (0.02..TIMEOUT.as_secs_f64()).contains(&seconds),
            "{seconds} s"
        );
    }

    #[test]
    fn task_that_exceeds_the_timeout_is_cancelled_and_returns_infinity() {
        let timeout = Duration::from_millis(10);
        let seconds = time_function(
            |context, _| wait_for_cancellation(context),
            create_partition(0),
            timeout,
        );
        assert_eq!(seconds, Some(f64::INFINITY));
    }

    #[test]
    fn task_that_fails_or_lacks_an_input_returns_none() {
        assert_eq!(
            time_function(|_, _| bail!("failed"), create_partition(0), TIMEOUT),
            None
        );
        let mut partition = create_partition(0);
        partition.input_ranges.push(RowRange::new(0, 0..1));
        assert_eq!(time_function(|_, _| Ok(()), partition, TIMEOUT), None);
    }
}
