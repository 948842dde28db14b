//! Totals by name, for any number of names.

use std::cmp::Reverse;

use serde::Serialize;

use super::by_hash::ByHash;
use super::latency::Latency;
use super::{as_usd, label};
use crate::base::hash;
use crate::base::money::Money;
use crate::collections::sort;

/// When a table is full, its cheaper and rarer half is folded into one row. Totals stay exact; the row of
/// a name that comes back afterwards is a lower bound.
const MOST_ROWS: usize = 1000;
const OTHER: &str = "(other)";

pub trait Row: Default {
    fn absorb(&mut self, other: &Self);

    /// Heavier rows come first, and are the last to be folded away.
    fn weight(&self) -> (u64, u64);
}

#[derive(Serialize)]
struct Named<R> {
    name: String,
    #[serde(flatten)]
    row: R,
}

#[derive(Default)]
pub struct Table<R> {
    rows: ByHash<Box<Named<R>>>,
    other: Option<Named<R>>,
}

impl<R: Row> Table<R> {
    #[inline]
    pub fn row(&mut self, name: &str) -> &mut R {
        let key = hash::bytes(name.as_bytes());
        if self.rows.len() == MOST_ROWS && !self.rows.contains_key(&key) {
            self.fold();
        }
        &mut self
            .rows
            .entry(key)
            .or_insert_with(|| Box::new(Named { name: label(name), row: R::default() }))
            .row
    }

    /// The row that has, or had, the name with this hash.
    pub fn row_by_hash(&mut self, key: u64) -> Option<&mut R> {
        self.rows.get_mut(&key).map(Box::as_mut).or(self.other.as_mut()).map(|named| &mut named.row)
    }

    pub fn is_folded(&self) -> bool {
        self.other.is_some()
    }

    pub fn total(&self) -> R {
        let mut total = R::default();
        self.rows.values().map(Box::as_ref).chain(&self.other).for_each(|named| total.absorb(&named.row));
        total
    }

    #[cold]
    fn fold(&mut self) {
        let mut order: Vec<_> = self.rows.iter().map(|(key, named)| (named.row.weight(), *key)).collect();
        let middle = *order.select_nth_unstable(MOST_ROWS / 2).1;
        let other = self.other.get_or_insert_with(|| Named { name: OTHER.to_owned(), row: R::default() });
        self.rows.retain(|key, named| {
            let kept = (named.row.weight(), *key) >= middle;
            if !kept {
                other.row.absorb(&named.row);
            }
            kept
        });
    }
}

impl<R: Row + Serialize> Serialize for Table<R> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut rows: Vec<_> = self.rows.values().map(Box::as_ref).collect();
        sort::by_key(&mut rows, |&named| (Reverse(named.row.weight()), &named.name));
        out.collect_seq(rows.into_iter().chain(&self.other))
    }
}

#[derive(Default, Serialize)]
pub struct Count {
    pub records: u64,
}

impl Row for Count {
    fn absorb(&mut self, other: &Self) {
        self.records += other.records;
    }

    fn weight(&self) -> (u64, u64) {
        (self.records, 0)
    }
}

/// The calls of a model or a tool.
#[derive(Default, Serialize)]
pub struct Calls {
    pub calls: u64,
    pub errors: u64,
    pub tokens: u64,
    #[serde(rename = "cost_usd", serialize_with = "as_usd")]
    pub cost: Money,
    pub unpriced_calls: u64,
    pub calls_without_usage: u64,
    pub latency_ms: Latency,
}

impl Calls {
    #[inline]
    pub fn spend(&mut self, tokens: u64, cost: Money) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.cost = self.cost.plus(cost);
    }
}

impl Row for Calls {
    fn absorb(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.unpriced_calls += other.unpriced_calls;
        self.calls_without_usage += other.calls_without_usage;
        self.spend(other.tokens, other.cost);
        self.latency_ms.merge(&other.latency_ms);
    }

    fn weight(&self) -> (u64, u64) {
        (self.cost.0, self.calls)
    }
}

/// The runs that one guard stopped, or would have.
#[derive(Default, Serialize)]
pub struct Stops {
    pub stopped: u64,
    pub would_stop: u64,
    #[serde(rename = "cost_usd", serialize_with = "as_usd")]
    pub cost: Money,
    pub unpriced_calls: u64,
}

impl Row for Stops {
    fn absorb(&mut self, other: &Self) {
        self.unpriced_calls += other.unpriced_calls;
        self.stopped += other.stopped;
        self.would_stop += other.would_stop;
        self.cost = self.cost.plus(other.cost);
    }

    fn weight(&self) -> (u64, u64) {
        (self.stopped, self.would_stop)
    }
}
