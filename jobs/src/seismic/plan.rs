//! What the coordinator's seismic stages share: the groups of traces, and where they run.

use std::ops::Range;

use anyhow::Result;
use corral_common::bail_usage;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_dataset::Finding;
use corral_dataset::segy::ReadingVersion;
use corral_proto::RowRange;
use corral_seismic::SurfaceGrid;
use corral_store::Input;

use super::records::count_record_bytes;
use super::spec::{SeismicMethod, SeismicSpec};
use crate::kernels::PACKET_BUFFER_BYTES;
use crate::placement::{Operator, OperatorChain, Planner};

/// The most values in a stack or an image, which must fit in one agent's memory several times.
const MAX_SECTION_VALUES: usize = 1 << 32;

/// A stack or a migration of one survey, divided into partitions.
pub struct SeismicPlan {
    pub spec: SeismicSpec,
    /// The partitions of the first stage, sorted by site.
    pub groups: Vec<TraceGroup>,
    /// The part of a migration's velocity model that lies under the image.
    pub model_input: Option<Input>,
    /// The memory that one thread needs to migrate. 0 for a stack.
    pub migration_memory_bytes: u64,
    /// The summary lines about the grid and the method.
    pub description: Vec<String>,
    /// The findings about the inputs.
    pub findings: Vec<Finding>,
    /// The rules that the values of the inputs depend on.
    pub reading_version: ReadingVersion,
    /// The number of stripes for the SEG-Y result.
    pub stripe_count: Option<usize>,
    /// One per store that holds traces. Filled in by [`Self::place_operators`].
    pub chains: Vec<OperatorChain>,
}

/// A partition of the first stage.
pub struct TraceGroup {
    pub traces: Vec<RowRange>,
    /// The frequency bins to migrate. Empty for a stack.
    pub frequency_bins: Range<usize>,
    /// The store that holds all the traces, if one does.
    pub site: Option<String>,
    /// The estimated run time on one core.
    pub cpu_seconds: f64,
    /// The estimated size of the task output.
    pub output_bytes: u64,
}

impl SeismicPlan {
    /// Decides whether the store named `site` processes its own traces, or only serves them.
    pub fn place_operators(&mut self, site: &str, planner: &Planner) -> Result<()> {
        let mut read_bytes = 0;
        let mut cpu_seconds = 0.0;
        let mut output_bytes = 0;
        for group in self
            .groups
            .iter()
            .filter(|group| group.site.as_deref() == Some(site))
        {
            read_bytes += group
                .traces
                .iter()
                .map(|range| self.spec.count_trace_bytes(range))
                .sum::<u64>();
            cpu_seconds += group.cpu_seconds;
            output_bytes += group.output_bytes;
        }
        let operator_name = match self.spec.method {
            SeismicMethod::Stack(_) => "stack",
            SeismicMethod::Migrate(_) => "transform and migrate",
        };
        let operators = vec![
            Operator::new("read", 0.0, Some(read_bytes)),
            Operator::new(operator_name, cpu_seconds, Some(output_bytes)),
            Operator::new("sum", 0.0, None),
        ];
        self.chains.push(planner.place_operators(site, operators)?);
        Ok(())
    }

    /// Returns the locality constraints of the first stage.
    pub fn constrain_trace_stage(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        let mut constraints = Vec::new();
        let mut start = 0;
        for site_groups in self.groups.chunk_by(|left, right| left.site == right.site) {
            let end = start + site_groups.len() as u64;
            constraints.extend(self.list_constraints(start..end, site_groups[0].site.as_deref()));
            start = end;
        }
        constraints
    }

    /// Returns the locality constraints of a stage that reads no traces.
    pub fn constrain_non_store_stage(
        &self,
        partition_count: u64,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.list_constraints(0..partition_count, None)
    }

    /// Returns each store's constraint on partitions that read the traces at `trace_site`.
    fn list_constraints(
        &self,
        indices: Range<u64>,
        trace_site: Option<&str>,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.chains
            .iter()
            .filter_map(|chain| chain.get_locality_constraint(trace_site == Some(&chain.site)))
            .map(|constraint| (indices.clone(), constraint))
            .collect()
    }

    /// Returns the size of a blob with a record for every node. No stage writes more.
    pub fn max_blob_bytes(&self) -> u64 {
        self.spec.grid.node_count() as u64 * count_record_bytes(self.spec.values_per_node())
    }

    /// Returns the memory for normalising and writing the section, which holds two copies of it.
    pub fn count_section_memory_bytes(&self) -> u64 {
        let section_bytes =
            self.spec.grid.node_count() * self.spec.samples_per_node * size_of::<f32>();
        self.max_blob_bytes().max(2 * section_bytes as u64)
    }

    /// Returns what one thread needs in the most demanding stage.
    pub fn request_resources(&self) -> ResourceRequest {
        // Sums are accumulated in float64, and the allocator may still hold that memory when the
        // next stage loads them in float32.
        let sum_bytes = 3 * self.max_blob_bytes();
        ResourceRequest {
            memory_bytes: PACKET_BUFFER_BYTES + sum_bytes.max(self.migration_memory_bytes),
            max_threads: None,
        }
    }
}

/// Describes the nodes of `grid`, for the summary.
pub fn describe_grid(grid: &SurfaceGrid) -> String {
    let [x_axis, y_axis] = [0, 1].map(|axis| {
        format!(
            "{} from {} m, every {} m",
            grid.size[axis], grid.origin[axis], grid.spacing[axis]
        )
    });
    if grid.is_line {
        format!("nodes along x: {x_axis}")
    } else {
        format!("nodes along x: {x_axis}; along y: {y_axis}")
    }
}

/// Fails if a section with `samples_per_node` on `grid` is too large for memory.
/// `noun` names the section in the error.
pub fn check_section_size(grid: &SurfaceGrid, samples_per_node: usize, noun: &str) -> Result<()> {
    if grid.node_count().saturating_mul(samples_per_node) > MAX_SECTION_VALUES {
        bail_usage!(
            "the {noun} would be too large, with {samples_per_node} values at each of its {}\n  help: give a wider --spacing, or --x-range and --y-range",
            describe_grid(grid)
        );
    }
    Ok(())
}
