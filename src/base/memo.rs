//! Remembers what was worked out about a name, for all runs and threads at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each slot holds a name's hash, with the answer in place of the byte that chose the slot.
pub struct Memo([AtomicU64; 256]);

impl Default for Memo {
    fn default() -> Self {
        Self::new()
    }
}

impl Memo {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 256])
    }

    /// The one of `answers`, of which there are at most 256, that `work_out` gives for the name with this hash.
    #[inline(always)]
    pub fn get<T: Copy + PartialEq>(&self, hash: u64, answers: &[T], work_out: impl FnOnce() -> T) -> T {
        #[cold]
        #[inline(never)]
        fn fill<T: PartialEq>(slot: &AtomicU64, rest: u64, answers: &[T], work_out: impl FnOnce() -> T) -> T {
            let answer = work_out();
            if let Some(place) = answers.iter().position(|known| *known == answer) {
                slot.store(rest | place as u64, Relaxed);
            }
            answer
        }
        let (slot, rest) = (&self.0[hash as usize % 256], hash & !0xff);
        match usize::try_from(slot.load(Relaxed) ^ rest).ok().and_then(|place| answers.get(place)) {
            Some(answer) => *answer,
            None => fill(slot, rest, answers, work_out),
        }
    }
}
