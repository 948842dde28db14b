//! Breaks a deadlock between the first waiter and the calls behind it.
//!
//! If no hold settles for a while, the holds that block the first waiter may belong to callers that are waiting
//! behind it. The first waiter then yields to them. This applies in a process's queue, and between processes.

use crate::base::clock::SECOND_NS;

/// It doubles each time that the waiter yields, so that the calls which pass cannot starve it.
const STALL_NS: u64 = 5 * SECOND_NS;

#[derive(Default)]
pub struct StallTimer {
    since_ns: u64,
    times_yielded: u32,
}

impl StallTimer {
    pub fn restart(&mut self, now_ns: u64) {
        self.since_ns = now_ns;
    }

    pub fn has_expired(&self, now_ns: u64) -> bool {
        now_ns.saturating_sub(self.since_ns) >= STALL_NS << self.times_yielded.min(20)
    }

    pub fn note_yield(&mut self) {
        self.times_yielded += 1;
    }
}
