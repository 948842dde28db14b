//! Budgets that start afresh each hour, day or month of a recording's own time.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ledger::{Budget, Period, Steering, Totals};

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

    pub fn switch_period(&mut self, ts: f64) {
        let wanted = self.period.start(ts as u64);
        if wanted != self.current {
            self.others.insert(self.current, self.budget.last_totals());
            self.budget.set_totals(self.others.remove(&wanted).unwrap_or_default(), Steering::default());
            self.current = wanted;
        }
    }
}
