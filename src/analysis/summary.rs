//! Everything that reports and gates know of recordings, from one pass over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::by_hash::ByHash;
use super::latency::Latency;
use super::marks::{self, Mark};
use super::occurrences::{GateCounts, Subject, is_unpriced};
use super::replayed::{ReplayedStop, read_with_stops};
use super::run_summary::{RunSummary, Status};
use super::runs::{Formats, Runs};
use super::select::{Listing, RunFilter, Scope, Selection};
use super::series::{OverTime, Series};
use super::table::{Calls, Count, Stops, Table};
use super::{LONGEST_NAME, as_usd};
use crate::base::hash;
use crate::base::money::Money;
use crate::recordings::{Damages, Input, Kind, Place, ProgressListener, Raw, ReadError, Record};

/// Past this many, open spans are forgotten. What is spent inside one still counts, but is attributed to no
/// tool.
const MOST_OPEN_SPANS: usize = 50_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    scope: Scope,
    listings: Vec<RunFilter>,
    watch: Vec<(Subject, String)>,
    replayed: Vec<ReplayedStop>,
}

#[derive(Default, Serialize)]
struct Statuses {
    ok: u64,
    stopped: u64,
    would_stop: u64,
    error: u64,
    unfinished: u64,
}

#[derive(Default, Serialize)]
struct Tokens {
    total: u64,
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    reasoning: u64,
}

impl Tokens {
    #[inline]
    fn add(&mut self, total: u64, usage: Raw<'_>) {
        self.total = self.total.saturating_add(total);
        let (mut input, mut output) = (0, 0);
        usage.for_each(|key, count| {
            let count = count.as_u64().unwrap_or(0);
            let add = |sum: &mut u64| *sum = sum.saturating_add(count);
            match key {
                // agentguard47 writes these under both names at once.
                "input_tokens" | "prompt_tokens" => input = count.max(input),
                "output_tokens" | "completion_tokens" => output = count.max(output),
                "cache_read_tokens" | "cached_input_tokens" => add(&mut self.cache_read),
                "cache_write_tokens" | "cache_write_1h_tokens" | "cache_write_input_tokens" => {
                    add(&mut self.cache_write)
                }
                "reasoning_tokens" => add(&mut self.reasoning),
                _ => {}
            }
        });
        (self.input, self.output) = (self.input.saturating_add(input), self.output.saturating_add(output));
    }
}

#[derive(Default, Serialize)]
struct Latencies {
    runs: Latency,
    llm_calls: Latency,
    tool_calls: Latency,
}

#[derive(Default, Serialize)]
pub struct Summary {
    formats: Formats,
    total_events: u64,
    spans: u64,
    events: u64,
    started: Option<f64>,
    ended: Option<f64>,
    runs: u64,
    statuses: Statuses,
    /// Whatever their status.
    runs_without_end: u64,
    runs_without_time: u64,
    tool_calls: u64,
    failed_tool_calls: u64,
    llm_calls: u64,
    unpriced_calls: u64,
    estimated_calls: u64,
    calls_without_usage: u64,
    errors: u64,
    loop_detections: u64,
    nudges: u64,
    #[serde(serialize_with = "as_usd")]
    cost_usd: Money,
    #[serde(serialize_with = "as_usd")]
    stopped_cost_usd: Money,
    tokens: Tokens,
    latency_ms: Latencies,
    stops: Table<Stops>,
    models: Table<Calls>,
    tools: Table<Calls>,
    names: Table<Count>,
    error_types: Table<Count>,
    /// The tables that had more names than rows.
    folded: Vec<&'static str>,
    cost_over_time: OverTime,
    damaged: Damages,
    empty_files: Vec<String>,
    listings: Vec<Listing>,
    sightings: GateCounts,
}

#[derive(Default)]
struct Summarizer {
    summary: Summary,
    runs: Runs,
    series: Series,
    period: Option<(f64, f64)>,
    /// The tool that each open span is, or is inside of.
    inside: ByHash<Arc<str>>,
    /// agentguard47 names a call's model in an event, and times the call by the span around that event.
    awaiting_time: ByHash<u64>,
    /// The steps that count as failed because they were retried, until their outcome is told.
    retried: ByHash<()>,
}

pub fn summarize(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    query: &Query,
) -> Result<Summary, ReadError> {
    let mut pass = Summarizer::default();
    pass.summary.sightings = GateCounts::new(query.watch.len());
    let mut with_records = BTreeSet::new();
    let mut latest_file = String::new();
    let damaged = read_with_stops(inputs, listener, &query.replayed, |record, place| {
        if record.kind == Kind::Meta {
            return Ok(());
        }
        if latest_file != place.file {
            place.file.clone_into(&mut latest_file);
            with_records.insert(latest_file.clone());
        }
        if query.scope.holds(record) { pass.add(record, place, query) } else { Ok(()) }
    })?;
    let Summarizer { mut summary, runs, mut series, period, .. } = pass;
    let mut selections: Vec<_> = query.listings.iter().map(Selection::new).collect();
    runs.finish(listener, |run| {
        summary.add_run(&run);
        if run.status() == Status::Stopped && run.stop_ts > 0.0 {
            series.add(run.stop_ts, Money::ZERO, 1);
        }
        selections.iter_mut().for_each(|selection| selection.offer(&run));
    })?;
    let (models, tools) = (summary.models.total(), summary.tools.total());
    let folded = [
        ("stops", summary.stops.is_folded()),
        ("models", summary.models.is_folded()),
        ("tools", summary.tools.is_folded()),
        ("names", summary.names.is_folded()),
        ("error_types", summary.error_types.is_folded()),
    ];
    Ok(Summary {
        started: period.map(|(first, _)| first),
        ended: period.map(|(_, last)| last),
        tool_calls: tools.calls,
        failed_tool_calls: tools.errors,
        llm_calls: models.calls,
        unpriced_calls: models.unpriced_calls,
        calls_without_usage: models.calls_without_usage,
        latency_ms: Latencies {
            llm_calls: models.latency_ms,
            tool_calls: tools.latency_ms,
            ..summary.latency_ms
        },
        folded: folded.into_iter().filter_map(|(table, folded)| folded.then_some(table)).collect(),
        cost_over_time: series.finish(period),
        damaged,
        empty_files: inputs
            .iter()
            .filter(|input| !input.is_found())
            .map(Input::name)
            .filter(|name| !with_records.contains(name))
            .collect(),
        listings: selections.into_iter().map(Selection::finish).collect(),
        ..summary
    })
}

impl Summary {
    fn add_run(&mut self, run: &RunSummary) {
        let status = run.status();
        self.runs += 1;
        *match status {
            Status::Ok => &mut self.statuses.ok,
            Status::Stopped => &mut self.statuses.stopped,
            Status::WouldStop => &mut self.statuses.would_stop,
            Status::Error => &mut self.statuses.error,
            Status::Unfinished => &mut self.statuses.unfinished,
        } += 1;
        self.loop_detections += run.loop_detections();
        self.formats.add(run);
        let duration_ms = run.duration_ms();
        self.runs_without_time += u64::from(duration_ms.is_none());
        self.sightings.note_duration(duration_ms.unwrap_or(0.0), &run.name);
        if run.is_unfinished() {
            self.runs_without_end += 1;
        } else if let Some(ms) = duration_ms {
            self.latency_ms.runs.add(ms);
        }
        if run.is_halted() {
            let row = self.stops.row(&run.guard);
            row.cost = row.cost.plus(run.cost);
            row.unpriced_calls += run.unpriced_calls;
            if status == Status::Stopped {
                row.stopped += 1;
                self.stopped_cost_usd = self.stopped_cost_usd.plus(run.cost);
            } else {
                row.would_stop += 1;
            }
        }
    }
}

impl Summarizer {
    #[inline]
    fn add(&mut self, record: &Record<'_>, place: Place<'_>, query: &Query) -> Result<(), ReadError> {
        let (mark, error) = (Mark::of(record), marks::error_type(record));
        let (period, cost) = (marks::period(record), record.cost.unwrap_or_default());
        let summary = &mut self.summary;
        summary.total_events += 1;
        *if record.kind == Kind::Event { &mut summary.events } else { &mut summary.spans } += 1;
        summary.names.row(&record.name).records += 1;
        summary.nudges += u64::from(mark == Some(Mark::Nudge));
        summary.estimated_calls += u64::from(record.estimated && !record.lacks_usage());
        summary.cost_usd = summary.cost_usd.plus(cost);
        summary.tokens.add(record.tokens, record.usage);
        summary.sightings.add(record, place, mark, error.as_deref(), &query.watch);
        if let Some(class) = &error {
            summary.errors += 1;
            summary.error_types.row(class).records += 1;
        }
        self.period = marks::covering(self.period, period);
        if let Some((_, ts)) = period.filter(|_| cost.0 > 0) {
            self.series.add(ts, cost, 0);
        }
        let run = self.runs.of(record)?;
        run.add(record, mark, error.as_deref());
        if let Some(tool) = record.tool() {
            run.last_tool = hash::bytes(tool.as_bytes());
        }
        let (last_tool, span) = (run.last_tool, record.span_key());
        self.add_to_model(record, span);
        self.add_to_tool(record, span, last_tool);
        Ok(())
    }

    #[inline]
    fn add_to_model(&mut self, record: &Record<'_>, span: u64) {
        if let Some(model) = &record.model {
            count_call(self.summary.models.row(model), record);
            if record.version == 0 && record.kind == Kind::Event {
                remember(&mut self.awaiting_time, span, hash::bytes(model.as_bytes()));
            }
        } else if record.kind == Kind::End
            && !self.awaiting_time.is_empty()
            && let Some(model) = self.awaiting_time.remove(&span)
            && let Some(ms) = record.duration_ms.filter(|_| record.name.starts_with("llm."))
            && let Some(row) = self.summary.models.row_by_hash(model)
        {
            row.latency_ms.add(ms);
        }
    }

    /// A tool is charged for its own steps, and for what is spent inside its span.
    #[inline]
    fn add_to_tool(&mut self, record: &Record<'_>, span: u64, last_tool: u64) {
        if record.kind == Kind::Start {
            let own =
                record.name.strip_prefix("tool.").filter(|tool| tool.len() <= LONGEST_NAME).map(Arc::from);
            if let Some(tool) = own.or_else(|| self.inside.get(&record.parent_key()).cloned()) {
                remember(&mut self.inside, span, tool);
            }
            return;
        }
        let spends = record.tokens > 0 || record.cost.is_some() || record.model.is_some();
        if let Some(tool) = record.tool() {
            count_call(self.summary.tools.row(tool), record);
        } else if spends && let Some(row) = self.payer(record, span, last_tool) {
            row.spend(record.tokens, record.cost.unwrap_or_default());
            row.unpriced_calls += u64::from(is_unpriced(record));
            row.calls_without_usage += u64::from(record.lacks_usage());
        }
        if record.kind == Kind::End {
            self.inside.remove(&span);
        } else if record.of_step.is_some()
            // Inside a tool's span, the failure is counted at the span's end.
            || (record.version == 0 && record.name == "tool.error" && !self.inside.contains_key(&span))
        {
            self.add_outcome(record, last_tool);
        }
    }

    /// The tool that is charged for a record that is no step.
    fn payer(&mut self, record: &Record<'_>, span: u64, last_tool: u64) -> Option<&mut Calls> {
        match self.inside.get(&span) {
            Some(tool) => Some(self.summary.tools.row(tool)),
            None if record.name == "step.details" => self.summary.tools.row_by_hash(last_tool),
            None => None,
        }
    }

    /// Takes in an event that says how the latest step came out.
    fn add_outcome(&mut self, record: &Record<'_>, last_tool: u64) {
        let step = hash::pair(record.run_key(), record.of_step.unwrap_or(0));
        let was_retried = self.retried.remove(&step).is_some();
        if record.retries_step() {
            remember(&mut self.retried, step, ());
        }
        let failed = record.retries_step() || record.name == "tool.error";
        if last_tool != 0
            && let Some(row) = self.summary.tools.row_by_hash(last_tool)
        {
            row.errors = (row.errors + u64::from(failed)).saturating_sub(was_retried.into());
        }
    }
}

#[inline]
fn count_call(row: &mut Calls, record: &Record<'_>) {
    row.calls += 1;
    row.calls_without_usage += u64::from(record.lacks_usage());
    row.errors += u64::from(!record.error.is_null());
    row.unpriced_calls += u64::from(is_unpriced(record));
    row.spend(record.tokens, record.cost.unwrap_or_default());
    if let Some(ms) = record.duration_ms {
        row.latency_ms.add(ms);
    }
}

#[inline]
fn remember<T>(open: &mut ByHash<T>, span: u64, value: T) {
    if open.len() == MOST_OPEN_SPANS {
        open.clear();
    }
    open.insert(span, value);
}
