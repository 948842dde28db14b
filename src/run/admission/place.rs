//! What a call keeps from one attempt to the next: its place in line, and how long it has waited.

use std::sync::{Arc, Mutex};

use crate::base::clock::{Clock, SECOND_NS, to_seconds};
use crate::base::sync::lock;
use crate::ledger::{Amount, Position, Queue, QueueTurn, StallTimer, Waiter};
use crate::run::{Chain, Host};

/// Nothing wakes the first waiter when another process settles or a period ends, so it also polls. The
/// interval is a tenth of the time that it has been first, within these bounds.
const SHORTEST_POLL_NS: u64 = SECOND_NS / 200;
pub const LONGEST_POLL_NS: u64 = SECOND_NS / 4;
/// The other waiters poll only in case the first is gone: the watcher each second, and the rest this much
/// more slowly for each waiter in the queue. So 10,000 waiters poll some 50 times a second in all.
const POLL_STAGGER_NS: u64 = SECOND_NS / 5;
const LONG_WAIT_NS: u64 = 10 * SECOND_NS;

/// Describes the limit that blocks a call.
pub struct Blocked<'a> {
    pub queue: &'a Arc<Queue>,
    pub turn: QueueTurn,
    /// The queue's count of changes, from before the attempt.
    pub changes: u64,
    /// The least that the call would hold.
    pub needs: Amount,
    /// What the limit has free for smaller calls, if any may pass.
    pub free: Option<Amount>,
    pub is_paused: bool,
    /// When the limit will have room, if that is known.
    pub retry_ns: Option<u64>,
    /// How long the call may wait, pauses aside. `None` is for ever.
    pub max_wait_ns: Option<u64>,
}

/// Times are on the clock of the limit that the call waits for.
#[derive(Default)]
struct WaitTimes {
    /// The address of its queue.
    queue: usize,
    /// When it began to wait for budgets, and for rate limits. Only the former counts against
    /// `max_wait_seconds`.
    for_budgets: Option<u64>,
    for_rates: Option<u64>,
    /// When a limit that it waited for was last seen paused. `max_wait_seconds` counts from there.
    paused_at_ns: Option<u64>,
    first_since_ns: Option<u64>,
    /// The queue's count of changes when the call last looked. A new count restarts `stall`.
    changes: Option<u64>,
    stall: StallTimer,
    is_known_to_runs: bool,
    arrived_us: Option<u64>,
}

pub struct QueuePlace {
    pub waiter: Arc<Waiter>,
    times: Mutex<WaitTimes>,
}

impl Default for QueuePlace {
    fn default() -> Self {
        Self { waiter: Waiter::new(), times: Mutex::default() }
    }
}

impl QueuePlace {
    /// Joins the limit's queue, and gives the time to sleep. The error is the time that it has waited, if that is
    /// too long. A long wait is announced once for the whole queue.
    pub(super) fn wait(
        &self,
        blocked: Blocked<'_>,
        clock: &Clock,
        announce: impl FnOnce(String),
        describe: impl FnOnce() -> String,
    ) -> Result<u64, u64> {
        let Blocked { queue, turn, changes, .. } = blocked;
        let (now_ns, address) = (clock.now_ns(), Arc::as_ptr(queue) as usize);
        if blocked.is_paused {
            queue.note_paused(now_ns);
        }
        let paused_at_ns = queue.paused_at_ns().max(self.waiter.paused_at_ns());
        let mut times = lock(&self.times);
        times.paused_at_ns = times.paused_at_ns.max(paused_at_ns);
        let resumed_ns = times.paused_at_ns.unwrap_or(0);
        if std::mem::replace(&mut times.queue, address) != address {
            (times.first_since_ns, times.changes) = (None, None);
        }
        let joined_ns =
            *if blocked.max_wait_ns.is_some() { &mut times.for_budgets } else { &mut times.for_rates }
                .get_or_insert(now_ns);
        let first_for_ns = if turn == QueueTurn::First {
            now_ns - (*times.first_since_ns.get_or_insert(now_ns)).min(now_ns)
        } else {
            0
        };
        let free = blocked.free.filter(|_| turn == QueueTurn::First && times.is_stalled(changes, now_ns));
        if blocked.max_wait_ns.is_none() {
            times.for_budgets = None;
        }
        drop(times);

        let waited_ns = now_ns.saturating_sub(joined_ns.max(resumed_ns));
        let left_ns =
            blocked.max_wait_ns.map_or(u64::MAX, |max_wait_ns| max_wait_ns.saturating_sub(waited_ns));
        // Only the first waiter learns of a pause, so the others do not time out until it has had time to
        // poll again.
        let may_be_paused =
            queue.paused_at_ns().is_some_and(|at_ns| now_ns.saturating_sub(at_ns) <= SECOND_NS);
        if left_ns == 0 && !may_be_paused {
            return Err(waited_ns);
        }
        let left_ns = if may_be_paused { u64::MAX } else { left_ns };
        if free.is_some_and(|free| queue.let_pass(free)) {
            lock(&self.times).stall.note_yield();
        }
        let pause_ns = queue.join(&self.waiter, blocked.needs, (turn, changes), |position| {
            let poll_ns = |since_ns: u64| (since_ns / 10).clamp(SHORTEST_POLL_NS, LONGEST_POLL_NS);
            let pause_ns = match (position, clock) {
                (Position::First, _) => {
                    blocked.retry_ns.unwrap_or(poll_ns(first_for_ns)).min(LONGEST_POLL_NS)
                }
                // A wait on a manual clock moves it at once, and so must be short enough for others to act.
                (_, Clock::Manual(_)) => poll_ns(waited_ns),
                (Position::Watching, _) => SECOND_NS,
                (Position::Behind(waiting), _) => SECOND_NS + POLL_STAGGER_NS * waiting as u64,
            };
            pause_ns.min(left_ns)
        });
        let total_ns = now_ns.saturating_sub(joined_ns);
        let is_long =
            blocked.is_paused || total_ns.saturating_add(blocked.retry_ns.unwrap_or(0)) >= LONG_WAIT_NS;
        if turn == QueueTurn::First && is_long && queue.announce() {
            let so_far = match total_ns {
                ..SECOND_NS => String::new(),
                _ => format!(", for {:.0} s so far", to_seconds(total_ns)),
            };
            announce(format!("Model calls of this process are waiting{so_far}: {}.", describe()));
        }
        Ok(pause_ns)
    }

    /// When the call first came to a rate limit, in Unix time, which calls of other processes can be compared by.
    pub(super) fn arrived_us(&self) -> u64 {
        *lock(&self.times).arrived_us.get_or_insert_with(|| Clock::Monotonic.unix_ns() / 1000)
    }

    /// Makes the wait end as soon as any of the call's runs is stopped.
    pub(super) fn wake_on_stop<H: Host>(&self, chain: Chain<'_, H>) {
        if !std::mem::replace(&mut lock(&self.times).is_known_to_runs, true) {
            for run in chain.0 {
                lock(&run.links).waiters.insert(self.waiter.number, Arc::downgrade(&self.waiter));
            }
        }
        if chain.is_stopped() {
            self.waiter.wake();
        }
    }

    /// Leaves the queue. A later attempt takes the same place, and its `max_wait_seconds` starts afresh.
    pub fn leave<H: Host>(&self, chain: Chain<'_, H>) {
        if std::mem::take(&mut *lock(&self.times)).is_known_to_runs {
            chain.0.iter().for_each(|run| drop(lock(&run.links).waiters.remove(&self.waiter.number)));
        }
        self.waiter.leave();
    }
}

impl WaitTimes {
    fn is_stalled(&mut self, changes: u64, now_ns: u64) -> bool {
        let has_moved = self.changes.replace(changes) != Some(changes);
        let is_stalled = !has_moved && self.stall.has_expired(now_ns);
        if has_moved || is_stalled {
            self.stall.restart(now_ns);
        }
        is_stalled
    }
}
