//! The list of jobs. A new job needs one line in [`register_jobs!`].

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use corral_agent::KernelFactory;
use corral_coordinator::{RunDirectory, StartMode};
use serde::{Deserialize, Serialize};

use crate::copy::{CopyJob, CopySettings, CopySpec};
use crate::correlate::{CorrelateSettings, CorrelateSpec, SeedMapSpec};
use crate::doctor::DoctorSpec;
use crate::fmri::{FmriJob, FmriSettings, FmriSpec};
use crate::nested::NestedSpec;
use crate::network::{NetworksSettings, NetworksSpec};
use crate::pipeline::{EncodedSpec, JobContext, JobSpec, Pipeline};
use crate::placement::Planner;
use crate::run::{ProgramJob, ProgramSettings, ProgramSpec};
use crate::seismic::{MigrationOptions, SeismicJob, SeismicSettings, SeismicSpec, StackOptions};
use crate::states::{StatesSettings, StatesSpec};
use crate::study::{self, FmriFiles, StudyJob, StudySettings};
use crate::variants::create_states_job;

/// Defines [`JobSettings`] and dispatches on it. Each line has the form
/// `Variant(settings type, job spec type) => function that creates the job;`.
macro_rules! register_jobs {
    ($($(#[$attribute:meta])* $variant:ident($settings:ty, $spec:ty) => $create:expr;)+) => {
        /// Everything that defines a job. It is stored as `job` in `run.json`.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "command", rename_all = "lowercase")]
        pub enum JobSettings {
            $($(#[$attribute])* $variant(Box<$settings>),)+
        }

        impl JobSettings {
            fn create_job(self, context: &JobContext) -> Result<Pipeline> {
                match self {
                    $(Self::$variant(settings) => call_constructor($create, *settings, context),)+
                }
            }
        }

        const KERNEL_LOADERS: &[(&str, KernelLoader)] = &[
            $((<$spec>::NAME, EncodedSpec::load_kernel_factory::<$spec>),)+
            // A seed map has the settings of `corral correlate`.
            (SeedMapSpec::NAME, EncodedSpec::load_kernel_factory::<SeedMapSpec>),
            // `corral doctor` has no settings, since it is never resumed.
            (DoctorSpec::NAME, EncodedSpec::load_kernel_factory::<DoctorSpec>),
        ];
    };
}

register_jobs! {
    /// `corral copy`.
    Copy(CopySettings, CopySpec) =>
        |settings, context| CopyJob::new(settings, context.directory, context.planner);
    /// `corral correlate` on one path, which may turn out to hold a study.
    Correlate(CorrelateSettings, CorrelateSpec) => study::create_correlate_job_or_study;
    /// `corral fmri` on one run.
    Fmri(FmriSettings, FmriSpec) => |settings, context| FmriJob::new(settings, context.planner);
    /// `corral fmri` on files that may be one run or a study. It is stored as one of those.
    #[serde(skip)]
    FmriFiles(FmriFiles, FmriSpec) => study::create_fmri_job_or_study;
    /// `corral migrate`.
    Migrate(SeismicSettings<MigrationOptions>, SeismicSpec) =>
        |settings, context| SeismicJob::new_migration(settings, context.planner);
    /// `corral networks` on one directory, which may turn out to hold a study.
    Networks(NetworksSettings, NetworksSpec) => study::create_networks_job_or_study;
    /// `corral run`.
    Run(ProgramSettings, ProgramSpec) =>
        |settings, context| ProgramJob::new(settings, context.planner);
    /// `corral stack`.
    Stack(SeismicSettings<StackOptions>, SeismicSpec) =>
        |settings, context| SeismicJob::new_stack(settings, context.planner);
    /// `corral states`.
    States(StatesSettings, StatesSpec) => |settings, _| create_states_job(settings);
    /// `corral correlate`, `networks` or `fmri` on several recordings.
    Study(StudySettings, NestedSpec) => |settings, context| StudyJob::new(settings, context, None);
}

/// Gives the closures in [`register_jobs!`] their parameter types.
fn call_constructor<S, J: Into<Pipeline>>(
    create: fn(S, &JobContext) -> Result<J>,
    settings: S,
    context: &JobContext,
) -> Result<Pipeline> {
    Ok(create(settings, context)?.into())
}

type KernelLoader = fn(EncodedSpec, &Path) -> Result<Box<dyn KernelFactory>>;

impl JobSettings {
    /// Opens the inputs, and checks everything that can be checked before the run starts.
    pub fn create_pipeline(
        self,
        directory: &RunDirectory,
        start_mode: &StartMode,
        planner: &Planner,
    ) -> Result<Arc<Pipeline>> {
        let context = JobContext {
            directory,
            start_mode,
            planner,
        };
        Ok(Arc::new(self.create_job(&context)?))
    }
}

/// Loads the kernels of any job. It is a [`corral_agent::KernelFactoryLoader`].
pub fn load_kernel_factory(
    job_spec: &str,
    scratch_directory: &Path,
) -> Result<Box<dyn KernelFactory>> {
    let spec = EncodedSpec::parse(job_spec)?;
    match KERNEL_LOADERS.iter().find(|(name, _)| *name == spec.name) {
        Some((_, load)) => load(spec, scratch_directory),
        None => bail!(
            "the coordinator has a {:?} job, which this corral does not know",
            spec.name
        ),
    }
}

/// The loader of a store without `--allow-programs`, since a program could leave the served directory.
pub fn load_kernel_factory_except_programs(
    job_spec: &str,
    scratch_directory: &Path,
) -> Result<Box<dyn KernelFactory>> {
    let name = EncodedSpec::parse(job_spec)?.name;
    ensure!(
        name != ProgramSpec::NAME,
        "this store runs no programs: it was started without --allow-programs"
    );
    load_kernel_factory(job_spec, scratch_directory)
}

/// The loader of a store without `--local`, which only copies.
pub fn load_copy_kernel_factory(
    job_spec: &str,
    scratch_directory: &Path,
) -> Result<Box<dyn KernelFactory>> {
    let name = EncodedSpec::parse(job_spec)?.name;
    ensure!(
        name == CopySpec::NAME,
        "this store does not compute, so it cannot run a {name:?} job"
    );
    load_kernel_factory(job_spec, scratch_directory)
}
