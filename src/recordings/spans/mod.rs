//! What the formats of tracing tools share. A format's reader makes a [`Span`] of each record, and the
//! [`Table`] groups the spans by trace and makes a run of each trace.

mod attributes;
pub mod conventions;
mod duplicates;
mod flattened;
mod genai;
pub mod messages;
mod span;
mod table;
mod turns;

pub use attributes::{Attributes, with_decoded};
pub use span::{Span, SpanKind, recorded};
pub use table::Table;

use super::Outcome;

/// The outcome that a trace's scores agree on. Each has a name, a value, and whether it is declared boolean.
/// A score of 1 may be the worst of five, or mean that something is toxic, so few names count.
pub fn outcome<'a>(scores: impl Iterator<Item = (&'a str, Option<f64>, bool)>) -> Option<Outcome> {
    let mut verdicts = scores.filter_map(|(name, value, is_boolean)| {
        let counts = match &*name.to_ascii_lowercase().replace(['-', ' '], "_") {
            "success" | "task_success" | "solved" | "resolved" | "passed" | "correct" => true,
            "correctness" => is_boolean,
            _ => false,
        };
        value.filter(|_| counts)
    });
    let first = verdicts.next().filter(|value| [0.0, 1.0].contains(value))?;
    verdicts.all(|value| value == first).then(|| Outcome::of(first == 1.0, false))
}
