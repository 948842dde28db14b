//! One run of OpenHands while its events are read, and what it spent.

use std::collections::HashMap;

use super::{actions, sdk};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::formats::coding;
use crate::recordings::time::timestamp;
use crate::recordings::{Output, Transcript};

/// Phrases of the errors that limits give.
const LIMITS: [&str; 6] = [
    "maximum iteration",
    "maximum budget",
    "MaxIterationsReached",
    "MaxBudgetReached",
    "ContextWindowExceed",
    "maximum number of iterations",
];

/// The spending that is recorded apart from the events.
#[derive(Default)]
pub struct Metrics<'a> {
    /// By the id of the model's response.
    usages: HashMap<&'a str, Node<'a>>,
    tokens: Totals,
    pub cost_usd: f64,
}

impl<'a> Metrics<'a> {
    /// From the metrics of each model that the run used.
    pub fn of(models: impl IntoIterator<Item = Node<'a>>) -> Self {
        let mut all = Self::default();
        for metrics in models {
            let [cost, total, usages] =
                metrics.pick(["accumulated_cost", "accumulated_token_usage", "token_usages"]);
            let (sum, more) = (&mut all.tokens, tokens(total));
            sum.input = sum.input.saturating_add(more.input);
            sum.cache_read = sum.cache_read.saturating_add(more.cache_read);
            sum.output = sum.output.saturating_add(more.output);
            all.cost_usd += cost.as_f64().unwrap_or(0.0);
            all.usages
                .extend(usages.items().filter_map(|usage| Some((usage.get("response_id").as_str()?, usage))));
        }
        all.usages.remove("");
        all
    }

    pub fn of_stats(stats: Node<'a>) -> Self {
        Self::of(stats.any(["usage_to_metrics", "service_to_metrics"]).members().map(|(_, metrics)| metrics))
    }
}

pub fn tokens(usage: Node<'_>) -> Totals {
    let keys = ["prompt_tokens", "cache_read_tokens", "cache_write_tokens", "completion_tokens"];
    let [input, cache_read, cache_write, output] = usage.pick(keys);
    coding::tokens(input, cache_read, cache_write, output)
}

pub struct Conversation {
    pub run: Transcript,
    /// The latest totals that an event gave.
    pub tokens: Totals,
    pub cost_usd: f64,
    /// The latest action has no observation yet.
    pub is_waiting: bool,
}

impl Conversation {
    pub fn new(run: Transcript) -> Self {
        Self { run, tokens: Totals::default(), cost_usd: 0.0, is_waiting: false }
    }

    pub fn add(&mut self, event: Node<'_>, metrics: &Metrics<'_>, out: &mut Output<'_>) {
        let [kind, time] = event.pick(["kind", "timestamp"]);
        self.run.set_time(timestamp(time));
        if kind.is_null() {
            actions::add(event, self, metrics);
        } else if let Err(reason) = sdk::add(event, self, metrics) {
            self.run.reject();
            out.damage(event, reason);
        }
    }

    /// Begins or continues the reply that the model's response with this id was.
    pub fn reply(&mut self, id: &str, metrics: &Metrics<'_>) {
        self.run.continue_reply_with_id(id);
        if let Some(usage) = metrics.usages.get(id) {
            self.run.set_model(usage.get("model").as_str().filter(|model| *model != "default").unwrap_or(""));
            self.run.set_tokens(tokens(*usage));
        }
    }

    pub fn note_error(&mut self, error: &str) {
        self.run.label.reached_limit |= LIMITS.iter().any(|limit| error.contains(limit));
    }

    pub fn note_totals(&mut self, metrics: &Metrics<'_>) {
        (self.tokens, self.cost_usd) = (metrics.tokens, metrics.cost_usd);
    }

    pub fn finish(mut self, metrics: &Metrics<'_>, out: &mut Output<'_>) {
        self.run.share_totals(if metrics.tokens.input > 0 { metrics.tokens } else { self.tokens });
        self.run.share_cost(Some(metrics.cost_usd.max(self.cost_usd)));
        out.finish(self.run);
    }
}
