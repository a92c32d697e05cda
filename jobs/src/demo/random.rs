//! Random variates that need only arithmetic, so that they are the same on every machine.

/// Approximates a standard normal variate by the standardised sum of four random bytes.
pub fn sample_normal(random_bits: u32) -> f32 {
    let sum: f32 = random_bits.to_le_bytes().into_iter().map(f32::from).sum();
    (sum - 510.0) / 147.8
}
