//! The first few of any number of runs, by a filter and an order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::label;
use super::run_summary::{RunSummary, Status};
use crate::recordings::Record;

/// Which records count at all.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    service: Option<String>,
    since: Option<f64>,
    until: Option<f64>,
}

impl Scope {
    #[inline]
    pub fn holds(&self, record: &Record<'_>) -> bool {
        self.service.as_ref().is_none_or(|service| *service == record.service) && self.covers(record.ts)
    }

    #[inline]
    fn covers(&self, ts: Option<f64>) -> bool {
        self.since.is_none_or(|since| ts.is_some_and(|ts| ts >= since))
            && self.until.is_none_or(|until| ts.is_some_and(|ts| ts < until))
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Dearest,
    Newest,
    Longest,
    /// Runs that a guard stopped, then those that went wrong otherwise; the dearest first in each group.
    Troubled,
}

/// Higher comes first. It ends with the run's key, so no two are equal.
type Rank = (u64, u64, u64);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunFilter {
    limit: usize,
    order: Order,
    /// The `next` of an earlier listing. Unlike an offset, it takes no memory and survives appends.
    after: Option<Rank>,
    /// Any status, if there are none.
    statuses: Vec<Status>,
    /// The start of a run's id, of its trace's, or of the one that it was recorded under.
    id: Option<String>,
    /// The whole of the id that it was recorded under, or of its task.
    known_as: Option<String>,
    /// Any part of its name, its task or that id.
    name: Option<String>,
    guard: Option<String>,
    session_id: Option<String>,
    min_cost_usd: f64,
    /// Applies to the run's start, and so keeps runs whole.
    scope: Scope,
}

impl RunFilter {
    fn admits(&self, run: &RunSummary) -> bool {
        let (ids, names) =
            ([&run.id, run.trace_id(), &run.source_id], [&run.name, &run.task, &run.source_id]);
        let has_part =
            |part: &str| names.iter().any(|name| name.to_lowercase().contains(&part.to_lowercase()));
        (self.statuses.is_empty() || self.statuses.contains(&run.status()))
            && self.id.as_ref().is_none_or(|start| ids.iter().any(|id| id.starts_with(start)))
            && self
                .known_as
                .as_ref()
                .is_none_or(|name| !name.is_empty() && names[1..].contains(&&label(name)))
            && self.name.as_deref().is_none_or(has_part)
            && self.guard.as_ref().is_none_or(|guard| guard.eq_ignore_ascii_case(&run.guard))
            && self.session_id.as_ref().is_none_or(|id| *id == run.session_id)
            && run.cost.usd() >= self.min_cost_usd
            && self.scope.service.as_ref().is_none_or(|service| *service == run.service)
            && self.scope.covers(run.period.map(|(first, _)| first))
    }

    fn rank(&self, run: &RunSummary) -> Rank {
        // The bits of floats that are not negative sort as the floats do.
        let started = run.period.map_or(0, |(first, _)| first.to_bits());
        let (major, minor) = match self.order {
            Order::Dearest => (run.cost.0, run.tokens),
            Order::Newest => (started, 0),
            Order::Longest => (run.duration_ms().map_or(0, f64::to_bits), started),
            Order::Troubled => {
                (u64::from(run.is_halted()) + u64::from(run.status() != Status::Ok), run.cost.0)
            }
        };
        (major, minor, run.key)
    }
}

pub struct Selection<'q> {
    filter: &'q RunFilter,
    best: BTreeMap<Rank, RunSummary>,
    matching: u64,
    more: bool,
}

#[derive(Default, Serialize)]
pub struct Listing {
    matching: u64,
    runs: Vec<RunSummary>,
    /// The rank of each run, any of which will do as `after`.
    ranks: Vec<Rank>,
    more: bool,
}

impl<'q> Selection<'q> {
    pub fn new(filter: &'q RunFilter) -> Self {
        Self { filter, best: BTreeMap::new(), matching: 0, more: false }
    }

    #[inline]
    pub fn offer(&mut self, run: &RunSummary) {
        if !self.filter.admits(run) {
            return;
        }
        self.matching += 1;
        let rank = self.filter.rank(run);
        if self.filter.after.is_some_and(|after| rank >= after) {
            return;
        }
        if self.best.len() == self.filter.limit {
            self.more = true;
            if self.best.first_key_value().is_none_or(|(least, _)| rank < *least) {
                return;
            }
            self.best.pop_first();
        }
        self.best.insert(rank, run.clone());
    }

    pub fn finish(self) -> Listing {
        let (ranks, runs) = self.best.into_iter().rev().unzip();
        Listing { matching: self.matching, runs, ranks, more: self.more }
    }
}
