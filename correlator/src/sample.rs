//! The choice of back end for each type of raw sample.

use corral_common::TileShape;
use corral_simd::Isa;

use crate::adaptive::{AdaptiveBackend, Precision, compute_adaptive_sums_bytes};
use crate::backend::Backend;
use crate::cpu::{IntegerMoments, Moments};
use crate::device::Device;

/// A sample type that every [`Device`] can sum. The sums are exact while the values fit in 16 bits.
pub trait BackendSample: Sized {
    /// Creates the back end. `isa` is for the conversions that run on the host.
    fn create_backend(
        device: &dyn Device,
        precision: Precision,
        isa: Isa,
    ) -> Box<dyn Backend<Self>>;

    /// The number of bytes that [`Backend::export_sums`] writes for a tile of this shape.
    fn compute_sums_bytes(shape: TileShape) -> usize {
        compute_adaptive_sums_bytes(shape)
    }
}

impl BackendSample for i16 {
    fn create_backend(device: &dyn Device, _: Precision, _: Isa) -> Box<dyn Backend<Self>> {
        device.create_integer_backend()
    }

    fn compute_sums_bytes(shape: TileShape) -> usize {
        IntegerMoments::size_bytes(shape)
    }
}

impl BackendSample for i32 {
    fn create_backend(
        device: &dyn Device,
        precision: Precision,
        isa: Isa,
    ) -> Box<dyn Backend<Self>> {
        let float = device.create_f64_backend(precision.uses_f64);
        Box::new(AdaptiveBackend::new(
            device,
            float,
            precision.zero_offset,
            isa,
        ))
    }
}

impl BackendSample for f32 {
    fn create_backend(
        device: &dyn Device,
        precision: Precision,
        isa: Isa,
    ) -> Box<dyn Backend<Self>> {
        let float = device.create_f32_backend(precision.uses_f64);
        Box::new(AdaptiveBackend::new(
            device,
            float,
            precision.zero_offset,
            isa,
        ))
    }
}

impl BackendSample for f64 {
    fn create_backend(
        device: &dyn Device,
        precision: Precision,
        isa: Isa,
    ) -> Box<dyn Backend<Self>> {
        let float = device.create_f64_backend(precision.uses_f64);
        Box::new(AdaptiveBackend::new(
            device,
            float,
            precision.zero_offset,
            isa,
        ))
    }
}
