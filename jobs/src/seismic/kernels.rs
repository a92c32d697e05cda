//! Registers the kernel of each seismic stage on an agent.

use std::path::Path;

use anyhow::Result;
use corral_simd::Isa;

use super::migration::{MigrationKernel, ModelCache};
use super::normalize::NormalizeKernel;
use super::reduce::ReduceKernel;
use super::spec::{SeismicMethod, SeismicSpec};
use super::stack::StackKernel;
use super::velocity::VelocityKernel;
use crate::kernels::get_verified_isa;
use crate::pipeline::{JobSpec, KernelProvider, KernelSet};

impl JobSpec for SeismicSpec {
    const NAME: &'static str = "seismic";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(SeismicKernelProvider {
            spec: self,
            isa: get_verified_isa()?,
            model_cache: ModelCache::default(),
        }))
    }
}

struct SeismicKernelProvider {
    spec: SeismicSpec,
    isa: Isa,
    model_cache: ModelCache,
}

impl KernelProvider for SeismicKernelProvider {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        let spec = &self.spec;
        let isa = self.isa;
        match &spec.method {
            SeismicMethod::Stack(stack) => {
                kernels.register(move || StackKernel { spec, stack, isa })
            }
            SeismicMethod::Migrate(migration) => {
                let model_cache = &self.model_cache;
                kernels.register(move || MigrationKernel {
                    spec,
                    migration,
                    model_cache,
                    isa,
                });
                kernels.register(move || VelocityKernel { spec, migration });
            }
        }
        kernels.register(move || ReduceKernel { spec });
        kernels.register(move || NormalizeKernel { spec });
    }
}
