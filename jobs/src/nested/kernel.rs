//! The agent's side of nested jobs: passes each task to the kernel of its member's job.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use corral_agent::{Kernel, KernelFactory, TaskContext};
use corral_proto::{Partition, RowRange};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::{CorrelateSpec, SeedMapSpec};
use crate::fmri::FmriSpec;
use crate::network::NetworksSpec;
use crate::pipeline::{EncodedSpec, JobSpec, KernelProvider, KernelSet, StageKernel, Task};
use crate::states::StatesSpec;

/// The input that holds every [`MemberSpec`]. Together they may be too large for one message, so
/// an agent reads each when it first needs it.
pub const MEMBER_SPECS_INPUT: u32 = 0;

/// The blob of a skipped task. It tells a resumed run that the partition has no real output.
pub const SKIPPED_MARKER: &[u8; 16] = b"corral: skipped\n";

/// The job spec of an enclosing job.
#[derive(Serialize, Deserialize)]
pub(crate) struct NestedSpec {
    pub member_count: usize,
}

/// What an agent needs to run one member's tasks.
#[derive(Serialize, Deserialize)]
pub struct MemberSpec {
    pub job_spec: String,
    /// The enclosing job's index for each of the member's inputs.
    pub input_indices: Vec<u32>,
}

/// The task of every stage of an enclosing job.
#[derive(Serialize, Deserialize)]
pub enum NestedTask {
    /// A task of a member's job.
    Run {
        member_index: usize,
        /// The bytes of the [`MemberSpec`] in [`MEMBER_SPECS_INPUT`].
        spec_range: Range<u64>,
        /// The stage's index in the member's job.
        stage_index: u32,
        encoded_task: Vec<u8>,
    },
    /// The member has failed, so the task only outputs [`SKIPPED_MARKER`].
    Skip,
}

impl Task for NestedTask {
    const STAGE_NAME: &'static str = "nested";
}

impl JobSpec for NestedSpec {
    const NAME: &'static str = "nested";

    fn load_kernels(self, scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(MemberCache {
            members: (0..self.member_count).map(|_| OnceLock::new()).collect(),
            scratch_directory: scratch_directory.to_owned(),
        }))
    }
}

/// The members that this agent has loaded so far.
struct MemberCache {
    members: Vec<OnceLock<LoadedMember>>,
    scratch_directory: PathBuf,
}

struct LoadedMember {
    kernel_factory: Box<dyn KernelFactory>,
    input_indices: Vec<u32>,
}

impl MemberCache {
    fn get_or_load_member(
        &self,
        member_index: usize,
        spec_range: Range<u64>,
        context: &mut TaskContext,
    ) -> Result<&LoadedMember> {
        let Some(entry) = self.members.get(member_index) else {
            bail!(
                "the task names member {member_index}, but the job has only {}",
                self.members.len()
            );
        };
        if let Some(member) = entry.get() {
            return Ok(member);
        }
        let json = context.read_blob(&RowRange::new(MEMBER_SPECS_INPUT, spec_range))?;
        let member_spec: MemberSpec = serde_json::from_slice(&json)?;
        let spec = EncodedSpec::parse(&member_spec.job_spec)?;
        let kernel_factory = match spec.name.as_str() {
            CorrelateSpec::NAME => {
                spec.load_kernel_factory::<CorrelateSpec>(&self.scratch_directory)?
            }
            SeedMapSpec::NAME => {
                spec.load_kernel_factory::<SeedMapSpec>(&self.scratch_directory)?
            }
            FmriSpec::NAME => spec.load_kernel_factory::<FmriSpec>(&self.scratch_directory)?,
            NetworksSpec::NAME => {
                spec.load_kernel_factory::<NetworksSpec>(&self.scratch_directory)?
            }
            StatesSpec::NAME => spec.load_kernel_factory::<StatesSpec>(&self.scratch_directory)?,
            NestedSpec::NAME => spec.load_kernel_factory::<NestedSpec>(&self.scratch_directory)?,
            name => bail!("a {name:?} job cannot be nested in another"),
        };
        Ok(entry.get_or_init(|| LoadedMember {
            kernel_factory,
            input_indices: member_spec.input_indices,
        }))
    }
}

impl KernelProvider for MemberCache {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        let thread_index = kernels.thread_index();
        kernels.register(move || NestedKernel {
            cache: self,
            thread_index,
            active: None,
        });
    }
}

struct NestedKernel<'a> {
    cache: &'a MemberCache,
    thread_index: u32,
    /// The latest task's member index and kernel.
    active: Option<(usize, Box<dyn Kernel + 'a>)>,
}

impl StageKernel for NestedKernel<'_> {
    type Task = NestedTask;

    fn run_task(
        &mut self,
        task: NestedTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let NestedTask::Run {
            member_index,
            spec_range,
            stage_index,
            encoded_task,
        } = task
        else {
            return Ok(output.write_all(SKIPPED_MARKER)?);
        };
        let member = self
            .cache
            .get_or_load_member(member_index, spec_range, context)?;

        // The partition as the member's own job would have described it.
        let mut partition = Partition {
            stage_index,
            encoded_task,
            ..context.partition().clone()
        };
        for range in &mut partition.input_ranges {
            let enclosing_index = range.input_index;
            let position = member
                .input_indices
                .iter()
                .position(|&index| index == enclosing_index);
            range.input_index = position.with_context(|| {
                format!("input {enclosing_index} does not belong to member {member_index}")
            })? as u32;
        }

        self.active.take_if(|(index, _)| *index != member_index);
        let (_, kernel) = self.active.get_or_insert_with(|| {
            let kernel = member.kernel_factory.create_kernel(self.thread_index);
            (member_index, kernel)
        });
        let mut member_context = context.create_nested_context(&partition, &member.input_indices);
        kernel.run_task(&mut member_context, output)
    }
}
