//! Keeps the calls of one process from starving those of another.
//!
//! A process whose first waiter is denied leaves a claim on what that call needs. A younger request is held
//! only if it fits beside the older claims. Stores keep claims by the same rules as [`Claims`].

use super::{Amount, Denial, Denied, Dimension, StallTimer};
use crate::base::clock::SECOND_NS;

/// A claim lapses unless it is renewed within this time.
const LEASE_NS: u64 = 2 * SECOND_NS;
/// After a stall has ended, a claim goes on yielding for this long, so that every other process has time to
/// poll.
const YIELD_NS: u64 = SECOND_NS / 2;

/// A call's status in its budget's queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct WaitStatus {
    /// How many calls of this process are in the budget's queue.
    pub waiting: u64,
    /// No call of this process has waited longer, so the process's claim is this call's.
    pub is_first: bool,
    /// It may go before calls that have waited longer.
    pub may_pass: bool,
    /// The time by the waiters' clock, if any wait.
    pub now_ns: u64,
}

pub(super) struct Claim {
    pub member: u64,
    pub until_ns: u64,
    pub amount: Amount,
}

/// The claims on a budget in shared memory, oldest first.
#[derive(Default)]
pub(super) struct Claims {
    /// This process.
    pub member: u64,
    pub list: Vec<Claim>,
}

impl Claims {
    /// A claim that ends more than a lease from now was made before the clock stepped back.
    pub fn drop_lapsed(&mut self, now_ns: u64) {
        self.list.retain(|claim| (1..=LEASE_NS).contains(&claim.until_ns.saturating_sub(now_ns)));
    }

    /// Whether `amount` would take any of what older claims need of `free`.
    pub fn are_ahead_of(&self, amount: Amount, free: Amount) -> bool {
        let older = self.list.iter().take_while(|claim| claim.member != self.member);
        amount.above(older.fold(free, |free, claim| free.minus(claim.amount))).is_some()
    }

    /// Makes this process's claim, or renews it in its place.
    pub fn renew(&mut self, amount: Amount, now_ns: u64) {
        let claim = Claim { member: self.member, until_ns: now_ns.saturating_add(LEASE_NS), amount };
        match self.list.iter_mut().find(|own| own.member == claim.member) {
            Some(own) => *own = claim,
            None => self.list.push(claim),
        }
    }

    pub fn withdraw(&mut self) {
        self.list.retain(|claim| claim.member != self.member);
    }
}

/// Watches the holds that block this process's first waiter, to tell when its claim must yield to other
/// processes.
#[derive(Default)]
pub(super) struct ClaimStall {
    /// What the call is short of, and how much of that was held at the last look.
    held: Option<(Dimension, u64)>,
    checked_ns: u64,
    timer: StallTimer,
    /// When the claim stops yielding. That is never during a stall, so that the claims of all processes come
    /// to yield at the same time.
    yields_until_ns: u64,
}

impl ClaimStall {
    pub fn is_yielding(&self, now_ns: u64) -> bool {
        now_ns < self.yields_until_ns && now_ns.saturating_sub(self.checked_ns) <= LEASE_NS
    }

    pub fn note(&mut self, amount: Amount, Denied { totals, room, why }: Denied, now_ns: u64) {
        if now_ns.saturating_sub(self.checked_ns) > LEASE_NS {
            *self = Self::default();
        }
        let short_of = totals.used.plus(totals.held).plus(amount).above(room).filter(|_| why == Denial::Full);
        let held = short_of.map(|dimension| (dimension, totals.held.get(dimension)));
        let before = std::mem::replace(&mut self.held, held);
        self.checked_ns = now_ns;
        if held.is_none() || held != before {
            self.timer.restart(now_ns);
            self.yields_until_ns = self.yields_until_ns.min(now_ns.saturating_add(YIELD_NS));
        } else if !self.is_yielding(now_ns) && self.timer.has_expired(now_ns) {
            self.yields_until_ns = u64::MAX;
            self.timer.note_yield();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Totals;

    fn tokens(tokens: u64) -> Amount {
        Amount { tokens, ..Amount::ZERO }
    }

    #[test]
    fn only_older_claims_that_have_not_lapsed_are_ahead() {
        let mut claims = Claims::default();
        for (member, now_ns) in [(1, 0), (2, 0), (1, SECOND_NS)] {
            claims.member = member;
            claims.renew(tokens(4), now_ns);
        }
        let mut most = |member, now_ns| {
            claims.member = member;
            claims.drop_lapsed(now_ns);
            (0..=10).rfind(|&wanted| !claims.are_ahead_of(tokens(wanted), tokens(10)))
        };
        assert_eq!([1, 2, 3].map(|member| most(member, SECOND_NS)), [10, 6, 2].map(Some));
        assert_eq!([2 * SECOND_NS, 0].map(|now_ns| most(3, now_ns)), [6, 10].map(Some));
    }

    #[test]
    fn a_claim_gives_way_at_a_standstill_and_then_waits_twice_as_long() {
        let (mut stall, mut changes) = (ClaimStall::default(), vec![]);
        for quarter in 0..80 {
            let totals = Totals { used: Amount::ZERO, held: tokens(if quarter < 28 { 6 } else { 7 }) };
            let now_ns = quarter * SECOND_NS / 4;
            stall.note(tokens(5), Denied { totals, room: tokens(10), why: Denial::Full }, now_ns);
            if stall.is_yielding(now_ns) != (changes.len() % 2 == 1) {
                changes.push(quarter);
            }
        }
        assert_eq!(changes, [20, 30, 68]);
    }
}
