//! Classifies trace records, ours or agentguard47's, as the items of a run's timeline.

use std::borrow::Cow;

use serde::Serialize;

use crate::recordings::{Kind, Record};

/// A record that a timeline shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    #[default]
    Step,
    /// A model call, or other spending that is no step.
    Model,
    Blocked,
    Stop,
    WouldStop,
    Refusal,
    Nudge,
    Warning,
    /// Stands for marks that were left out.
    Gap,
}

impl Mark {
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<Mark> {
        if record.kind == Kind::Event && record.name.starts_with("guard.") {
            match &*record.name {
                "guard.blocked" => return Some(Mark::Blocked),
                "guard.would_stop" => return Some(Mark::WouldStop),
                "guard.refusal" => return Some(Mark::Refusal),
                "guard.nudge" => return Some(Mark::Nudge),
                "guard.budget_warning" => return Some(Mark::Warning),
                _ if record.stop_type().is_some() => return Some(Mark::Stop),
                _ => {}
            }
        }
        if record.tool().is_some() {
            return Some(Mark::Step);
        }
        (record.model.is_some() || record.cost.is_some_and(|cost| cost.0 > 0)).then_some(Mark::Model)
    }

    pub fn is_guard_event(self) -> bool {
        matches!(self, Mark::Stop | Mark::WouldStop | Mark::Refusal | Mark::Nudge | Mark::Warning)
    }
}

/// The class of the error that a guard's event tells of.
pub fn verdict_type<'a>(record: &Record<'a>) -> Option<Cow<'a, str>> {
    record.stop_type().or_else(|| record.data.get("type").as_str())
}

/// The class of the record's own error, which is empty if it has no name.
#[inline]
pub fn error_type<'a>(record: &Record<'a>) -> Option<Cow<'a, str>> {
    if !record.error.is_null() {
        return Some(record.error.get("type").as_str().unwrap_or_default());
    }
    (record.name == "tool.error").then(|| record.data.get("error_type").as_str().unwrap_or_default())
}

/// The guard behind an event.
pub fn guard<'a>(record: &Record<'a>) -> Cow<'a, str> {
    record.data.get("guard").as_str().unwrap_or_else(|| {
        let class = verdict_type(record).unwrap_or("a guard".into());
        usual_guard(&class).map_or(class, Cow::Borrowed)
    })
}

/// The guard that stopped the run, if a span's end says so. That may be all that is said: a sub-agent is
/// stopped by its parent's guard, and agentguard47 often records just the exception.
#[inline]
pub fn stopped_by<'a>(record: &Record<'a>) -> Option<Cow<'a, str>> {
    match record.version {
        0 => usual_guard(&record.error.get("type").as_str()?).map(Cow::Borrowed),
        _ => record.run.get("stopped_by").as_str(),
    }
}

/// agentguard47 names errors, and never guards.
fn usual_guard(class: &str) -> Option<&'static str> {
    match class {
        "LoopDetected" => Some("LoopGuard"),
        "BudgetExceeded" => Some("BudgetGuard"),
        "RetryLimitExceeded" => Some("RetryGuard"),
        "TimeoutExceeded" => Some("TimeoutGuard"),
        _ => None,
    }
}

pub fn is_loop(class: &str) -> bool {
    matches!(class, "LoopDetected" | "NoProgress")
}

/// When what the record tells of began and ended.
#[inline]
pub fn period(record: &Record<'_>) -> Option<(f64, f64)> {
    let ts = record.ts?;
    let duration_ms = if record.kind == Kind::End { record.duration_ms.unwrap_or(0.0) } else { 0.0 };
    Some(((ts - duration_ms / 1e3).max(0.0), ts))
}

#[inline]
pub fn covering(one: Option<(f64, f64)>, other: Option<(f64, f64)>) -> Option<(f64, f64)> {
    match (one, other) {
        (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
        _ => one.or(other),
    }
}
