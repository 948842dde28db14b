//! The hash functions behind fingerprints. Traces store their results, so they must never change.

/// Hashes every byte, with the widest SIMD that the CPU offers.
#[inline]
pub fn bytes(data: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(data)
}

/// Asks for the start of `data`, up to where the CPU's own prefetcher has caught on.
#[inline(always)]
pub fn prefetch(_data: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in _data.chunks(64).take(24).skip(1) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
    }
}

/// Combines two hashes; the order matters.
#[inline]
pub const fn pair(first: u64, second: u64) -> u64 {
    let product = (first ^ 0x9e37_79b9_7f4a_7c15) as u128 * (second ^ 0xd1b5_4a32_d192_ed03) as u128;
    // Adding the inputs back keeps one of them alive when the other zeroes the product.
    ((product >> 64) as u64 ^ product as u64).wrapping_add(first.rotate_left(23) ^ second)
}
