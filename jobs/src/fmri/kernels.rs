//! Registers the kernel of each fMRI stage on an agent.

use std::path::Path;

use anyhow::Result;
use corral_simd::Isa;

use super::cluster_means::{ClusterMeanKernel, ClusterSumKernel};
use super::clustering::{KMeansKernel, SelectionKernel, StandardizeKernel};
use super::features::FeatureKernel;
use super::mask::{GatherKernel, MaskKernel, VoxelSumKernel};
use super::preprocess::PreprocessKernel;
use super::spec::FmriSpec;
use crate::kernels::get_verified_isa;
use crate::pipeline::{JobSpec, KernelProvider, KernelSet};

impl JobSpec for FmriSpec {
    const NAME: &'static str = "fmri";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        let isa = get_verified_isa()?;
        Ok(Box::new(FmriKernelProvider { spec: self, isa }))
    }
}

struct FmriKernelProvider {
    spec: FmriSpec,
    isa: Isa,
}

impl KernelProvider for FmriKernelProvider {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        let spec = &self.spec;
        let isa = self.isa;
        if let Some(preprocessing) = &spec.preprocessing {
            kernels.register(move || PreprocessKernel::new(spec, preprocessing, isa));
        }
        kernels.register(move || VoxelSumKernel { spec, isa });
        kernels.register(move || MaskKernel { spec });
        kernels.register(move || GatherKernel { spec });
        kernels.register(move || FeatureKernel { spec, isa });
        kernels.register(move || StandardizeKernel { spec });
        kernels.register(move || KMeansKernel::new(spec, isa));
        kernels.register(move || SelectionKernel { spec, isa });
        kernels.register(move || ClusterSumKernel { spec });
        kernels.register(move || ClusterMeanKernel { spec });
    }
}
