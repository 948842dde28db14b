//! A budget's part in a run's snapshot.

use serde::{Deserialize, Serialize};

use super::{Budget, State};
use crate::base::clock::{Clock, SECOND_NS};
use crate::base::money::Money;
use crate::ledger::Amount;

/// The totals of a budget in memory. The field names are part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedBudget {
    /// Random, and the same in every snapshot of one [`Budget`].
    id: Option<u64>,
    /// Includes the holds that were in flight.
    used: Amount,
    dearest_step: Money,
    warned: bool,
    /// In Unix seconds.
    period_ends_at: Option<u64>,
}

impl SavedBudget {
    /// Stands in for a budget that a snapshot does not have, in a run that has spent `amount`.
    pub fn spent(amount: Amount) -> Self {
        Self { used: amount, ..Self::default() }
    }
}

impl State {
    /// Drawn at first use, since every run makes its own ceilings. Without randomness there is none, which
    /// only makes `restore` stricter.
    fn id(&mut self) -> Option<u64> {
        self.id = self.id.or_else(|| getrandom::u64().ok());
        self.id
    }
}

impl Budget {
    pub fn has_warned(&self) -> bool {
        self.update(|state| state.warned)
    }

    /// `None` with a store, which keeps the totals itself.
    pub fn snapshot(&self) -> Option<SavedBudget> {
        self.backing.store.is_none().then(|| {
            self.update(|state| SavedBudget {
                id: state.id(),
                used: state.totals.used.plus(state.totals.held),
                dearest_step: state.largest_charge,
                warned: state.warned,
                period_ends_at: state.schedule.as_ref().map(|schedule| schedule.period_end()),
            })
        })
    }

    /// Raises each total to at least the saved one. Runs that shared a budget each saved all of it, so a
    /// sum would count it many times. Ignores this budget's own snapshots, and those of an ended period.
    pub fn restore(&self, saved: &SavedBudget) {
        if self.backing.store.is_some() {
            return;
        }
        self.update(|state| {
            let now_ns = state.schedule.as_ref().map_or_else(|| Clock::default().unix_ns(), |it| it.now_ns());
            let has_ended = saved.period_ends_at.is_some_and(|end| end <= now_ns / SECOND_NS);
            if has_ended || (saved.id.is_some() && saved.id == state.id()) {
                return;
            }
            state.totals.used = state.totals.used.zip(saved.used, u64::max);
            state.largest_charge = state.largest_charge.max(saved.dearest_step);
            state.warned |= saved.warned;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{BudgetSettings, Kind, Period, Schedule};

    fn cost(nanos: u64) -> Amount {
        Amount { cost: Money(nanos), ..Amount::ZERO }
    }

    fn settings(kind: Kind) -> BudgetSettings {
        BudgetSettings {
            kind,
            warn_at: Some(0.5),
            ..BudgetSettings::ceiling(Amount { cost: Money(100), ..Amount::UNLIMITED }, None)
        }
    }

    fn charged(budget: &Budget, amount: Amount) -> SavedBudget {
        assert!(budget.charge(amount).is_ok());
        budget.snapshot().unwrap()
    }

    #[test]
    fn the_stored_format_is_stable() {
        let text = r#"{"id":7,"used":{"tokens":1,"calls":2,"cost":3},"dearest_step":4,"warned":true,"period_ends_at":3600}"#;
        let saved = SavedBudget {
            id: Some(7),
            used: Amount { tokens: 1, calls: 2, cost: Money(3) },
            dearest_step: Money(4),
            warned: true,
            period_ends_at: Some(3600),
        };
        assert_eq!(serde_json::to_string(&saved).unwrap(), text);
        assert_eq!(serde_json::from_str::<SavedBudget>(text).unwrap(), saved);
    }

    #[test]
    fn many_snapshots_of_one_budget_give_its_latest_totals() {
        let [original, copy] = [(); 2].map(|()| Budget::in_memory(settings(Kind::Budget)));
        let snapshots = [10, 20, 5].map(|nanos| charged(&original, cost(nanos)));
        assert!(copy.charge(Amount { tokens: 9, ..cost(1) }).is_ok());
        [1, 2, 0].into_iter().for_each(|at| copy.restore(&snapshots[at]));
        assert_eq!(copy.last_totals().used, Amount { tokens: 9, ..cost(35) });
    }

    #[test]
    fn a_hold_counts_as_used_except_in_the_budget_that_has_it() {
        let [original, copy] = [(); 2].map(|()| Budget::in_memory(settings(Kind::Budget)));
        let standing = crate::ledger::WaitStatus::default();
        let Ok(Ok(ticket)) = original.hold(cost(40), original.room(), std::thread::current().id(), standing)
        else {
            panic!("the hold fits");
        };
        let saved = original.snapshot().unwrap();
        assert!(original.settle(ticket, cost(3)).is_ok());
        original.restore(&saved);
        copy.restore(&saved);
        assert_eq!([original, copy].map(|budget| budget.last_totals().used), [cost(3), cost(40)]);
    }

    #[test]
    fn a_ceiling_keeps_its_dearest_step() {
        let [original, copy, late] = [(); 3].map(|()| Budget::in_memory(settings(Kind::Ceiling)));
        copy.restore(&charged(&original, cost(60)));
        assert!(copy.is_notable() && matches!(copy.stop(), Ok(Some(_))));
        late.restore(&SavedBudget::spent(cost(60)));
        assert!(late.last_totals().used == cost(60) && matches!(late.stop(), Ok(None)));
    }

    #[test]
    fn a_warning_is_given_once() {
        let [original, before, after] = [(); 3].map(|()| Budget::in_memory(settings(Kind::Budget)));
        before.restore(&charged(&original, cost(60)));
        assert!(original.warning().is_some());
        after.restore(&original.snapshot().unwrap());
        assert!(before.warning().is_some() && after.warning().is_none());
    }

    #[test]
    fn totals_end_with_their_period() {
        let clock = Clock::Manual(Default::default());
        let hourly = || Schedule::new(Period::Hour, SECOND_NS, clock.clone());
        let [original, early, late] = [(); 3].map(|()| Budget::periodic(settings(Kind::Budget), hourly()));
        clock.skip(7199 * SECOND_NS);
        let saved = charged(&original, cost(60));
        early.restore(&saved);
        assert_eq!(early.last_totals().used, cost(60));
        clock.skip(SECOND_NS);
        late.restore(&saved);
        assert_eq!([early, late].map(|budget| budget.last_totals().used), [Amount::ZERO; 2]);
    }
}
