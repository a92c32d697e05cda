//! The agent's side of a pipeline: decodes each task, and runs it on its stage's kernel.

use std::path::Path;

use anyhow::{Context, Result, bail};
use corral_agent::{Kernel, KernelFactory, TaskContext};
use corral_store::TaskOutput;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::task::Task;

/// Runs the tasks of one stage on one thread. It may carry state from one task to the next, which
/// must never change an output.
pub trait StageKernel {
    /// The task type of the stage.
    type Task: Task;

    /// Runs one task. An error that is a [`corral_proto::Failure`] is reported unchanged.
    fn run_task(
        &mut self,
        task: Self::Task,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()>;
}

/// What agents build a job's kernels from. The coordinator sends it once, as JSON.
pub trait JobSpec: Serialize + DeserializeOwned {
    /// Identifies the type among all job specs.
    const NAME: &'static str;

    /// Checks that this machine can run the job, and prepares what its threads share.
    /// `scratch_directory` is for temporary files, and other processes may use it too.
    fn load_kernels(self, scratch_directory: &Path) -> Result<Box<dyn KernelProvider>>;
}

/// A loaded [`JobSpec`]. All the threads of an agent share one.
pub trait KernelProvider: Send + Sync {
    /// Registers one kernel constructor for each task type of the job.
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>);
}

/// A [`JobSpec`] with its type's name and the job's stage names, as it crosses the wire.
#[derive(Serialize, Deserialize)]
pub(crate) struct EncodedSpec {
    /// The [`JobSpec::NAME`].
    pub name: String,
    stage_names: Vec<String>,
    spec_json: String,
}

impl EncodedSpec {
    pub(super) fn encode<'a, S: JobSpec>(
        spec: &S,
        stage_names: impl Iterator<Item = &'a str>,
    ) -> Result<String> {
        Ok(serde_json::to_string(&Self {
            name: S::NAME.to_owned(),
            stage_names: stage_names.map(str::to_owned).collect(),
            spec_json: serde_json::to_string(spec)?,
        })?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).context("cannot parse the coordinator's job spec")
    }

    /// Decodes the spec as an `S`, and loads its kernels.
    pub fn load_kernel_factory<S: JobSpec>(
        self,
        scratch_directory: &Path,
    ) -> Result<Box<dyn KernelFactory>> {
        let spec: S = serde_json::from_str(&self.spec_json)
            .with_context(|| format!("cannot parse the spec of the {} job", self.name))?;
        Ok(Box::new(PipelineKernelFactory {
            stage_names: self.stage_names,
            provider: spec.load_kernels(scratch_directory)?,
        }))
    }
}

struct PipelineKernelFactory {
    stage_names: Vec<String>,
    provider: Box<dyn KernelProvider>,
}

impl KernelFactory for PipelineKernelFactory {
    fn create_kernel(&self, thread_index: u32) -> Box<dyn Kernel + '_> {
        let mut kernels = KernelSet {
            thread_index,
            stage_names: &self.stage_names,
            constructors: Vec::new(),
            active: None,
        };
        self.provider.register_kernels(&mut kernels);
        Box::new(kernels)
    }
}

type KernelConstructor<'a> = Box<dyn Fn() -> Box<dyn Kernel + 'a> + 'a>;

/// One thread's kernels. Only the kernel of the latest task exists, so a stage's buffers are freed
/// when the next stage starts.
pub struct KernelSet<'a> {
    thread_index: u32,
    stage_names: &'a [String],
    constructors: Vec<(&'static str, KernelConstructor<'a>)>,
    /// The latest task's stage name and kernel.
    active: Option<(&'a str, Box<dyn Kernel + 'a>)>,
}

impl<'a> KernelSet<'a> {
    /// Returns the index of the thread that will run these kernels.
    pub fn thread_index(&self) -> u32 {
        self.thread_index
    }

    /// Registers the constructor of the kernel for `K::Task`. It is called when the thread
    /// receives its first task of that stage.
    pub fn register<K: StageKernel + 'a>(&mut self, create_kernel: impl Fn() -> K + 'a) {
        let constructor = move || Box::new(TaskDecoder(create_kernel())) as Box<dyn Kernel>;
        self.constructors
            .push((K::Task::STAGE_NAME, Box::new(constructor)));
    }

    fn create_stage_kernel(&self, stage_name: &str) -> Result<Box<dyn Kernel + 'a>> {
        let mut constructors = self.constructors.iter();
        match constructors.find(|(name, _)| *name == stage_name) {
            Some((_, constructor)) => Ok(constructor()),
            None => bail!("this agent has no kernel for the stage {stage_name:?}"),
        }
    }
}

impl Kernel for KernelSet<'_> {
    fn run_task(&mut self, context: &mut TaskContext, output: &mut TaskOutput) -> Result<()> {
        let stage_index = context.partition().stage_index as usize;
        let Some(stage_name) = self.stage_names.get(stage_index) else {
            bail!(
                "the lease names stage {stage_index}, but the job's stages are {:?}",
                self.stage_names
            );
        };
        self.active.take_if(|(name, _)| name != stage_name);
        let (_, kernel) = match &mut self.active {
            Some(active) => active,
            None => {
                let kernel = self.create_stage_kernel(stage_name)?;
                self.active.insert((stage_name, kernel))
            }
        };
        kernel.run_task(context, output)
    }
}

/// Adapts a typed kernel to the agent's untyped one.
struct TaskDecoder<K>(K);

impl<K: StageKernel> Kernel for TaskDecoder<K> {
    fn run_task(&mut self, context: &mut TaskContext, output: &mut TaskOutput) -> Result<()> {
        let partition = context.partition();
        let task = postcard::from_bytes_exact(&partition.encoded_task).with_context(|| {
            format!(
                "cannot decode the {} task of partition {} from {} bytes",
                K::Task::STAGE_NAME,
                partition.id,
                partition.encoded_task.len()
            )
        })?;
        self.0.run_task(task, context, output)
    }
}
