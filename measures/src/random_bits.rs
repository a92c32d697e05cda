//! The random numbers of surrogates. They are hashes, so they do not depend on which agent computes
//! a surrogate, or in what order.

/// Returns the hash of `state` and `word`, which is one step of SplitMix64 from their XOR.
pub(crate) fn mix_word(state: u64, word: u64) -> u64 {
    let mut bits = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
