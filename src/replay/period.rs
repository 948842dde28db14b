//! Budgets that start afresh each hour, day or month of a recording's own time.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ledger::{Budget, Totals};

/// In UTC.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl Period {
    pub fn named(name: &str) -> Option<Self> {
        let all = [("hour", Period::Hour), ("day", Period::Day), ("month", Period::Month)];
        all.into_iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).map(|(_, period)| period)
    }

    /// A number for the period that holds `ts`.
    fn of(self, ts: f64) -> u64 {
        let hour = ts as u64 / 3600;
        match self {
            Period::Hour => hour,
            Period::Day => hour / 24,
            Period::Month => {
                // In years that begin on 1 March, leap days come last and months follow a pattern of five.
                let quarter_days = 4 * (hour / 24 + 719_468) + 3;
                let (century, day) = (quarter_days / 146_097, quarter_days % 146_097 / 4);
                let (year, day) = ((4 * day + 3) / 1461, (4 * day + 3) % 1461 / 4);
                (100 * century + year) * 12 + (5 * day + 2) / 153
            }
        }
    }
}

/// Keeps the totals of every period, since files may come in any order.
pub(super) struct Periodic {
    budget: Arc<Budget>,
    period: Period,
    current: u64,
    others: HashMap<u64, Totals>,
}

impl Periodic {
    pub fn new(budget: Arc<Budget>, period: Period) -> Self {
        Self { budget, period, current: 0, others: HashMap::new() }
    }

    pub fn turn_to(&mut self, ts: f64) {
        let wanted = self.period.of(ts);
        if wanted != self.current {
            self.others.insert(self.current, self.budget.last_totals());
            self.budget.saw(self.others.remove(&wanted).unwrap_or_default());
            self.current = wanted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_have_their_lengths() {
        let mut lengths = vec![0];
        for day in 0..365 * 4 + 1 {
            let month = |day: u64| Period::Month.of(day as f64 * 86_400.0);
            if day > 0 && month(day) != month(day - 1) {
                lengths.push(0);
            }
            *lengths.last_mut().unwrap() += 1;
        }
        assert_eq!(lengths[..12], [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
        assert_eq!((lengths.len(), lengths[25]), (48, 29));
    }
}
