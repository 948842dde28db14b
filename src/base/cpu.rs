//! Runs a kernel with the best instructions that this CPU has. Every path gives the same answer.

/// The bytes that [`Cpu::find`] tests at once, one for each bit of its answer.
pub const BLOCK: usize = 64;

#[cfg(target_arch = "x86_64")]
pub use avx2::Present as Avx2Present;

#[derive(Clone, Copy)]
pub enum Cpu {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Present),
}

/// Compiles `work` once for each kind of CPU. Only what is inlined into it gains, so it has to be an
/// `#[inline(always)]` closure.
#[inline(always)]
pub fn tuned<T>(work: impl FnOnce(Cpu) -> T) -> T {
    #[inline(never)]
    fn portable<T>(work: impl FnOnce(Cpu) -> T) -> T {
        work(Cpu::Portable)
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(present) = avx2::Present::detect() {
        // SAFETY: `present` proves that the CPU has the features.
        return unsafe { avx2::run(present, work) };
    }
    portable(work)
}

impl Cpu {
    /// The bytes that are in any of `ranges`, each of which includes both its ends.
    #[inline(always)]
    pub fn find<const N: usize>(self, block: &[u8; BLOCK], ranges: [&[u8; 2]; N]) -> u64 {
        match self {
            Cpu::Portable => {
                // Tests first and gathers afterwards, so that the compiler can vectorise the tests.
                let mut flags = [0; BLOCK];
                for [low, high] in ranges {
                    for (flag, byte) in flags.iter_mut().zip(block) {
                        *flag |= u8::from(byte.wrapping_sub(*low) <= high - low);
                    }
                }
                let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080);
                flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight) >> 56)
            }
            #[cfg(target_arch = "x86_64")]
            Cpu::Avx2(present) => present.find(block, ranges),
        }
    }
}

/// Asks for the start of `data`, up to where the CPU's own prefetcher has caught on. This took 4% off a
/// step on recorded runs; asking for more, or from inside the hash's loop, gained nothing.
#[inline(always)]
pub fn prefetch(_data: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for at in [64, 576, 1088] {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        if _data.len() < at + 64 {
            break;
        }
        for line in 0..8 {
            // SAFETY: every x86-64 CPU has SSE, and a prefetch is only a hint, wherever it points.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(_data.as_ptr().wrapping_add(at + 64 * line).cast()) }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::{BLOCK, Cpu};

    /// Proof that the CPU has the features that [`run`] enables.
    #[derive(Clone, Copy)]
    pub struct Present(());

    #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
    pub fn run<T>(present: Present, work: impl FnOnce(Cpu) -> T) -> T {
        work(Cpu::Avx2(present))
    }

    impl Present {
        #[inline(always)]
        pub fn detect() -> Option<Self> {
            static IS_PRESENT: AtomicBool = AtomicBool::new(false);
            /// The standard library remembers these answers too, so a CPU that lacks them pays little.
            #[cold]
            #[inline(never)]
            fn ask() -> bool {
                let is_present = is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("bmi1")
                    && is_x86_feature_detected!("bmi2")
                    && is_x86_feature_detected!("lzcnt")
                    && is_x86_feature_detected!("popcnt");
                if is_present {
                    IS_PRESENT.store(true, Relaxed);
                }
                is_present
            }
            (IS_PRESENT.load(Relaxed) || ask()).then_some(Self(()))
        }

        #[inline(always)]
        pub fn find<const N: usize>(self, block: &[u8; BLOCK], ranges: [&[u8; 2]; N]) -> u64 {
            let mut bits = 0;
            for (index, half) in block.as_chunks::<32>().0.iter().enumerate() {
                // SAFETY: `self` exists only where the CPU has AVX2. `half` is 32 bytes long, and the
                // load needs no alignment.
                let found = unsafe {
                    let (bytes, mut flags) =
                        (_mm256_loadu_si256(half.as_ptr().cast()), _mm256_setzero_si256());
                    for [low, high] in ranges {
                        // There is no unsigned comparison, so a range is moved to the bottom of the signed bytes.
                        let moved = _mm256_add_epi8(bytes, _mm256_set1_epi8(0x80u8.wrapping_sub(*low) as i8));
                        let within =
                            _mm256_cmpgt_epi8(_mm256_set1_epi8(0x81u8.wrapping_add(high - low) as i8), moved);
                        flags = _mm256_or_si256(flags, within);
                    }
                    _mm256_movemask_epi8(flags)
                };
                bits |= u64::from(found as u32) << (32 * index);
            }
            bits
        }
    }
}

/// Seeded texts of every length up to 900, rich in the bytes that kernels tell apart.
#[cfg(test)]
pub fn odd_texts() -> impl Iterator<Item = Vec<u8>> {
    let common = b"  \n\nabesZ0019:_-./\\=&\xe4\xb8\xf0";
    let mut state = 1;
    let mut byte = move || {
        state = crate::base::hash::pair(state, 1);
        if state % 8 == 0 { (state >> 8) as u8 } else { common[(state >> 8) as usize % common.len()] }
    };
    (0..900).chain(0..900).map(move |length| (0..length).map(|_| byte()).collect())
}
