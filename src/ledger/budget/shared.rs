//! Keeps a budget's state in shared memory, once the budget has been forked or pickled.
//!
//! Each change loads the state from the [`Record`], updates it as if it were private, and saves it again. The
//! record also names the process of each hold, so that a dead process's holds can be charged, and lists the
//! claims of waiting processes.

use std::sync::atomic::Ordering::Relaxed;

use super::{Budget, State};
use crate::base::clock::Clock;
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::ledger::Amount;
use crate::ledger::claims::{Claim, Claims};
use crate::ledger::period::Expiry;
use crate::ledger::shared_memory::{Locked, Record, ShareError, Shareable};

/// One hold that expires, or all the lasting holds of one process.
struct Held {
    member: u64,
    expiry: Expiry,
    amount: Amount,
}

fn amount(tokens: u64, calls: u64, cost: u64) -> Amount {
    Amount { tokens, calls, cost: Money(cost) }
}

fn sum<'a>(holds: impl IntoIterator<Item = &'a Held>) -> Amount {
    holds.into_iter().fold(Amount::ZERO, |sum, held| sum.plus(held.amount))
}

impl State {
    fn load(&mut self, record: &Locked) -> Vec<Held> {
        let numbers = record.read();
        let Some((&[tokens, calls, cost, largest_charge, warned, id, since_ns, holds_made, claims], rest)) =
            numbers.split_first_chunk()
        else {
            return vec![];
        };
        let (claims, holds) = rest.split_at_checked(5 * claims as usize).unwrap_or((&[], rest));
        let claim = |&[member, until_ns, tokens, calls, cost]: &[u64; 5]| Claim {
            member,
            until_ns,
            amount: amount(tokens, calls, cost),
        };
        self.claims =
            Claims { member: record.member, list: claims.as_chunks().0.iter().map(claim).collect() };
        if !claims.is_empty() {
            self.claims.drop_lapsed(Clock::Monotonic.unix_ns());
        }
        let held = |&[member, due_ns, number, tokens, calls, cost]: &[u64; 6]| Held {
            member,
            expiry: Expiry { due_ns, number },
            amount: amount(tokens, calls, cost),
        };
        let holds: Vec<_> = holds.as_chunks().0.iter().map(held).collect();
        (self.totals.used, self.totals.held) = (amount(tokens, calls, cost), sum(&holds));
        (self.largest_charge, self.warned, self.id) =
            (Money(largest_charge), warned != 0, Some(id).filter(|id| *id != 0));
        if let Some(schedule) = &mut self.schedule {
            (schedule.since_ns, schedule.holds_made) = (since_ns, holds_made);
            schedule.holds = holds.iter().map(|held| (held.expiry, held.amount)).collect();
        }
        holds
    }

    /// Whatever is held that was not among the `loaded` holds is this process's.
    fn holds(&self, mut loaded: Vec<Held>, member: u64) -> Vec<Held> {
        let Some(schedule) = &self.schedule else {
            loaded.retain(|held| held.member != member);
            let amount = self.totals.held.minus(sum(&loaded));
            loaded.extend((amount != Amount::ZERO).then_some(Held {
                member,
                expiry: Expiry::default(),
                amount,
            }));
            return loaded;
        };
        let holder = |expiry| {
            loaded.binary_search_by_key(&expiry, |held| held.expiry).map_or(member, |at| loaded[at].member)
        };
        schedule
            .holds
            .iter()
            .map(|(&expiry, &amount)| Held { member: holder(expiry), expiry, amount })
            .collect()
    }

    fn save(&self, record: &Locked, loaded: Vec<Held>) -> Result<(), ShareError> {
        let holds = self.holds(loaded, record.member);
        let (since_ns, holds_made) = self.schedule.as_ref().map_or((0, 0), |it| (it.since_ns, it.holds_made));
        let Amount { tokens, calls, cost } = self.totals.used;
        let mut numbers = Vec::with_capacity(9 + 5 * self.claims.list.len() + 6 * holds.len());
        numbers.extend([
            tokens,
            calls,
            cost.0,
            self.largest_charge.0,
            self.warned.into(),
            self.id.unwrap_or(0),
            since_ns,
            holds_made,
            self.claims.list.len() as u64,
        ]);
        for Claim { member, until_ns, amount } in &self.claims.list {
            numbers.extend([*member, *until_ns, amount.tokens, amount.calls, amount.cost.0]);
        }
        for Held { member, expiry, amount } in holds {
            numbers.extend([
                member,
                expiry.due_ns,
                expiry.number,
                amount.tokens,
                amount.calls,
                amount.cost.0,
            ]);
        }
        record.write(&numbers)
    }
}

impl Budget {
    #[cold]
    #[inline(never)]
    pub(super) fn update_shared<T>(
        &self,
        record: Record,
        state: &mut State,
        change: impl FnOnce(&mut State) -> T,
    ) -> T {
        self.transact(record, state, |state, _| {
            state.catch_up();
            change(state)
        })
    }

    fn transact<T>(
        &self,
        record: Record,
        state: &mut State,
        change: impl FnOnce(&mut State, &mut Vec<Held>) -> T,
    ) -> T {
        let locked = record.lock();
        let mut holds = locked.as_ref().map(|locked| state.load(locked)).unwrap_or_default();
        let outcome = change(state, &mut holds);
        self.update_notable(state);
        let saved = locked.and_then(|locked| {
            state.save(&locked, holds).map(|()| locked.set_flag(self.notable.load(Relaxed)))
        });
        if let Err(cause) = saved {
            self.mark_unreachable(state, cause);
        }
        outcome
    }

    fn mark_unreachable(&self, state: &mut State, cause: ShareError) {
        state.share_error = Some(cause);
        self.update_notable(state);
    }

    /// Charges in full what processes that have ended still hold, since their calls may have been billed.
    /// Says whether there was any.
    #[inline]
    pub(super) fn charge_abandoned_holds(&self) -> bool {
        self.record.get().is_some_and(|&record| self.charge_abandoned_holds_in(record))
    }

    #[cold]
    fn charge_abandoned_holds_in(&self, record: Record) -> bool {
        let mut state = lock(&self.state);
        let mut members: Vec<_> =
            self.transact(record, &mut state, |_, holds| holds.iter().map(|held| held.member).collect());
        members.sort_unstable();
        members.dedup();
        // This takes system calls, so the record is not locked meanwhile.
        members.retain(|&member| record.has_ended(member) == Ok(true));
        !members.is_empty()
            && self.transact(record, &mut state, |state, holds| {
                state.catch_up();
                for held in holds.extract_if(.., |held| members.contains(&held.member)) {
                    if state.schedule.as_mut().is_none_or(|it| it.holds.remove(&held.expiry).is_some()) {
                        state.totals.settle(held.amount, held.amount);
                    }
                }
                true
            })
    }
}

impl Shareable for Budget {
    fn share(&self) -> Result<Record, ShareError> {
        let state = lock(&self.state);
        if let Some(record) = self.record.get() {
            return Ok(*record);
        }
        let record = state.share_error.map_or_else(Record::create, Err)?;
        let locked = record.lock()?;
        state.save(&locked, vec![])?;
        locked.set_flag(self.notable.load(Relaxed));
        Ok(*self.record.get_or_init(|| record))
    }

    fn join(&self, record: Result<Record, ShareError>) {
        let mut state = lock(&self.state);
        match record {
            Ok(record) => drop(self.record.set(record)),
            Err(cause) if self.record.get().is_none() && state.share_error.is_none() => {
                self.mark_unreachable(&mut state, cause)
            }
            Err(_) => {}
        }
    }
}
