//! Cache prefetching.

#![allow(unsafe_code)]

/// The size of a cache line on most CPUs.
pub const CACHE_LINE_BYTES: usize = 64;

/// Prefetches the first cache line of `values` into L2. Does nothing except on x86-64.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            // SAFETY: every x86-64 CPU has the instruction, and it never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().cast()) };
        }
        _ => {
            let _ = values;
        }
    }
}
