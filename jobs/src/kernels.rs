//! What the kernels of all jobs share.

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use corral_common::UsageError;
use corral_correlator::run_self_test;
use corral_simd::Isa;

/// The memory to allow for the input packets that one thread prefetches.
pub const PACKET_BUFFER_BYTES: u64 = 8 << 20;

/// Returns the instruction set that `CORRAL_ISA` names, or else the fastest. Fails unless it passes
/// the self-test on this machine, which runs once per process.
pub fn get_verified_isa() -> Result<Isa> {
    static SELF_TEST: OnceLock<(Isa, bool)> = OnceLock::new();
    let name = std::env::var("CORRAL_ISA")
        .ok()
        .filter(|name| !name.is_empty());
    let isa = Isa::select_by_name(name.as_deref())
        .map_err(|error| UsageError(format!("CORRAL_ISA: {error}")))?;
    let &(isa, has_passed) = SELF_TEST.get_or_init(|| (isa, run_self_test(isa)));
    ensure!(
        has_passed,
        "this machine's {} arithmetic gave wrong answers in its self-test",
        isa.name()
    );
    Ok(isa)
}
