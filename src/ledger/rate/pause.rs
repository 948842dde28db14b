//! Pauses the calls to a model for a provider's `Retry-After`, and then ramps them up gradually.
//!
//! The stores follow the same rules, in `_sqlite_window.py` and `window.lua`.

use crate::base::clock::SECOND_NS;

/// A longer delay is cut to this. If the provider meant it, the first call to come back is told so again.
pub const LONGEST_DELAY_NS: u64 = 120 * SECOND_NS;
/// A pace is the number of calls in this time. Each call adds one, so under load it doubles in about 3 s.
const PACE_NS: u64 = 4 * SECOND_NS;
const FIRST_PACE: u64 = 40;
const SLOWEST_PACE: u64 = 8;
/// Timers wake late, so a call may make up for this much lost time.
const SLACK_NS: u64 = SECOND_NS / 50;
/// Calls are paced for this long after a delay, or until none has come for `IDLE_NS`.
const RETURN_NS: u64 = 60 * SECOND_NS;
const IDLE_NS: u64 = 10 * SECOND_NS;

#[derive(Clone, Copy)]
pub struct Pause {
    pub model: u64,
    /// When the delay ends.
    pub until_ns: u64,
    /// When the next call may go.
    pub next_ns: u64,
    pub pace: u64,
}

impl Pause {
    pub fn new(model: u64, until_ns: u64) -> Self {
        Self { model, until_ns, next_ns: until_ns, pace: FIRST_PACE }
    }

    pub fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.until_ns.saturating_add(RETURN_NS).min(self.next_ns.saturating_add(IDLE_NS))
    }

    /// Handles another rejection. One that arrives during the delay answers an earlier call, so it does not
    /// slow the pace.
    pub fn renew(&mut self, now_ns: u64, until_ns: u64) {
        if now_ns >= self.until_ns {
            self.pace = (self.pace / 2).max(SLOWEST_PACE);
        }
        self.until_ns = self.until_ns.max(until_ns);
        self.next_ns = self.next_ns.max(until_ns);
    }

    pub fn count_call(&mut self, now_ns: u64) {
        let gap_ns = PACE_NS / self.pace.max(1);
        self.next_ns = self.next_ns.max(now_ns.saturating_sub(SLACK_NS)).saturating_add(gap_ns);
        self.pace += 1;
    }
}
