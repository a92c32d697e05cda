//! The implementation of [`Device`] for the CPU.

use corral_common::TileShape;
use corral_simd::Isa;

use super::backend::CpuBackend;
use super::float::FloatMoments;
use super::integer::IntegerMoments;
use super::lags::CpuLagCorrelator;
use super::shifts::CpuShiftCorrelator;
use crate::backend::{Backend, FloatBackend};
use crate::device::{Device, LagCorrelator, ShiftCorrelator};
use crate::lag_search::LagPlan;

/// Computes on the calling thread. The results are independent of the instruction set.
pub struct CpuDevice(pub Isa);

impl Device for CpuDevice {
    fn create_integer_backend(&self) -> Box<dyn Backend<i16>> {
        Box::new(CpuBackend::<IntegerMoments>::new(false, self.0))
    }

    fn create_f32_backend(&self, uses_f64: bool) -> Box<dyn FloatBackend<f32>> {
        Box::new(CpuBackend::<FloatMoments<f32>>::new(uses_f64, self.0))
    }

    fn create_f64_backend(&self, uses_f64: bool) -> Box<dyn FloatBackend<f64>> {
        Box::new(CpuBackend::<FloatMoments<f64>>::new(uses_f64, self.0))
    }

    fn create_shift_correlator(&self, shape: TileShape) -> Box<dyn ShiftCorrelator> {
        Box::new(CpuShiftCorrelator::new(
            self.create_integer_backend(),
            shape,
        ))
    }

    fn create_lag_correlator(&self, plan: LagPlan) -> Box<dyn LagCorrelator> {
        Box::new(CpuLagCorrelator::new(plan, self.0))
    }
}
