//! Sorts 64 bytes at a time into classes, one bit per byte.

pub const BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Classes {
    /// ASCII letters and digits, `_`, and every byte outside ASCII.
    pub word: u64,
    /// `-`, `.`, `/` and `\`, which join the words on either side of them.
    pub joiner: u64,
    /// Digits, `_`, `.`, `/` and `\`, which make a word a literal.
    pub mark: u64,
    pub digit: u64,
    /// The first byte of a character of three or four bytes.
    pub wide: u64,
}

/// A way to classify. All of them give the same answer.
pub trait Kernel: Copy {
    /// Also lowers the block's ASCII letters.
    fn classify(self, block: &mut [u8; BLOCK]) -> Classes;
}

#[derive(Clone, Copy)]
pub struct Portable;

impl Kernel for Portable {
    #[inline]
    fn classify(self, block: &mut [u8; BLOCK]) -> Classes {
        block.make_ascii_lowercase();
        Classes {
            word: bits(block, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | 0x80..)),
            joiner: bits(block, |byte| matches!(byte, b'-'..=b'/' | b'\\')),
            mark: bits(block, |byte| matches!(byte, b'.'..=b'9' | b'_' | b'\\')),
            digit: bits(block, |byte| byte.is_ascii_digit()),
            wide: bits(block, |byte| byte >= 0xe0),
        }
    }
}

/// Tests first and gathers afterwards, so that the compiler can vectorise the tests on any CPU.
#[inline(always)]
fn bits(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> u64 {
    let flags = block.map(|byte| u8::from(test(byte)));
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight))
}

#[cfg(target_arch = "x86_64")]
pub use x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use super::{BLOCK, Classes, Kernel};

    /// Proof that the CPU has AVX2, BMI1, BMI2 and POPCNT.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        #[inline]
        pub fn detect() -> Option<Self> {
            static PRESENT: LazyLock<bool> = LazyLock::new(|| {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("bmi1")
                    && is_x86_feature_detected!("bmi2")
                    && is_x86_feature_detected!("popcnt")
            });
            PRESENT.then_some(Self(()))
        }
    }

    impl Kernel for Avx2 {
        #[inline(always)]
        fn classify(self, block: &mut [u8; BLOCK]) -> Classes {
            // SAFETY: `self` exists only where the CPU has AVX2.
            unsafe { classify(block) }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn within(bytes: __m256i, low: u8, high: u8) -> __m256i {
        // There is no unsigned comparison, so the range is moved to the bottom of the signed bytes.
        let moved = _mm256_add_epi8(bytes, _mm256_set1_epi8(0x80u8.wrapping_sub(low) as i8));
        _mm256_cmpgt_epi8(_mm256_set1_epi8((0x81 + (high - low)) as i8), moved)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn classify(block: &mut [u8; BLOCK]) -> Classes {
        let mut classes = Classes::default();
        for (index, half) in block.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            // SAFETY: `half` is 32 bytes long, and the load needs no alignment.
            let raw = unsafe { _mm256_loadu_si256(half.as_ptr().cast()) };
            let case = _mm256_and_si256(within(raw, b'A', b'Z'), _mm256_set1_epi8(0x20));
            let bytes = _mm256_or_si256(raw, case);
            // SAFETY: as for the load.
            unsafe { _mm256_storeu_si256(half.as_mut_ptr().cast(), bytes) };

            let bits = |flags| u64::from(_mm256_movemask_epi8(flags) as u32) << (32 * index);
            let range = |low, high| bits(within(bytes, low, high));
            let (underscore, backslash) = (range(b'_', b'_'), range(b'\\', b'\\'));
            classes.word |= range(b'a', b'z') | range(b'0', b'9') | underscore | bits(bytes);
            classes.joiner |= range(b'-', b'/') | backslash;
            classes.mark |= range(b'.', b'9') | underscore | backslash;
            classes.digit |= range(b'0', b'9');
            classes.wide |= range(0xe0, 0xff);
        }
        classes
    }
}
