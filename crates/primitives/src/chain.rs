//! How many terms one accumulator may add up, one after another.
//!
//! Equal terms round the same way each time, so the error of a chain grows with its length: up to
//! about a sixth of a rounding for each term. The tolerance grows only with the root of the length.

use wavelane_hal::ElementType;

/// Chains come in multiples of this, which keeps every part of a sum aligned.
pub const CHAIN_GRAIN: usize = 512;

/// The longest chain that keeps a sum of this many terms within its tolerance.
#[inline]
pub fn longest_chain(terms: usize) -> usize {
    (24 * terms.isqrt() / CHAIN_GRAIN).max(1) * CHAIN_GRAIN
}

/// The same for a kernel, whose chains may have any length, and whose sums are stored as `output`.
pub fn longest_chain_on_gpu(terms: usize, output: ElementType) -> usize {
    // Rounding to 16 bits takes only half of what the tolerance allows for it.
    let spare = match output {
        ElementType::I32 => return usize::MAX,
        ElementType::F16 => 24 << 10,
        ElementType::Bf16 => 192 << 10,
        _ => 0,
    };
    (24 * (1 + terms.isqrt())).max(CHAIN_GRAIN) + spare
}
