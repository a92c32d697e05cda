//! A chain of operators, and the cost model that compares the positions at which to cut it.

use corral_common::{format_count, format_thousands};
use corral_coordinator::LocalityConstraint;
use serde::{Deserialize, Serialize};

use super::diagram::{format_link, format_site};

/// The wire bytes that one core compresses and encrypts per second.
const SEND_BYTES_PER_SECOND: f64 = 300e6;
/// The wire bytes that one core decrypts and decompresses per second.
const RECEIVE_BYTES_PER_SECOND: f64 = 500e6;

/// The compute and network capacity of a store. Stored in `run.json`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SiteCapacity {
    #[serde(rename = "threads")]
    pub thread_count: u32,
    /// Bytes per second. `None` if it was not measured because it cannot affect the cut.
    pub link_rate: Option<f64>,
}

/// One step of a job's data flow, with its estimated cost.
pub(crate) struct Operator {
    /// The label in the `--dry-run` diagram.
    pub name: String,
    /// The run time on one core.
    pub cpu_seconds: f64,
    /// The bytes to transfer if the chain is cut after this operator. `None` forbids that cut.
    pub output_bytes: Option<u64>,
}

impl Operator {
    pub fn new(name: &str, cpu_seconds: f64, output_bytes: Option<u64>) -> Self {
        Self {
            name: name.to_owned(),
            cpu_seconds,
            output_bytes,
        }
    }
}

/// A job's operators, divided between a store and this machine.
pub(crate) struct OperatorChain {
    /// The name of the store that holds the input.
    pub site: String,
    pub(super) capacity: SiteCapacity,
    /// The threads on this machine and in its pool.
    pub local_thread_count: u32,
    pub(super) operators: Vec<Operator>,
    /// The index of the last operator that runs at the store.
    pub cut_index: usize,
}

/// The estimated cost of cutting a chain after the operator at `cut_index`.
struct CutEstimate {
    cut_index: usize,
    run_seconds: f64,
    transfer_bytes: u64,
}

impl OperatorChain {
    /// Returns where a partition may run.
    ///
    /// A partition that reads the store's data must run there if any computation precedes the cut.
    /// Any other partition must not, unless the store has the only threads.
    pub fn get_locality_constraint(&self, reads_store_data: bool) -> Option<LocalityConstraint> {
        if reads_store_data && self.cut_index > 0 {
            Some(LocalityConstraint::AtSite(self.site.clone()))
        } else if !reads_store_data && self.local_thread_count > 0 {
            Some(LocalityConstraint::NotAtSite(self.site.clone()))
        } else {
            None
        }
    }

    /// Returns whether every operator runs at the store.
    pub fn is_all_at_store(&self) -> bool {
        self.cut_index + 1 == self.operators.len()
    }

    /// Returns the cut that transfers the fewest bytes, among those whose run time is at most
    /// `tolerance_factor` times the shortest.
    pub(super) fn select_cut(&self, tolerance_factor: f64) -> usize {
        let min_seconds = self
            .estimate_cuts()
            .map(|estimate| estimate.run_seconds)
            .fold(f64::INFINITY, f64::min);
        self.estimate_cuts()
            .filter(|estimate| estimate.run_seconds <= tolerance_factor * min_seconds)
            .min_by_key(|estimate| estimate.transfer_bytes)
            .map_or(0, |estimate| estimate.cut_index)
    }

    /// Estimates every permitted cut. A store without threads can only read.
    fn estimate_cuts(&self) -> impl Iterator<Item = CutEstimate> {
        let cut_count = if self.capacity.thread_count > 0 {
            self.operators.len()
        } else {
            1
        };
        (0..cut_count).filter_map(|cut_index| self.estimate_cut(cut_index))
    }

    /// Returns `None` if the cut is forbidden or the link rate is unknown.
    fn estimate_cut(&self, cut_index: usize) -> Option<CutEstimate> {
        let transfer_bytes = self.operators[cut_index].output_bytes?;
        let link_seconds = transfer_bytes as f64 / self.capacity.link_rate?;
        let sum_cpu_seconds = |operators: &[Operator], codec_rate: f64| {
            let operator_seconds: f64 = operators.iter().map(|operator| operator.cpu_seconds).sum();
            operator_seconds + transfer_bytes as f64 / codec_rate
        };

        let (remote_operators, local_operators) = self.operators.split_at(cut_index + 1);
        let remote_compute_seconds = sum_cpu_seconds(remote_operators, SEND_BYTES_PER_SECOND)
            / f64::from(self.capacity.thread_count.max(1));
        let remote_seconds = remote_compute_seconds.max(link_seconds);
        let local_seconds = if local_operators.is_empty() {
            0.0
        } else {
            sum_cpu_seconds(local_operators, RECEIVE_BYTES_PER_SECOND)
                / f64::from(self.local_thread_count)
        };
        // Raw samples are streamed, so the two sides overlap. Any later cut is a stage barrier.
        let run_seconds = if cut_index == 0 {
            remote_seconds.max(local_seconds)
        } else {
            remote_seconds + local_seconds
        };
        Some(CutEstimate {
            cut_index,
            run_seconds,
            transfer_bytes,
        })
    }

    /// Formats the chain and the estimate for each feasible cut, for `--dry-run`.
    pub fn format_diagram(&self) -> Vec<String> {
        let names: Vec<&str> = self
            .operators
            .iter()
            .map(|operator| operator.name.as_str())
            .collect();
        let (remote_names, local_names) = names.split_at(self.cut_index + 1);
        let local_names = [local_names, &["store the results"]].concat();
        let remote_title =
            format_site_title(&format!("site {}", self.site), self.capacity.thread_count);
        let local_title = format_site_title("here", self.local_thread_count);
        let transfer_bytes = self.operators[self.cut_index].output_bytes.unwrap_or(0);
        let rate_label = self
            .capacity
            .link_rate
            .map_or_default(|rate| format!(", at {:.1} MB/s", rate / 1e6));

        let mut lines = vec![format_site(&remote_title, remote_names)];
        lines.extend(format_link(transfer_bytes, &rate_label));
        lines.push(format_site(&local_title, &local_names));
        for estimate in self.estimate_cuts() {
            if !estimate.run_seconds.is_finite() {
                continue;
            }
            let prefix = if estimate.cut_index == self.cut_index {
                "chosen:"
            } else {
                "or:    "
            };
            lines.push(format!(
                "{prefix} about {:.2} s and {} bytes, with the cut after \"{}\"",
                estimate.run_seconds,
                format_thousands(estimate.transfer_bytes),
                names[estimate.cut_index]
            ));
        }
        lines
    }
}

fn format_site_title(site_label: &str, thread_count: u32) -> String {
    if thread_count == 0 {
        site_label.to_owned()
    } else {
        format!(
            "{site_label}, {}",
            format_count(thread_count.into(), "thread")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads 1 GB and reduces it to 1 MB in 100 CPU-seconds, with 50 local threads.
    fn create_chain(store_thread_count: u32, link_rate: f64) -> OperatorChain {
        OperatorChain {
            site: "lab".to_owned(),
            capacity: SiteCapacity {
                thread_count: store_thread_count,
                link_rate: Some(link_rate),
            },
            local_thread_count: 50,
            operators: vec![
                Operator::new("read", 0.0, Some(1_000_000_000)),
                Operator::new("reduce", 100.0, Some(1_000_000)),
            ],
            cut_index: 0,
        }
    }

    #[test]
    fn computation_moves_to_store_only_when_link_is_slow() {
        assert_eq!(create_chain(2, 1e9).select_cut(1.3), 0);
        assert_eq!(create_chain(2, 1e6).select_cut(1.3), 1);
    }

    #[test]
    fn store_without_threads_only_reads() {
        assert_eq!(create_chain(0, 1e6).select_cut(1.3), 0);
    }

    #[test]
    fn cut_with_fewer_bytes_wins_within_tolerance() {
        // Streaming takes 45 s, and computing at the store takes 50 s.
        let chain = create_chain(2, 1e9 / 45.0);
        assert_eq!(chain.select_cut(1.0), 0);
        assert_eq!(chain.select_cut(1.3), 1);
    }
}
