//! The exact counts that CI gates check, each with the file and line of its first occurrence.

use serde::{Deserialize, Serialize};

use super::label;
use super::marks::{self, Mark};
use crate::recordings::{Kind, Place, Record};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Occurrences {
    count: u64,
    /// As `file:line`.
    place: String,
    what: String,
}

impl Occurrences {
    fn note(&mut self, place: Place<'_>, what: impl FnOnce() -> String) {
        if self.count == 0 {
            (self.place, self.what) = (format!("{}:{}", place.file, place.line), label(&what()));
        }
        self.count += 1;
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Tool,
    Event,
    Span,
    Error,
}

/// A name that a gate asks about. It is counted here, since the tables may merge it into "(other)".
#[derive(Clone, Debug, Default, Serialize)]
struct Watched {
    /// Events and errors.
    single: Occurrences,
    /// A span that was killed has no end, and one from before the file began has no start.
    starts: Occurrences,
    ends: Occurrences,
}

#[derive(Default, Serialize)]
pub struct GateCounts {
    errors: Occurrences,
    loops: Occurrences,
    budget_warnings: Occurrences,
    budget_stops: Occurrences,
    unpriced: Occurrences,
    without_usage: Occurrences,
    /// Runs that another program recorded, and that no guard of ours has watched.
    unguarded: Occurrences,
    longest_ms: f64,
    longest: String,
    watched: Vec<Watched>,
}

impl GateCounts {
    pub fn new(watched: usize) -> Self {
        Self { watched: vec![Watched::default(); watched], ..Self::default() }
    }

    #[inline]
    pub fn add(
        &mut self,
        record: &Record<'_>,
        place: Place<'_>,
        mark: Option<Mark>,
        error: Option<&str>,
        watch: &[(Subject, String)],
    ) {
        let name = || record.name.to_string();
        if let Some(class) = error {
            self.errors.note(place, || {
                format!("{} in {}", if class.is_empty() { "an error" } else { class }, name())
            });
        }
        let is_verdict = matches!(mark, Some(Mark::Stop | Mark::WouldStop | Mark::Refusal));
        let verdict = is_verdict.then(|| marks::verdict_type(record)).flatten();
        // A stop is an error that was raised, even if the agent caught it and no span saw it.
        let raised = verdict.as_deref().filter(|_| mark != Some(Mark::WouldStop)).or(error);
        if let Some(class) = verdict.as_deref().or(error) {
            let message = || {
                let said = record.data.get("message").as_str().filter(|_| is_verdict);
                said.or_else(|| record.error.get("message").as_str()).unwrap_or(class.into()).into_owned()
            };
            if marks::is_loop(class) {
                self.loops.note(place, message);
            } else if class == "BudgetExceeded" {
                self.budget_stops.note(place, message);
            }
        }
        if mark == Some(Mark::Warning) {
            self.budget_warnings.note(place, || record.data.get("message").plain_text().into_owned());
        }
        if is_unpriced(record) {
            self.unpriced.note(place, || record.model.as_deref().unwrap_or_default().to_owned());
        }
        if record.lacks_usage() {
            self.without_usage.note(place, String::new);
        }
        if record.origin.is_object() && record.kind == Kind::Start {
            self.unguarded.note(place, String::new);
        }
        if let Some(ms) = record.duration_ms {
            self.note_duration(ms, &record.name);
        }
        for ((subject, wanted), watched) in watch.iter().zip(&mut self.watched) {
            let seen = match subject {
                Subject::Tool if record.kind == Kind::Start => record.name.strip_prefix("tool."),
                Subject::Tool => record.tool(),
                Subject::Event => Some(&*record.name),
                Subject::Span => (record.kind != Kind::Event).then_some(&*record.name),
                Subject::Error => raised,
            };
            let ends_unrecorded = record.kind == Kind::End && seen.is_none();
            if matches!(subject, Subject::Tool)
                && ends_unrecorded
                && record.name.strip_prefix("tool.") == Some(wanted)
            {
                // Another record is this call's step, so the span's start was no call of its own.
                watched.starts.count = watched.starts.count.saturating_sub(1);
            } else if seen == Some(wanted) {
                match (subject, record.kind) {
                    (Subject::Error, _) | (_, Kind::Event | Kind::Meta) => watched.single.note(place, name),
                    (_, Kind::Start) => watched.starts.note(place, name),
                    (_, Kind::End) => watched.ends.note(place, name),
                }
            }
        }
    }

    #[inline]
    pub fn note_duration(&mut self, ms: f64, name: &str) {
        if ms > self.longest_ms {
            (self.longest_ms, self.longest) = (ms, label(name));
        }
    }
}

/// A call that was refused used nothing, and agentguard47 may put a call's cost on another record.
#[inline]
pub fn is_unpriced(record: &Record<'_>) -> bool {
    record.version > 0
        && record.model.is_some()
        && record.cost.is_none()
        && (record.tokens > 0 || record.lacks_usage())
}
