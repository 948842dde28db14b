//! How much a run did, and how much of that its recording tells.

use crate::base::money::Money;
use crate::recordings::RecordedEvent;

/// A stretch of a run. The estimates are for the model calls whose usage was not recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub steps: u64,
    pub calls: u64,
    pub tokens: u64,
    pub cost: Money,
    pub estimated_tokens: u64,
    pub estimated_cost: Money,
}

impl Work {
    pub fn of(event: &RecordedEvent) -> Self {
        let (spent, estimated) = (event.spending.spent, event.spending.estimated);
        Self {
            steps: event.step.as_ref().is_some_and(|step| !step.refused).into(),
            calls: spent.calls,
            tokens: spent.tokens,
            cost: spent.cost,
            estimated_tokens: estimated.tokens,
            estimated_cost: estimated.cost,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.steps += other.steps;
        self.calls += other.calls;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.cost = self.cost.plus(other.cost);
        self.estimated_tokens = self.estimated_tokens.saturating_add(other.estimated_tokens);
        self.estimated_cost = self.estimated_cost.plus(other.estimated_cost);
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A whole run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunTotals {
    pub work: Work,
    pub elapsed_ns: u64,
    events: u64,
    is_dated: bool,
    calls_without_tokens: u64,
    calls_without_cost: u64,
}

impl RunTotals {
    pub fn add(&mut self, event: &RecordedEvent) {
        self.work.add(Work::of(event));
        (self.elapsed_ns, self.events) = (event.elapsed_ns, self.events + 1);
        self.is_dated |= event.ts.is_some();
        self.calls_without_tokens += event.spending.calls_without_tokens;
        self.calls_without_cost += event.spending.calls_without_cost;
    }

    /// Whether the recording has real times. An empty run counts as having them, and times that never advance
    /// are placeholders.
    pub fn has_times(&self) -> bool {
        self.elapsed_ns > 0 || self.events <= u64::from(self.is_dated)
    }

    pub fn has_tokens(&self) -> bool {
        self.is_mostly_known(self.work.tokens, self.calls_without_tokens)
    }

    pub fn has_cost(&self) -> bool {
        self.is_mostly_known(self.work.cost.0, self.calls_without_cost)
    }

    /// Recordings that have usage still lack it for a scripted greeting or a call that failed.
    fn is_mostly_known(&self, total: u64, calls_without: u64) -> bool {
        let has_any = total > 0 || self.work.calls > calls_without;
        self.events == 0 || (has_any && calls_without * 2 <= self.work.calls)
    }
}
