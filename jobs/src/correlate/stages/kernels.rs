//! Registers the kernel of every stage on an agent.

use std::path::Path;

use anyhow::Result;
use corral_simd::Isa;

use super::activity::ActivityKernel;
use super::block_sums::BlockSumsKernel;
use super::condition_means::ConditionMeansKernel;
use super::density_threshold::DensityThresholdKernel;
use super::detection::DetectionKernel;
use super::epoch_spectra::EpochSpectraKernel;
use super::histogram::HistogramKernel;
use super::inactive_channels::InactiveChannelsKernel;
use super::line_noise::LineNoiseKernel;
use super::noise::NoiseKernel;
use super::null_pool::NullPoolKernel;
use super::pushdown::PushdownKernel;
use super::reference::ReferenceKernel;
use super::span_merge::SpanMergeKernel;
use super::span_sums::SpanSumsKernel;
use super::surrogates::SurrogatesKernel;
use super::tile_merge::TileMergeKernel;
use super::tile_surrogates::TileSurrogatesKernel;
use super::tiles::TilesKernel;
use super::waveforms::WaveformsKernel;
use super::windows::{FullWindowKernel, SlidingKernel};
use crate::correlate::cleaning::stage::CleanKernel;
use crate::correlate::sample::with_sample_type;
use crate::correlate::screening::SharedBlockCache;
use crate::correlate::spec::CorrelateSpec;
use crate::kernels::get_verified_isa;
use crate::network::MeanKernel;
use crate::pipeline::{JobSpec, KernelProvider, KernelSet};
use crate::spatial::{DistanceKernel, WavesKernel};

impl JobSpec for CorrelateSpec {
    const NAME: &'static str = "correlate";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(CorrelateKernels {
            spec: self,
            isa: get_verified_isa()?,
            block_cache: SharedBlockCache::default(),
        }))
    }
}

struct CorrelateKernels {
    spec: CorrelateSpec,
    isa: Isa,
    block_cache: SharedBlockCache,
}

impl KernelProvider for CorrelateKernels {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        let spec = &self.spec;
        let isa = self.isa;
        if let Some(cleaning) = &spec.cleaning {
            kernels.register(move || CleanKernel::new(cleaning, isa));
        }
        if spec.measure.is_additive() {
            kernels.register(move || SlidingKernel::new(spec, isa));
            kernels.register(move || SpanSumsKernel::new(spec, isa));
            kernels.register(move || SpanMergeKernel::new(spec, isa));
        } else {
            kernels.register(move || FullWindowKernel::new(spec, isa));
            kernels.register(move || SurrogatesKernel::new(spec, isa));
        }
        with_sample_type!(spec.shape.dtype, T => {
            if let Some(threshold) = spec.measure.spike_threshold {
                kernels.register(move || NoiseKernel::<T>::new(spec, isa));
                kernels.register(move || DetectionKernel::<T>::new(spec, threshold, isa));
            }
            if let Some(plan) = &spec.spectral {
                kernels.register(move || EpochSpectraKernel::<T>::new(spec, plan, isa));
            }
            if let Some(plan) = &spec.preprocess {
                kernels.register(move || PushdownKernel::<T>::new(spec, plan, isa));
                if let Some(reference) = spec.get_stored_reference() {
                    kernels.register(move || ReferenceKernel::<T>::new(spec, plan, reference, isa));
                }
            }
        });
        if let Some(tiling) = spec.tiling {
            if let Some(network) = &spec.network {
                kernels.register(move || HistogramKernel::new(spec, tiling, &network.rule, isa));
                kernels.register(move || DensityThresholdKernel {
                    rule: &network.rule,
                });
            }
            kernels.register(move || TileSurrogatesKernel::new(spec, tiling, isa));
            kernels.register(|| NullPoolKernel);
            kernels.register(move || BlockSumsKernel::new(spec, tiling, isa));
            kernels.register(move || TilesKernel::new(spec, tiling, &self.block_cache, isa));
            kernels.register(move || TileMergeKernel { spec, tiling, isa });
        }
        kernels.register(move || InactiveChannelsKernel { spec });
        kernels.register(|| WaveformsKernel);
        if let Some(settings) = &spec.activity {
            kernels.register(move || ActivityKernel { spec, settings });
        }
        kernels.register(|| LineNoiseKernel);
        kernels.register(move || MeanKernel { isa });
        kernels.register(move || ConditionMeansKernel { isa });
        kernels.register(|| WavesKernel);
        kernels.register(move || DistanceKernel { isa });
    }
}
