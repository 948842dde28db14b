//! Sorts the interleaved records of a trace into runs, in bounded memory.

use std::collections::{BTreeMap, HashMap};

use super::{
    Digested, Kind, Label, Place, Record, RecordedEvent, RecordedObservation, RecordedStep, RunVisitor,
    Spending,
};
use crate::base::clock::to_ns;
use crate::base::hash;
use crate::base::money::Money;
use crate::collections::sort;
use crate::json::Raw;
use crate::ledger::Amount;

/// Past this many open runs, those that have been silent longest are taken to have ended, paused ones first.
const MAX_OPEN_RUNS: usize = 8192;
/// How many open spans, and how many events behind a step that awaits its result, a run remembers.
const MOST_WAITING: usize = 256;
/// agentguard47 cuts a tool's result to this many characters, and leaves no mark.
const UNMARKED_CUT: usize = 500;

/// What a `tool.result` or `tool.error` event says.
#[derive(Default)]
struct Reply {
    result: Option<Digested>,
    error: bool,
}

struct OpenRun<R> {
    run: R,
    label: Label,
    began: Option<f64>,
    elapsed_ns: u64,
    /// The number of its latest record among all.
    last_record: u64,
    /// Its open spans, each with the reply that was given inside it.
    spans: Vec<(u64, Reply)>,
    /// A step that was an event, whose result may yet follow, and then what came after it.
    waiting: Vec<RecordedEvent>,
    waiting_step: Option<u64>,
    /// In a run that another program recorded, what has been spent since the last step. It goes with the next,
    /// as it does when that recording is replayed.
    carried: Option<Spending>,
}

pub struct RunSplitter<A: RunVisitor> {
    pub visitor: A,
    /// Runs that were ended to keep memory bounded. What follows of one is taken for a new run.
    pub cut_short: u64,
    open: HashMap<u64, Box<OpenRun<A::Run>>>,
    /// The run of each open span.
    owners: HashMap<u64, u64>,
    /// The open runs whose latest record is an end that they may continue after, by that record's number.
    paused: BTreeMap<u64, u64>,
    last_record: u64,
}

impl<A: RunVisitor> RunSplitter<A> {
    pub fn new(visitor: A) -> Self {
        let (open, owners, paused) = Default::default();
        Self { visitor, cut_short: 0, open, owners, paused, last_record: 0 }
    }

    pub fn feed(&mut self, record: &Record<'_>, place: Place<'_>) {
        // An outcome may come after its run's end, and must not open it again.
        if record.kind == Kind::Meta || record.outcome().is_some() {
            return;
        }
        self.last_record += 1;
        let key = record.run_key();
        if !self.open.contains_key(&key) {
            self.begin(key, record, place);
        }
        let Some(open_run) = self.open.get_mut(&key) else { return };
        self.paused.remove(&std::mem::replace(&mut open_run.last_record, self.last_record));
        if record.origin.is_object() {
            open_run.take_origin(record);
        }
        let span = record.span_key();
        let mut reply = Reply::default();
        match record.kind {
            Kind::Start if open_run.spans.len() < MOST_WAITING => {
                if record.version > 0 {
                    self.owners.insert(span, key);
                }
                if record.version > 0 || record.name.starts_with("tool.") {
                    open_run.spans.push((span, Reply::default()));
                }
            }
            Kind::End => {
                if let Some(place) = open_run.spans.iter().rposition(|(open, _)| *open == span) {
                    reply = open_run.spans.swap_remove(place).1;
                    self.owners.remove(&span);
                }
            }
            _ if record.is_reply() || record.retries_step() => open_run.answer(record, span),
            _ => {}
        }
        let step = step(record, reply, &self.visitor, self.last_record);
        open_run.event(record, step, &mut self.visitor);
        if record.pauses_run() {
            open_run.flush(&mut self.visitor);
            self.paused.insert(self.last_record, key);
        } else if record.ends_run() {
            self.end(key);
        }
    }

    /// Ends the runs that are still open.
    pub fn finish(&mut self) {
        self.end_oldest(self.open.len());
    }

    fn begin(&mut self, key: u64, record: &Record<'_>, place: Place<'_>) {
        if self.open.len() == MAX_OPEN_RUNS {
            self.make_room();
        }
        // A run's own span has the run's id, and need never have started.
        let by_id = || (record.version > 0).then(|| hash::bytes(record.parent_id.as_bytes()));
        let parent = self.owners.get(&record.parent_key()).copied().or_else(by_id);
        let parent = parent.filter(|_| !record.parent_id.is_empty()).and_then(|key| self.open.get_mut(&key));
        let open_run = OpenRun {
            run: self.visitor.open(parent.map(|parent| &mut parent.run)),
            label: Label {
                id: record.run_id.to_string(),
                source: record.service.to_string(),
                file: place.file.to_owned(),
                line: place.line,
                task: hash::bytes(record.trace_id.as_bytes()),
                format: super::dispatch::TRACE,
                ..Label::default()
            },
            began: None,
            elapsed_ns: 0,
            last_record: self.last_record,
            spans: Vec::new(),
            waiting: Vec::new(),
            waiting_step: None,
            carried: None,
        };
        self.open.insert(key, Box::new(open_run));
    }

    fn make_room(&mut self) {
        if let Some((_, key)) = self.paused.pop_first() {
            return self.end(key);
        }
        self.cut_short += MAX_OPEN_RUNS as u64 / 8;
        self.end_oldest(MAX_OPEN_RUNS / 8);
    }

    fn end_oldest(&mut self, count: usize) {
        let mut ages: Vec<_> = self.open.iter().map(|(key, open_run)| (open_run.last_record, *key)).collect();
        sort::by(&mut ages, Ord::cmp);
        ages.into_iter().take(count).for_each(|(_, key)| self.end(key));
    }

    fn end(&mut self, key: u64) {
        let Some(mut open_run) = self.open.remove(&key) else { return };
        open_run.flush(&mut self.visitor);
        for (span, _) in &open_run.spans {
            self.owners.remove(span);
        }
        self.visitor.close(open_run.run, open_run.label);
    }
}

impl<R> OpenRun<R> {
    #[cold]
    fn take_origin(&mut self, record: &Record<'_>) {
        let [id, task, prompt, task_hash] = record
            .origin
            .pick(["id", "task", "prompt", "task_hash"])
            .map(|text| text.plain_text().into_owned());
        let label = &mut self.label;
        label.task = u64::from_str_radix(&task_hash, 16).unwrap_or(label.task);
        (label.task_name, label.prompt, label.source) = (task, prompt, record.service.to_string());
        if !id.is_empty() {
            (label.id, label.run_key) = (id, Some(record.run_key()));
        }
        self.carried.get_or_insert_default();
    }

    fn event(
        &mut self,
        record: &Record<'_>,
        step: Option<RecordedStep>,
        visitor: &mut impl RunVisitor<Run = R>,
    ) {
        if let Some(ts) = record.ts {
            self.began = record.elapsed_ms.map(|elapsed_ms| ts - elapsed_ms / 1e3).or(self.began);
            // The wall clock may be set back, and a guard's clock never is.
            self.elapsed_ns = self.elapsed_ns.max(to_ns(ts - *self.began.get_or_insert(ts)));
        } else if let Some(elapsed_ms) = record.elapsed_ms {
            self.elapsed_ns = self.elapsed_ns.max((elapsed_ms * 1e6).round() as u64);
        }
        let spent = Amount { tokens: record.tokens, calls: 0, cost: record.cost.unwrap_or_default() };
        let mut spending = match record.model {
            Some(_) => Spending::of_call(Some(record.tokens).filter(|tokens| *tokens > 0), record.cost),
            None => Spending { spent, ..Spending::default() },
        };
        if record.lacks_usage() {
            let [tokens, cost] = record.json.get("estimate").pick(["total_tokens", "cost_usd"]);
            spending.estimated.tokens = tokens.as_u64().unwrap_or(0);
            spending.estimated.cost = cost.as_f64().and_then(Money::from_usd).unwrap_or_default();
        }
        if let Some(carried) = &mut self.carried {
            *carried = carried.plus(spending);
            let is_due = step.is_some() || record.ends_run();
            spending = if is_due { std::mem::take(carried) } else { Spending::default() };
        }
        let observation = observation(record);
        if step.is_none() && observation.is_none() && spending.spent == Amount::ZERO {
            return;
        }
        if step.is_some() || self.waiting.len() == MOST_WAITING {
            self.flush(visitor);
        }
        let unanswered =
            |step: &RecordedStep| record.kind == Kind::Event && !step.refused && step.result.is_none();
        let awaits_result = step.as_ref().is_some_and(unanswered);
        if awaits_result {
            self.waiting_step = record.step;
        }
        let event = RecordedEvent { step, observation, spending, elapsed_ns: self.elapsed_ns, ts: record.ts };
        if awaits_result || !self.waiting.is_empty() {
            self.waiting.push(event);
        } else {
            visitor.event(&mut self.run, event);
        }
    }

    fn flush(&mut self, visitor: &mut impl RunVisitor<Run = R>) {
        self.waiting.drain(..).for_each(|event| visitor.event(&mut self.run, event));
    }

    /// Gives a `tool.result`, `tool.error` or `tool.retry` event to the step that it describes.
    fn answer(&mut self, record: &Record<'_>, span: u64) {
        let error = record.name != "tool.result" || !record.error.is_null();
        let result = if record.version > 0 { stored_result(record) } else { unhashed_result(record.data) };
        let inside = self.spans.iter_mut().rfind(|(open, _)| *open == span && record.version == 0);
        if let Some((_, reply)) = inside {
            *reply = Reply { result, error };
        } else if record.of_step == self.waiting_step
            && let Some(RecordedEvent { step: Some(step), .. }) = self.waiting.first_mut()
        {
            (step.result, step.error) = (result, error);
        }
    }
}

/// The call that a record tells of, if any. `serial` is the record's number among all.
fn step(record: &Record<'_>, reply: Reply, visitor: &impl RunVisitor, serial: u64) -> Option<RecordedStep> {
    let refused = record.name == "guard.blocked";
    let tool =
        if refused { record.json.get("tool").as_str()?.into_owned() } else { record.tool()?.to_owned() };
    let ignored = visitor.ignored(&tool);
    let args = match record.args_hash {
        Some(stored) => Digested::of_trace(record.data, stored, ignored),
        None if is_cut(record.data) => Digested::unknown(hash::pair(serial, serial)),
        None => Digested::of(record.data, ignored),
    };
    let result = if record.version > 0 { stored_result(record) } else { reply.result };
    let error = reply.error || !record.error.is_null();
    Some(RecordedStep {
        tool,
        args,
        result,
        error,
        progress: record.progress_score,
        refused,
        conversation: record.conversation,
        turn: record.turn,
    })
}

fn observation(record: &Record<'_>) -> Option<RecordedObservation> {
    if record.step.is_some() || record.version == 0 {
        return None;
    }
    if !matches!(&*record.name, "tool.result" | "tool.error" | "tool.retry") {
        return record.progress_score.map(RecordedObservation::Score);
    }
    let tool = record.json.get("tool").as_str()?.into_owned();
    Some(RecordedObservation::Attempt { tool, failed: record.name != "tool.result" })
}

fn stored_result(record: &Record<'_>) -> Option<Digested> {
    match record.result_hash {
        Some(stored) => Some(Digested::of_trace(record.result, stored, &[])),
        None => record.result.present().map(|result| Digested::of(result, &[])),
    }
}

/// The result in an event of agentguard47. One that may have been cut is unknown, for want of a hash.
fn unhashed_result(data: Raw<'_>) -> Option<Digested> {
    let [result, output, message] = data.pick(["result", "output", "message"]);
    let result = result.or(output).or(message).or(data);
    let unmarked_cut = result.as_str().is_some_and(|text| text.chars().count() == UNMARKED_CUT);
    let absent = result == data && !data.is_truthy();
    (!absent && !unmarked_cut && !is_cut(data)).then(|| Digested::of(result, &[]))
}

fn is_cut(data: Raw<'_>) -> bool {
    data.text().contains("\"_truncated\"") || data.text().contains("...[truncated]")
}
