//! Four 64-bit numbers at once, for [`super::fast_hash`]. Every implementation gives the same bits.

use super::cpu::Cpu;

pub trait Lanes: Copy {
    type Vector: Copy;

    fn pack(self, words: [u64; 4]) -> Self::Vector;

    fn unpack(self, vector: Self::Vector) -> [u64; 4];

    /// In little-endian order.
    fn load(self, bytes: &[u8; 32]) -> Self::Vector;

    /// Takes each lane's `state ^ data`, swaps its halves and adds their product. The swap keeps a half
    /// alive when the other is zero.
    fn mix(self, state: Self::Vector, data: Self::Vector) -> Self::Vector;

    /// Turns every ASCII digit into `0`.
    fn zero_digits(self, vector: Self::Vector) -> Self::Vector;
}

/// A closure cannot be generic over the implementation, so this stands in for one.
pub trait LanesWork {
    type Output;

    fn run<L: Lanes>(self, lanes: L) -> Self::Output;
}

impl Cpu {
    #[inline(always)]
    pub fn with_lanes<W: LanesWork>(self, work: W) -> W::Output {
        match self {
            Cpu::Portable => work.run(Portable),
            #[cfg(target_arch = "x86_64")]
            Cpu::Avx2(present) => work.run(present),
        }
    }
}

/// Turns every ASCII digit among eight bytes into `0`.
#[inline(always)]
pub fn zero_digits(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    // A digit becomes a number under 10, and only such a byte stays under 128 when 118 is added.
    let moved = word ^ (ONES * 0x30);
    let digits = !(((moved & (ONES * 0x7f)) + ONES * 118) | moved) & (ONES * 0x80);
    word & !((digits >> 7) * 0x0f)
}

#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    type Vector = [u64; 4];

    #[inline(always)]
    fn pack(self, words: [u64; 4]) -> [u64; 4] {
        words
    }

    #[inline(always)]
    fn unpack(self, vector: [u64; 4]) -> [u64; 4] {
        vector
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 32]) -> [u64; 4] {
        std::array::from_fn(|lane| u64::from_le_bytes(bytes.as_chunks().0[lane]))
    }

    #[inline(always)]
    fn mix(self, state: [u64; 4], data: [u64; 4]) -> [u64; 4] {
        std::array::from_fn(|lane| {
            let both = state[lane] ^ data[lane];
            both.rotate_left(32).wrapping_add((both >> 32) * u64::from(both as u32))
        })
    }

    #[inline(always)]
    fn zero_digits(self, vector: [u64; 4]) -> [u64; 4] {
        vector.map(zero_digits)
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::Lanes;
    use crate::base::cpu::Avx2Present;

    impl Lanes for Avx2Present {
        type Vector = __m256i;

        #[inline(always)]
        fn pack(self, words: [u64; 4]) -> __m256i {
            // SAFETY: both types are 32 bytes of which any pattern is valid.
            unsafe { std::mem::transmute(words) }
        }

        #[inline(always)]
        fn unpack(self, vector: __m256i) -> [u64; 4] {
            // SAFETY: both types are 32 bytes of which any pattern is valid.
            unsafe { std::mem::transmute(vector) }
        }

        #[inline(always)]
        fn load(self, bytes: &[u8; 32]) -> __m256i {
            // SAFETY: `self` exists only where the CPU has AVX2, and the load needs no alignment.
            unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
        }

        #[inline(always)]
        fn mix(self, state: __m256i, data: __m256i) -> __m256i {
            // SAFETY: `self` exists only where the CPU has AVX2.
            unsafe {
                let both = _mm256_xor_si256(state, data);
                let swapped = _mm256_shuffle_epi32::<0b10_11_00_01>(both);
                _mm256_add_epi64(swapped, _mm256_mul_epu32(both, swapped))
            }
        }

        #[inline(always)]
        fn zero_digits(self, vector: __m256i) -> __m256i {
            // SAFETY: `self` exists only where the CPU has AVX2.
            unsafe {
                // There is no unsigned comparison, so the digits are moved to the top of the signed bytes.
                let moved = _mm256_add_epi8(vector, _mm256_set1_epi8((127 - b'9') as i8));
                let digits = _mm256_cmpgt_epi8(moved, _mm256_set1_epi8(127 - 10));
                _mm256_blendv_epi8(vector, _mm256_set1_epi8(b'0' as i8), digits)
            }
        }
    }
}
