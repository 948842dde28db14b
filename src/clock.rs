//! Time as integer nanoseconds, from a clock that tests can replace.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

pub const SECOND_NS: u64 = 1_000_000_000;

/// Saturates, so that an enormous duration is simply never reached.
pub fn to_ns(seconds: f64) -> u64 {
    (seconds * SECOND_NS as f64).round() as u64
}

pub fn to_seconds(duration_ns: u64) -> f64 {
    duration_ns as f64 / SECOND_NS as f64
}

#[derive(Clone, Default)]
pub enum Clock {
    #[default]
    Monotonic,
    /// Moves only when it is told to.
    Manual(Arc<AtomicU64>),
}

impl Clock {
    #[inline]
    pub fn now_ns(&self) -> u64 {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Clock::Monotonic => {
                let elapsed = ORIGIN.elapsed();
                elapsed.as_secs() * SECOND_NS + u64::from(elapsed.subsec_nanos())
            }
            Clock::Manual(now_ns) => now_ns.load(Ordering::Relaxed),
        }
    }

    /// Moves a manual clock forward. False for the real one, on which a caller has to sleep.
    pub fn skip(&self, duration_ns: u64) -> bool {
        let Clock::Manual(now_ns) = self else { return false };
        now_ns.store(now_ns.load(Ordering::Relaxed).saturating_add(duration_ns), Ordering::Relaxed);
        true
    }
}
