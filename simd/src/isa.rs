//! Run-time selection of an instruction set.

use crate::kernel::SimdKernel;
#[cfg(target_arch = "aarch64")]
use crate::neon;
use crate::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::{avx2, avx512};

/// An instruction set that this CPU supports.
#[derive(Clone, Copy, Debug)]
pub struct Isa(IsaKind);

#[derive(Clone, Copy, Debug)]
enum IsaKind {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable,
}

/// The requested instruction set does not exist, or this CPU does not support it.
#[derive(Debug, thiserror::Error)]
#[error("this CPU has no instruction set called {name:?}; it has {}", .available.join(", "))]
pub struct UnknownIsaError {
    name: String,
    available: Vec<&'static str>,
}

impl Isa {
    /// Returns every instruction set that this CPU supports, fastest first.
    pub fn list_available() -> Vec<Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(IsaKind::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(IsaKind::Avx2),
            #[cfg(target_arch = "aarch64")]
            Some(IsaKind::Neon(neon::Neon)),
            Some(IsaKind::Portable),
        ];
        candidates.into_iter().flatten().map(Self).collect()
    }

    /// Returns the fastest instruction set that this CPU supports.
    pub fn detect_fastest() -> Self {
        Self::list_available()[0]
    }

    /// Returns the instruction set called `name`, ignoring case, or the fastest if `name` is
    /// `None`.
    pub fn select_by_name(name: Option<&str>) -> Result<Self, UnknownIsaError> {
        let Some(name) = name else {
            return Ok(Self::detect_fastest());
        };
        let available = Self::list_available();
        match available
            .iter()
            .find(|isa| isa.name().eq_ignore_ascii_case(name))
        {
            Some(&isa) => Ok(isa),
            None => Err(UnknownIsaError {
                name: name.to_owned(),
                available: available.iter().map(|isa| isa.name()).collect(),
            }),
        }
    }

    /// The name that [`Isa::select_by_name`] accepts.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            IsaKind::Neon(_) => "neon",
            IsaKind::Portable => "portable",
        }
    }

    /// The width of one vector register.
    pub fn register_bytes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512(_) => 64,
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2(_) => 32,
            _ => 16,
        }
    }

    /// Runs `body`, auto-vectorized with this instruction set's target features. `body` and
    /// everything in its hot loops must be `#[inline(always)]`.
    pub fn dispatch_simd(self, body: impl FnOnce()) {
        self.run_kernel(body);
    }

    /// Runs `kernel` with this instruction set's [`SimdOps`](crate::SimdOps) and target features.
    pub fn run_kernel(self, kernel: impl SimdKernel) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512(simd) => simd.run_kernel(kernel),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2(simd) => simd.run_kernel(kernel),
            #[cfg(target_arch = "aarch64")]
            IsaKind::Neon(simd) => kernel.run(simd),
            IsaKind::Portable => kernel.run(Portable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instruction_set_is_selected_by_name_ignoring_case() {
        assert_eq!(
            Isa::select_by_name(Some("Portable")).unwrap().name(),
            "portable"
        );
        assert_eq!(
            Isa::select_by_name(None).unwrap().name(),
            Isa::list_available()[0].name()
        );
    }

    #[test]
    fn unknown_name_is_reported_with_the_available_names() {
        let message = Isa::select_by_name(Some("mmx")).unwrap_err().to_string();
        assert!(
            message.contains("\"mmx\"") && message.ends_with("portable"),
            "{message}"
        );
    }
}
