//! Holds: a call's worst case is set aside before it is sent, and replaced by its real cost afterwards.

use std::thread::ThreadId;

use super::{Budget, State};
use crate::base::clock::Clock;
use crate::base::fork;
use crate::base::sync::lock;
use crate::ledger::period::Expiry;
use crate::ledger::{Amount, HostError, Totals, WaitStatus};

/// A hold on one budget.
pub struct Ticket {
    pub amount: Amount,
    thread: ThreadId,
    generation: u32,
    id: HoldId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Full,
    /// It would fit, but a call of another process has waited longer.
    Behind,
    Paused,
    Stopped,
}

/// A hold that was denied, with the totals and the limits at that moment.
#[derive(Clone, Copy, Debug)]
pub struct Denied {
    pub totals: Totals,
    pub room: Amount,
    pub why: Denial,
}

enum HoldId {
    /// The hold never expires, so it needs no id.
    Lasting,
    Expiring(Expiry),
    Stored(String),
}

impl State {
    /// Holds in memory, by the rules of a store. Other processes can have claims only on a shared budget.
    fn hold(&mut self, amount: Amount, room: Amount, may_pass: bool) -> Option<HoldId> {
        let taken = self.totals.used.plus(self.totals.held);
        let is_behind = || {
            !self.claims.list.is_empty() && !may_pass && self.claims.are_ahead_of(amount, room.minus(taken))
        };
        if taken.plus(amount).above(room).is_some() || is_behind() {
            return None;
        }
        self.totals.held = self.totals.held.plus(amount);
        let expiry = self.schedule.as_mut().map(|schedule| schedule.add_hold(amount));
        Some(expiry.map_or(HoldId::Lasting, HoldId::Expiring))
    }

    #[cold]
    fn denial(&self, amount: Amount, own_room: Amount) -> Denied {
        let (totals, room) = (self.totals, self.steering.over(own_room));
        let is_full = totals.used.plus(totals.held).plus(amount).above(room).is_some();
        let why = self.steering.halt.unwrap_or(if is_full { Denial::Full } else { Denial::Behind });
        Denied { totals, room, why }
    }
}

impl Budget {
    /// Holds `amount` for `thread` if it fits in `room`, or in the limits that were set from outside.
    pub fn hold(
        &self,
        amount: Amount,
        room: Amount,
        thread: ThreadId,
        standing: WaitStatus,
    ) -> Result<Result<Ticket, Denied>, HostError> {
        let is_claimant = standing.is_first && standing.waiting > 0 && self.spans_processes();
        let is_yielding =
            |state: &State| state.stall.as_ref().is_some_and(|it| it.is_yielding(standing.now_ns));
        let claim = if is_claimant && !is_yielding(&lock(&self.state)) { amount } else { Amount::ZERO };
        let stored = match &self.backing.store {
            Some(store) => Some((store.hold(amount, room, standing, claim)?, store.steering()?)),
            None => None,
        };
        let mut share_error = None;
        let outcome = self.update(|state| {
            share_error = state.share_error;
            self.forget_parents_threads(state);
            let id = match stored {
                Some(((id, totals), steering)) => {
                    (state.totals, state.steering) = (totals, steering);
                    self.update_notable(state);
                    id.map(HoldId::Stored)
                }
                None => state.hold(amount, room, standing.may_pass),
            };
            let Some(id) = id else {
                let denied = state.denial(amount, room);
                // A call that cannot fit even once all holds are gone is about to be shortened or refused.
                if is_claimant && denied.totals.used.plus(amount).above(denied.room).is_none() {
                    state.stall.get_or_insert_default().note(amount, denied, standing.now_ns);
                    if self.record.get().is_some() {
                        state.claims.renew(claim, Clock::Monotonic.unix_ns());
                    }
                }
                return Err(denied);
            };
            if standing.is_first {
                state.stall = None;
                state.claims.withdraw();
            }
            let held = state.held_by_thread.entry(thread).or_default();
            *held = held.plus(amount);
            Ok(Ticket { amount, thread, generation: fork::generation(), id })
        });
        if share_error.is_some() || self.record.get().is_some() {
            self.ensure_reachable()?;
            if outcome.is_err() && self.charge_abandoned_holds() {
                return self.hold(amount, room, thread, standing);
            }
        }
        Ok(outcome)
    }

    /// The thread that forks keeps its id in the child, but its holds stay with the parent.
    #[inline]
    fn forget_parents_threads(&self, state: &mut State) {
        if self.home.moved() {
            state.held_by_thread.clear();
        }
    }

    /// Replaces a hold by what was spent, which may be more, and wakes the first call that waits.
    pub fn settle(&self, ticket: Ticket, actual: Amount) -> Result<(), HostError> {
        let outcome = self.end_hold(ticket, actual);
        self.backing.queue.note_change();
        outcome
    }

    /// Undoes a hold that was just made. It wakes no waiter, because two calls that each wait for a different
    /// budget would keep waking each other.
    pub fn cancel(&self, ticket: Ticket) -> Result<(), HostError> {
        self.end_hold(ticket, Amount::ZERO)
    }

    fn end_hold(&self, ticket: Ticket, actual: Amount) -> Result<(), HostError> {
        // A hold inherited through a fork is the parent's to settle.
        if ticket.generation != fork::generation() {
            return Ok(());
        }
        self.update(|state| {
            if let Some(held) =
                state.held_by_thread.remove(&ticket.thread).filter(|held| *held != ticket.amount)
            {
                state.held_by_thread.insert(ticket.thread, held.minus(ticket.amount));
            }
            state.overrun = state.overrun.plus(actual.minus(ticket.amount));
            match (&mut state.schedule, &ticket.id) {
                (Some(schedule), HoldId::Expiring(expiry)) => {
                    schedule.settle(*expiry, ticket.amount, actual, &mut state.totals);
                }
                _ => state.totals.settle(ticket.amount, actual),
            }
        });
        match (&self.backing.store, ticket.id) {
            (Some(store), HoldId::Stored(id)) => {
                store.settle(&id, actual)?.map_or(Ok(()), |seen| self.apply_store_totals(&**store, seen))
            }
            _ => Ok(()),
        }
    }

    pub fn held_by(&self, thread: ThreadId) -> Amount {
        let mut state = lock(&self.state);
        self.forget_parents_threads(&mut state);
        state.held_by_thread.get(&thread).copied().unwrap_or_default()
    }
}
