//! What a timeline is made of.

use std::collections::HashMap;

use serde::Serialize;

use super::marks::Mark;
use super::{as_usd, clipped, label};
use crate::base::hash;
use crate::base::money::Money;
use crate::recordings::Raw;

const LONGEST_MESSAGE: usize = 1000;
const MOST_EVIDENCE: usize = 64;

/// Why a run was stopped.
#[derive(Serialize)]
pub struct StopDetails {
    #[serde(rename = "type")]
    pub class: String,
    pub guard: String,
    pub code: String,
    pub limit: Option<f64>,
    pub observed: Option<f64>,
    pub message: String,
    pub evidence: Vec<(u64, f64)>,
    /// What the run spent afterwards: in observe mode, what a stop would have saved.
    #[serde(serialize_with = "as_usd")]
    pub cost_after_usd: Money,
    #[serde(skip)]
    pub enforced: bool,
}

impl StopDetails {
    pub fn new(said: Raw<'_>, class: &str, guard: &str, enforced: bool) -> Self {
        let [code, limit, limit_usd, observed, cost_used, message, error, evidence] = said.pick([
            "code",
            "limit",
            "limit_usd",
            "observed",
            "cost_used",
            "message",
            "error",
            "evidence",
        ]);
        let pair = |pair: Raw<'_>| {
            let mut parts = pair.items();
            Some((parts.next()?.as_u64()?, parts.next()?.as_f64()?))
        };
        let skipped = evidence.items().count().saturating_sub(MOST_EVIDENCE);
        Self {
            class: label(class),
            guard: label(guard),
            code: label(&code.plain_text()),
            limit: limit.or(limit_usd).as_f64(),
            observed: observed.or(cost_used).as_f64(),
            message: clipped(&message.or(error).plain_text(), LONGEST_MESSAGE),
            evidence: evidence.items().skip(skipped).filter_map(pair).collect(),
            cost_after_usd: Money::ZERO,
            enforced,
        }
    }
}

/// One row of a timeline. Its texts are indexes into a [`TextTable`].
#[derive(Clone, Copy, Default)]
pub struct Item {
    pub mark: Mark,
    /// For a gap, how many marks it stands for.
    pub step: u32,
    pub same_as: u32,
    pub at_ms: Option<f64>,
    pub duration_ms: Option<f32>,
    pub cost_usd: f64,
    pub tokens: u64,
    pub name: u32,
    pub input: u32,
    pub output: u32,
    pub error: u32,
    /// Equal for the same tool, arguments and result.
    pub identity: u64,
}

impl Item {
    pub fn new(mark: Mark, step: u64) -> Self {
        Self { mark, step: step.try_into().unwrap_or(u32::MAX), ..Self::default() }
    }
}

/// An array, in the order of `ITEM_FIELDS` in `stepguard.analysis._timelines`.
impl Serialize for Item {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Item { mark, step, same_as, at_ms, duration_ms, cost_usd, tokens, .. } = *self;
        let Item { name, input, output, error, .. } = *self;
        (mark, step, same_as, at_ms, duration_ms, cost_usd, tokens, name, input, output, error).serialize(out)
    }
}

/// Each text once, however often a loop repeats it. The first is empty.
pub struct TextTable {
    pub texts: Vec<String>,
    places: HashMap<u64, u32>,
    pub longest: usize,
}

impl TextTable {
    pub fn new(longest: usize) -> Self {
        Self { texts: vec![String::new()], places: HashMap::new(), longest }
    }

    pub fn place(&mut self, text: &str, longest: usize) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let text = clipped(text, longest);
        *self.places.entry(hash::bytes(text.as_bytes())).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() as u32 - 1
        })
    }

    pub fn value(&mut self, value: Raw<'_>) -> u32 {
        if value.text() == "{}" { 0 } else { self.place(&value.plain_text(), self.longest) }
    }

    pub fn error(&mut self, class: Raw<'_>, message: Raw<'_>) -> u32 {
        let text = format!("{}: {}", class.plain_text(), message.plain_text());
        let text = text.trim_matches([':', ' ']);
        self.place(if text.is_empty() { "failed" } else { text }, self.longest)
    }
}
