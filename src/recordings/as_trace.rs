//! Turns the runs of other formats into records of our own, which is what reports read and `export` writes.
//!
//! Secrets are redacted, as in any trace. Long values are not cut, so that the records replay as their source does.

use std::collections::HashMap;
use std::fmt::{Display, Write};

use serde_json::json;

use super::entries::{Entry, ModelReply, RunHead, Sink, ToolStep};
use super::time::EARLIEST_DATE;
use super::{Content, Damages, Label, Outcomes, Place, ReadError, Record, record};
use crate::base::hash;
use crate::base::money::Money;
use crate::base::value::Json;
use crate::digest::fingerprint;
use crate::trace::record::Phase;
use crate::trace::{self, encode};

const RUN: &str = "agent.run";
/// How much of a failed step's result is repeated as its error's message.
const MESSAGE_BYTES: usize = 300;
const WHOLE: usize = usize::MAX / 2;

/// Takes each record. It is `dyn`, so that the readers and their threads are compiled once for all commands.
pub type RecordVisitor<'v> = &'v mut (dyn FnMut(&Record<'_>, Place<'_>) -> Result<(), ReadError> + Send);

pub struct AsTrace<'v> {
    pub visit: RecordVisitor<'v>,
    pub outcomes: Outcomes,
    open: HashMap<u64, OpenRun>,
    /// For each file, the hash of its full path and the number of runs that have begun in it.
    files: HashMap<String, (u64, u64)>,
}

#[derive(Default)]
struct OpenRun {
    id: u64,
    began: Option<f64>,
    latest: Option<f64>,
    steps: u64,
    calls: u64,
    tokens: Option<u64>,
    cost: Option<Money>,
}

/// A record without the fields that all of its run's share.
struct Draft<'a> {
    phase: Phase,
    name: &'a str,
    /// Which of the run's spans it belongs to. The run's own is zero.
    span: u64,
    time: Option<f64>,
    duration_ms: Option<f64>,
    fields: Fields,
}

/// Members of a JSON object, each after a comma.
#[derive(Default)]
struct Fields(String);

impl Fields {
    /// With the fields that every record has. Each is JSON.
    fn new(data: impl Display, error: impl Display, cost: Option<Money>) -> Self {
        Self::default().with("data", data).with("error", error).with("cost_usd", json!(cost.map(Money::usd)))
    }

    fn plain() -> Self {
        Self::new("{}", "null", None)
    }

    fn with(mut self, key: &str, json: impl Display) -> Self {
        let _ = write!(self.0, ",\"{key}\":{json}");
        self
    }

    fn with_hash(self, key: &str, hash: u64) -> Self {
        self.with(key, format_args!("\"{hash:016x}\""))
    }
}

impl<'v> AsTrace<'v> {
    pub fn new(visit: RecordVisitor<'v>) -> Self {
        Self { visit, outcomes: Outcomes::default(), open: HashMap::new(), files: HashMap::new() }
    }

    /// Takes the run from among the open ones, or else writes its start.
    fn take(&mut self, head: &RunHead<'_>, first: Option<&Entry>) -> Result<OpenRun, ReadError> {
        if let Some(run) = self.open.remove(&head.serial) {
            return Ok(run);
        }
        let run = OpenRun { id: self.new_id(head, first), began: head.began, ..OpenRun::default() };
        let fields = Fields::plain().with("origin", origin(head.label));
        let start =
            Draft { phase: Phase::Start, name: RUN, span: 0, time: run.began, duration_ms: None, fields };
        self.write(&run, head.label, start).map(|()| run)
    }

    /// The same in each read, whatever else is read. The run's start is in it too, since standard input and a
    /// file that is written anew have one name for many runs, whose exports may later be read together.
    fn new_id(&mut self, RunHead { label, began, .. }: &RunHead<'_>, first: Option<&Entry>) -> u64 {
        let (path, runs) = self.files.entry(label.file.clone()).or_insert_with(|| {
            let path = std::path::absolute(&label.file).unwrap_or_else(|_| label.file.as_str().into());
            (hash::bytes(path.as_os_str().as_encoded_bytes()), 0)
        });
        *runs += 1;
        let own = label.id.strip_prefix(&label.file).unwrap_or(&label.id);
        let first = match first {
            Some(Entry::Reply(reply)) => [reply.estimate.input, reply.estimate.output],
            _ => [0, 0],
        };
        let start = [hash::bytes(own.as_bytes()), hash::bytes(label.prompt.as_bytes())];
        start.into_iter().chain(first).chain([began.map_or(0, f64::to_bits), *runs]).fold(*path, hash::pair)
    }

    /// Writes a call as a span if it is known how long it took, and else as an event.
    fn call(
        &mut self,
        run: &mut OpenRun,
        label: &Label,
        [span_name, event_name]: [&str; 2],
        (started, time): (Option<f64>, Option<f64>),
        fields: Fields,
    ) -> Result<(), ReadError> {
        run.began = run.began.or(time);
        run.latest = run.latest.into_iter().chain(time).reduce(f64::max);
        let duration_ms = lasted_ms(started, time);
        if duration_ms.is_none() {
            let event = Draft { phase: Phase::Event, name: event_name, span: 0, time, duration_ms, fields };
            return self.write(run, label, event);
        }
        let end = Draft {
            phase: Phase::End,
            name: span_name,
            span: run.steps + run.calls,
            time,
            duration_ms,
            fields,
        };
        let start =
            Draft { phase: Phase::Start, time: started, duration_ms: None, fields: Fields::plain(), ..end };
        self.write(run, label, start)?;
        self.write(run, label, end)
    }

    fn write(&mut self, run: &OpenRun, label: &Label, draft: Draft<'_>) -> Result<(), ReadError> {
        let (kind, phase) = match draft.phase {
            Phase::Start => ("\"span\"", "\"start\""),
            Phase::End => ("\"span\"", "\"end\""),
            Phase::Event => ("\"event\"", "\"emit\""),
        };
        let ts = draft.time.filter(|time| *time >= EARLIEST_DATE);
        let line = Fields(format!("{{ \"v\":{}", record::TRACE_VERSION))
            .with("service", json!(label.source))
            .with("kind", kind)
            .with("phase", phase)
            .with("trace_id", format_args!("\"{:016x}{:016x}\"", run.id, hash::pair(run.id, 0)))
            .with_hash("run_id", run.id);
        let line = match draft.span {
            0 => line.with_hash("span_id", run.id).with("parent_id", "null"),
            span => line.with_hash("span_id", hash::pair(run.id, span)).with_hash("parent_id", run.id),
        };
        let mut line = line
            .with("name", json!(draft.name))
            .with("ts", json!(ts))
            .with("duration_ms", json!(draft.duration_ms));
        if draft.time.is_some() && ts.is_none() {
            line = line.with("elapsed_ms", json!(lasted_ms(run.began, draft.time).unwrap_or(0.0)));
        }
        line.0.extend([&draft.fields.0, "}"]);
        let place = Place { file: &label.file, line: label.line };
        record::read(&line.0, &line.0, place, &mut Damages::default())?
            .map_or(Ok(()), |record| (self.visit)(&Record { format: Some(label.format), ..record }, place))
    }
}

impl Sink for AsTrace<'_> {
    fn entry(&mut self, head: RunHead<'_>, entry: Entry) -> Result<(), ReadError> {
        let mut run = self.take(&head, Some(&entry))?;
        match entry {
            Entry::Reply(reply) => {
                let (tokens, cost) = (reply.usage.as_ref().map(|usage| usage.tokens()), reply.cost());
                run.calls += 1;
                run.tokens = run.tokens.into_iter().chain(tokens).reduce(u64::saturating_add);
                run.cost = run.cost.into_iter().chain(cost).reduce(Money::plus);
                let (times, fields) = ((reply.started, reply.ended), reply_fields(&reply, cost));
                self.call(&mut run, head.label, ["llm.call", "llm.usage"], times, fields)?;
            }
            Entry::Step(step) => {
                run.steps += 1;
                let (name, fields) = (format!("tool.{}", step.tool), step_fields(&step, run.steps));
                let times = (step.started, step.ended.or(step.started));
                self.call(&mut run, head.label, [&name, &name], times, fields)?;
            }
        }
        self.open.insert(head.serial, run);
        Ok(())
    }

    fn close(&mut self, head: RunHead<'_>) -> Result<(), ReadError> {
        let (run, label) = (self.take(&head, None)?, head.label);
        let (time, duration_ms) = (run.latest.or(run.began), lasted_ms(run.began, run.latest));
        let totals = json!({
            "steps": run.steps, "tokens": run.tokens, "calls": run.calls,
            "cost_usd": run.cost.map(Money::usd), "stopped_by": null,
        });
        let fields = Fields::plain().with("run", totals).with("origin", origin(label));
        self.write(&run, label, Draft { phase: Phase::End, name: RUN, span: 0, time, duration_ms, fields })?;
        let Some(outcome) = self.outcomes.of(label) else { return Ok(()) };
        let fields = Fields::new(json!({"outcome": outcome}), "null", None);
        let event =
            Draft { phase: Phase::Event, name: "run.outcome", span: 0, time, duration_ms: None, fields };
        self.write(&run, label, event)
    }

    fn record(&mut self, record: &Record<'_>, place: Place<'_>) -> Result<(), ReadError> {
        (self.visit)(record, place)
    }
}

/// To the microsecond. Where no time passed, the recording has given one time for both.
fn lasted_ms(from: Option<f64>, to: Option<f64>) -> Option<f64> {
    Some(((to? - from?) * 1e6).round() / 1e3).filter(|ms| *ms > 0.0 && ms.is_finite())
}

fn origin(label: &Label) -> serde_json::Value {
    json!({
        "format": label.format, "id": label.id, "task": label.task_name, "prompt": label.prompt,
        "task_hash": format!("{:016x}", label.task),
    })
}

fn reply_fields(reply: &ModelReply, cost: Option<Money>) -> Fields {
    let model = if reply.model.is_empty() { "unknown" } else { &reply.model };
    let fields = Fields::new("{}", "null", cost).with("model", json!(model)).with("turn", reply.turn);
    if let Some(usage) = &reply.usage {
        return fields.with("usage", String::from_utf8_lossy(&trace::record::usage(usage)));
    }
    let tokens = reply.estimate.input.saturating_add(reply.estimate.output);
    let cost = cost.is_none().then(|| reply.estimated_cost()).flatten().map(Money::usd);
    fields.with("estimated", true).with("estimate", json!({"total_tokens": tokens, "cost_usd": cost}))
}

fn step_fields(step: &ToolStep, number: u64) -> Fields {
    let (args, args_hash) = written(&step.args, |out, value| encode::object(out, value, WHOLE));
    let error = step.error.then(|| {
        let said = step.result.as_ref().map_or("", Content::as_str);
        let message = encoded(|out| encode::text(out, said.as_bytes(), MESSAGE_BYTES));
        format!(r#"{{"type":"ToolError","message":{message}}}"#)
    });
    let mut fields = Fields::new(args, error.as_deref().unwrap_or("null"), None).with("step", number);
    if let Some(turn) = step.turn {
        fields = fields.with("turn", turn);
    }
    fields = fields.with_hash("args_hash", args_hash);
    match step.result.as_ref().map(|result| written(result, |out, value| encode::value(out, value, WHOLE))) {
        Some((result, hash)) => fields.with("result", result).with_hash("result_hash", hash),
        None => fields,
    }
}

/// Content as `encode` writes it, and its fingerprint.
fn written(content: &Content, encode: impl Fn(&mut Vec<u8>, &Json<'_>)) -> (String, u64) {
    let tree = content.tree();
    (encoded(|out| encode(out, &Json::Value(&tree))), fingerprint(&Json::Value(&tree)))
}

fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap_or_else(|_| "null".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recordings::Kind;

    #[test]
    fn a_call_is_a_span_only_if_it_is_known_how_long_it_took() {
        const NOON: f64 = 1_790_000_000.0;
        let mut seen = Vec::new();
        let mut visit = |record: &Record<'_>, _: Place<'_>| {
            seen.push((
                record.kind,
                record.name.to_string(),
                record.ts.map(|ts| ts - NOON),
                record.duration_ms,
            ));
            Ok(())
        };
        let mut sink = AsTrace::new(&mut visit);
        let label = Label::default();
        let head = || RunHead { serial: 1, label: &label, began: Some(NOON) };
        let at = |seconds: f64| Some(NOON + seconds);
        let step = |started, ended| {
            let (tool, args) = ("a".into(), Content::text(""));
            Entry::Step(ToolStep { tool, args, result: None, error: false, turn: None, started, ended })
        };
        let reply =
            Entry::Reply(Box::new(ModelReply { started: at(0.0), ended: at(2.0), ..Default::default() }));
        for entry in [reply, step(at(2.0), at(9.5)), step(at(2.0), at(2.0)), step(None, None)] {
            sink.entry(head(), entry).unwrap();
        }
        sink.close(head()).unwrap();
        let expected = [
            (Kind::Start, RUN, Some(0.0), None),
            (Kind::Start, "llm.call", Some(0.0), None),
            (Kind::End, "llm.call", Some(2.0), Some(2000.0)),
            (Kind::Start, "tool.a", Some(2.0), None),
            (Kind::End, "tool.a", Some(9.5), Some(7500.0)),
            (Kind::Event, "tool.a", Some(2.0), None),
            (Kind::Event, "tool.a", None, None),
            (Kind::End, RUN, Some(9.5), Some(9500.0)),
        ];
        assert_eq!(seen, expected.map(|(kind, name, ts, ms)| (kind, name.to_owned(), ts, ms)));
    }
}
