//! Calendar periods, and the resets and expiring holds of a periodic budget in memory.

use std::collections::BTreeMap;

use super::{Amount, Totals};
use crate::base::clock::{Clock, SECOND_NS};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// In UTC. Times are Unix seconds.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl Period {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "hour" => Some(Period::Hour),
            "day" => Some(Period::Day),
            "month" => Some(Period::Month),
            _ => None,
        }
    }

    /// When the period that contains `time` began.
    pub fn start(self, time: u64) -> u64 {
        match self {
            Period::Hour => time - time % HOUR,
            Period::Day => time - time % DAY,
            Period::Month => {
                // In years that begin on 1 March, leap days come last and months follow a pattern of five.
                let day_of_century = (4 * (time / DAY + 719_468) + 3) % 146_097 / 4;
                let day_of_year = (4 * day_of_century + 3) % 1461 / 4;
                let day_of_month = (5 * day_of_year + 2) % 153 / 5;
                (time / DAY - day_of_month) * DAY
            }
        }
    }

    /// When the period that contains `time` ends.
    pub fn end(self, time: u64) -> u64 {
        let longest = match self {
            Period::Hour => HOUR,
            Period::Day => DAY,
            Period::Month => 31 * DAY,
        };
        self.start(self.start(time) + longest)
    }
}

/// Names a hold, and sorts holds by when they expire.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Expiry {
    pub due_ns: u64,
    pub number: u64,
}

/// Begins new periods and expires holds, by the same rules as a store.
pub struct Schedule {
    period: Period,
    hold_ns: u64,
    clock: Clock,
    /// When the totals last started from zero: the period's start, or a reset.
    pub(super) since_ns: u64,
    pub(super) holds: BTreeMap<Expiry, Amount>,
    pub(super) holds_made: u64,
}

impl Schedule {
    pub fn new(period: Period, hold_ns: u64, clock: Clock) -> Self {
        Self { period, hold_ns, clock, since_ns: 0, holds: BTreeMap::new(), holds_made: 0 }
    }

    /// A clock that steps back does not reopen what has ended.
    pub(super) fn now_ns(&self) -> u64 {
        self.clock.unix_ns().max(self.since_ns)
    }

    /// When the period of the totals ends, in Unix seconds.
    pub(super) fn period_end(&self) -> u64 {
        self.period.end(self.since_ns / SECOND_NS)
    }

    /// Brings `totals` up to the present, and says whether a new period began.
    pub(super) fn catch_up(&mut self, totals: &mut Totals) -> bool {
        let now_ns = self.now_ns();
        let start_ns = self.period.start(now_ns / SECOND_NS) * SECOND_NS;
        let is_new_period = start_ns > self.since_ns;
        if is_new_period {
            (self.since_ns, totals.used) = (start_ns, Amount::ZERO);
        }
        while let Some(hold) = self.holds.first_entry().filter(|hold| hold.key().due_ns <= now_ns) {
            let (expiry, amount) = hold.remove_entry();
            totals.held = totals.held.minus(amount);
            if expiry.due_ns > self.since_ns {
                totals.used = totals.used.plus(amount);
            }
        }
        is_new_period
    }

    pub(super) fn add_hold(&mut self, amount: Amount) -> Expiry {
        self.holds_made += 1;
        let expiry = Expiry { due_ns: self.now_ns().saturating_add(self.hold_ns), number: self.holds_made };
        self.holds.insert(expiry, amount);
        expiry
    }

    /// A hold that has expired was charged in full, which this corrects. A closed period gives no refund.
    pub(super) fn settle(&mut self, expiry: Expiry, held: Amount, actual: Amount, totals: &mut Totals) {
        if self.holds.remove(&expiry).is_some() {
            totals.settle(held, actual);
        } else if expiry.due_ns > self.since_ns {
            totals.used = totals.used.minus(held).plus(actual);
        } else {
            totals.used = totals.used.plus(actual.minus(held));
        }
    }

    pub(super) fn note_reset(&mut self) {
        self.since_ns = self.now_ns();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_have_their_lengths() {
        let mut start = 0;
        for year in 1970..2500 {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            for days in [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
                let end = start + days * DAY;
                for time in (start..end).step_by(DAY as usize).chain([end - 1]) {
                    assert_eq!((Period::Month.start(time), Period::Month.end(time)), (start, end));
                }
                start = end;
            }
        }
    }

    #[test]
    fn a_clock_that_steps_back_does_not_begin_a_period() {
        let time = std::sync::Arc::new(std::sync::atomic::AtomicU64::default());
        let mut schedule = Schedule::new(Period::Day, SECOND_NS, Clock::Manual(time.clone()));
        let began = [DAY, DAY - 10, DAY + 10, 2 * DAY].map(|seconds| {
            time.store(seconds * SECOND_NS, std::sync::atomic::Ordering::Relaxed);
            schedule.catch_up(&mut Totals::default())
        });
        assert_eq!(began, [true, false, false, true]);
    }
}
