//! Opens a job's inputs, measures the stores that hold them, and cuts its operator chains.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use corral_common::bail_usage;
use corral_coordinator::{
    ExecutionOptions, Manifest, Plan, StoreAgentRequest, UnverifiedInputPolicy,
};
use corral_dataset::{ReadOptions, Recording, Source};
use corral_store::{DatasetKind, Input, StoreRegistry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::chain::{Operator, OperatorChain, SiteCapacity};
use crate::channel_subset::ChannelSubset;

/// The accuracy of the run-time estimates. Cuts within this factor of the fastest count as equally
/// fast, and the one that transfers the fewest bytes is chosen.
const ESTIMATE_TOLERANCE_FACTOR: f64 = 1.3;
/// Measuring a link transfers at most about the input's size divided by this.
const LINK_PROBE_DIVISOR: u64 = 20;

/// The measurements from which a run's cuts were chosen.
///
/// Stored in `run.json`, because a run can resume only with the same partitions.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Topology {
    /// Whether `--no-placement` was given.
    #[serde(rename = "is_off")]
    is_disabled: bool,
    /// The threads on this machine and in its pool.
    #[serde(rename = "threads_here")]
    local_thread_count: u32,
    sites: BTreeMap<String, SiteCapacity>,
}

impl Topology {
    /// Returns the topology of a new run, before any store has been measured.
    fn new(options: &ExecutionOptions) -> Self {
        let mut local_thread_count = 0;
        if !options.stores.is_empty() {
            let machine = corral_agent::describe_machine(options.local_thread_count, None);
            let pool_thread_count = options
                .pool
                .as_ref()
                .map_or(0, |pool| pool.agent_count.saturating_mul(pool.cpu_count));
            local_thread_count = machine.thread_count.saturating_add(pool_thread_count);
        }
        Self {
            is_disabled: options.no_placement,
            local_thread_count,
            sites: BTreeMap::new(),
        }
    }

    /// Stores do not compute under `--no-placement`, unless they have the only threads.
    fn allows_store_compute(&self) -> bool {
        !self.is_disabled || self.local_thread_count == 0
    }
}

/// Opens inputs, locally or at stores, and decides where a job's operators run.
///
/// Clones share their store connections and measurements.
#[derive(Clone, Default)]
pub struct Planner {
    pub(crate) stores: StoreRegistry,
    pub(crate) input_policy: UnverifiedInputPolicy,
    topology: Arc<Mutex<Topology>>,
    is_dry_run: bool,
}

impl Planner {
    /// Creates a planner. `previous_manifest` describes the run that may be resumed, whose
    /// measurements are then reused.
    pub fn new(
        options: &ExecutionOptions,
        previous_manifest: Option<Manifest>,
        is_dry_run: bool,
    ) -> Result<Self> {
        let topology = previous_manifest
            .and_then(|manifest| serde_json::from_value(manifest.topology).ok())
            .unwrap_or_else(|| Topology::new(options));
        if topology.is_disabled != options.no_placement {
            bail_usage!(
                "the run in the output directory was started {} --no-placement\n  help: choose another --out, or add --force to overwrite it",
                if topology.is_disabled {
                    "with"
                } else {
                    "without"
                }
            );
        }
        Ok(Self {
            stores: StoreRegistry::new(&options.stores)?,
            input_policy: options.input_policy,
            topology: Arc::new(Mutex::new(topology)),
            is_dry_run,
        })
    }

    /// Returns false under `--no-placement`.
    pub(crate) fn is_enabled(&self) -> bool {
        !self.topology.lock().is_disabled
    }

    /// Opens `source`. A store selects the requested channels before sending them, unless placement
    /// is disabled.
    pub(crate) fn open_recording(
        &self,
        source: &Source,
        kind: DatasetKind,
    ) -> Result<(Recording, Input)> {
        let (mut recording, mut input) = self.stores.open_recording(source, kind)?;
        if self.is_enabled() || input.site().is_none() || !matches!(kind, DatasetKind::Signal) {
            return Ok((recording, input));
        }
        let all_channels = Source {
            path: source.path.clone(),
            options: ReadOptions {
                pick: Default::default(),
                drop: Default::default(),
                pick_labels: Default::default(),
                drop_labels: Default::default(),
                ..source.options.clone()
            },
        };
        if all_channels != *source {
            let (full_recording, _) = self.stores.open_recording(&all_channels, kind)?;
            if let Some(subset) = ChannelSubset::new(full_recording, &recording.info) {
                recording.dataset = Arc::new(subset);
                input.dataset = recording.dataset.clone();
                input.spec.remote = None;
            }
        }
        Ok((recording, input))
    }

    /// Divides `operators` between the store named `site` and this machine.
    ///
    /// The first operator must read the input, and the last one's output is the job's results.
    pub(crate) fn place_operators(
        &self,
        site: &str,
        operators: Vec<Operator>,
    ) -> Result<OperatorChain> {
        let topology = &mut *self.topology.lock();
        let store = self.stores.get_client(site)?;
        let thread_count = if topology.allows_store_compute() {
            store.thread_count()
        } else {
            0
        };
        let capacity = topology
            .sites
            .entry(site.to_owned())
            .or_insert(SiteCapacity {
                thread_count,
                link_rate: None,
            });
        let max_probe_bytes = operators[0].output_bytes.unwrap_or(0) / LINK_PROBE_DIVISOR;

        // If the cut that transfers least wins even on an infinitely fast link, it wins on any
        // link, and the real rate need not be measured.
        let mut chain = OperatorChain {
            site: site.to_owned(),
            capacity: SiteCapacity {
                link_rate: Some(f64::INFINITY),
                ..*capacity
            },
            local_thread_count: topology.local_thread_count,
            operators,
            cut_index: 0,
        };
        let min_transfer_cut = chain.select_cut(f64::INFINITY);
        let depends_on_link_rate = !topology.is_disabled
            && chain.select_cut(ESTIMATE_TOLERANCE_FACTOR) != min_transfer_cut;
        if capacity.link_rate.is_none() && (depends_on_link_rate || self.is_dry_run) {
            capacity.link_rate = Some(store.measure_link_rate(max_probe_bytes)?);
        }

        chain.capacity = *capacity;
        chain.cut_index = if topology.is_disabled {
            0
        } else if depends_on_link_rate {
            chain.select_cut(ESTIMATE_TOLERANCE_FACTOR)
        } else {
            min_transfer_cut
        };
        Ok(chain)
    }

    /// Returns a request for the agent of the store that holds `input`, if that store is to compute.
    pub(crate) fn request_store_agents(&self, input: &Input) -> Result<Vec<StoreAgentRequest>> {
        let Some(site) = input.site() else {
            return Ok(Vec::new());
        };
        let thread_count = self.stores.get_client(site)?.thread_count();
        if thread_count == 0 || !self.topology.lock().allows_store_compute() {
            return Ok(Vec::new());
        }
        Ok(vec![StoreAgentRequest {
            site: site.to_owned(),
            thread_count,
            reachable_sites: Vec::new(),
        }])
    }

    /// Adds the store connections to `plan`, and the measurements if any chain was cut.
    pub(crate) fn attach_topology(&self, mut plan: Plan) -> Result<Plan> {
        plan.stores = self.stores.clone();
        let topology = self.topology.lock();
        if !topology.sites.is_empty() {
            plan.topology = serde_json::to_value(&*topology)?;
        }
        Ok(plan)
    }
}
