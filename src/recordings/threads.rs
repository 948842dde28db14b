//! Sorts the interleaved records of a trace into runs, in bounded memory.

use std::collections::HashMap;

use super::json::Raw;
use super::{Act, Audience, Deed, Kind, Label, Piece, Place, Record};
use crate::clock::to_ns;
use crate::hash;
use crate::ledger::Amount;

/// Past this many open runs, those that have been silent longest are taken to have ended.
const MAX_OPEN_RUNS: usize = 8192;
/// How many open spans, and how many acts behind a step that awaits its result, a run remembers.
const MOST_WAITING: usize = 256;
/// agentguard47 cuts a tool's result to this many characters, and leaves no mark.
const UNMARKED_CUT: usize = 500;

/// What a `tool.result` or `tool.error` event says.
#[derive(Default)]
struct Reply {
    result: Option<Piece>,
    error: bool,
}

struct Thread<R> {
    run: R,
    label: Label,
    began: Option<f64>,
    elapsed_ns: u64,
    /// The number of its latest record among all.
    heard: u64,
    /// Its open spans, each with the reply that was given inside it.
    spans: Vec<(u64, Reply)>,
    /// A step that was an event, whose result may yet follow, and then what came after it.
    waiting: Vec<Act>,
    waiting_step: Option<u64>,
}

pub struct Threads<A: Audience> {
    pub audience: A,
    /// Runs that were ended to keep memory bounded. What follows of one is taken for a new run.
    pub cut_short: u64,
    open: HashMap<u64, Box<Thread<A::Run>>>,
    /// The run of each open span.
    owners: HashMap<u64, u64>,
    heard: u64,
}

impl<A: Audience> Threads<A> {
    pub fn new(audience: A) -> Self {
        Self { audience, cut_short: 0, open: HashMap::new(), owners: HashMap::new(), heard: 0 }
    }

    pub fn feed(&mut self, record: &Record<'_>, place: Place<'_>) {
        // An outcome may come after its run's end, and must not open it again.
        if record.kind == Kind::Meta || record.outcome().is_some() {
            return;
        }
        self.heard += 1;
        let key = record.run_key();
        if !self.open.contains_key(&key) {
            self.begin(key, record, place);
        }
        let Some(thread) = self.open.get_mut(&key) else { return };
        thread.heard = self.heard;
        let span = record.span_key();
        let mut reply = Reply::default();
        match record.kind {
            Kind::Start if thread.spans.len() < MOST_WAITING => {
                if record.version > 0 {
                    self.owners.insert(span, key);
                }
                if record.version > 0 || record.name.starts_with("tool.") {
                    thread.spans.push((span, Reply::default()));
                }
            }
            Kind::End => {
                if let Some(place) = thread.spans.iter().rposition(|(open, _)| *open == span) {
                    reply = thread.spans.swap_remove(place).1;
                    self.owners.remove(&span);
                }
            }
            _ if record.is_reply() => thread.answer(record, span),
            _ => {}
        }
        let deed = deed(record, reply, &self.audience, self.heard);
        thread.act(record, deed, &mut self.audience);
        if record.ends_run() {
            self.end(key);
        }
    }

    /// Ends the runs that are still open.
    pub fn finish(&mut self) {
        self.end_oldest(self.open.len());
    }

    fn begin(&mut self, key: u64, record: &Record<'_>, place: Place<'_>) {
        if self.open.len() == MAX_OPEN_RUNS {
            self.cut_short += MAX_OPEN_RUNS as u64 / 8;
            self.end_oldest(MAX_OPEN_RUNS / 8);
        }
        let parent = self.owners.get(&record.parent_key()).and_then(|parent| self.open.get_mut(parent));
        let thread = Thread {
            run: self.audience.open(parent.map(|parent| &mut parent.run)),
            label: Label {
                id: record.run_id.to_string(),
                source: record.service.to_string(),
                file: place.file.to_owned(),
                line: place.line,
                task: hash::bytes(record.trace_id.as_bytes()),
                outcome: None,
            },
            began: None,
            elapsed_ns: 0,
            heard: self.heard,
            spans: Vec::new(),
            waiting: Vec::new(),
            waiting_step: None,
        };
        self.open.insert(key, Box::new(thread));
    }

    fn end_oldest(&mut self, count: usize) {
        let mut ages: Vec<_> = self.open.iter().map(|(key, thread)| (thread.heard, *key)).collect();
        ages.sort_unstable();
        ages.into_iter().take(count).for_each(|(_, key)| self.end(key));
    }

    fn end(&mut self, key: u64) {
        let Some(mut thread) = self.open.remove(&key) else { return };
        thread.flush(&mut self.audience);
        for (span, _) in &thread.spans {
            self.owners.remove(span);
        }
        self.audience.close(thread.run, thread.label);
    }
}

impl<R> Thread<R> {
    fn act(&mut self, record: &Record<'_>, deed: Option<Deed>, audience: &mut impl Audience<Run = R>) {
        if let Some(ts) = record.ts {
            // The wall clock may be set back, and a guard's clock never is.
            self.elapsed_ns = self.elapsed_ns.max(to_ns(ts - *self.began.get_or_insert(ts)));
        }
        let calls = record.model.is_some().into();
        let spent = Amount { tokens: record.tokens, calls, cost: record.cost.unwrap_or_default() };
        if deed.is_none() && spent == Amount::ZERO {
            return;
        }
        if deed.is_some() || self.waiting.len() == MOST_WAITING {
            self.flush(audience);
        }
        let unanswered = |deed: &Deed| record.kind == Kind::Event && !deed.refused && deed.result.is_none();
        let awaits_result = deed.as_ref().is_some_and(unanswered);
        if awaits_result {
            self.waiting_step = record.step;
        }
        let act = Act { deed, spent, elapsed_ns: self.elapsed_ns, ts: record.ts };
        if awaits_result || !self.waiting.is_empty() {
            self.waiting.push(act);
        } else {
            audience.act(&mut self.run, act);
        }
    }

    fn flush(&mut self, audience: &mut impl Audience<Run = R>) {
        self.waiting.drain(..).for_each(|act| audience.act(&mut self.run, act));
    }

    /// Gives a `tool.result` or `tool.error` event to the step that it describes.
    fn answer(&mut self, record: &Record<'_>, span: u64) {
        let error = record.name == "tool.error" || !record.error.is_null();
        let result = if record.version > 0 { stored_result(record) } else { unhashed_result(record.data) };
        let inside = self.spans.iter_mut().rfind(|(open, _)| *open == span && record.version == 0);
        if let Some((_, reply)) = inside {
            *reply = Reply { result, error };
        } else if record.of_step == self.waiting_step
            && let Some(Act { deed: Some(deed), .. }) = self.waiting.first_mut()
        {
            (deed.result, deed.error) = (result, error);
        }
    }
}

/// The call that a record tells of, if any. `serial` is the record's number among all.
fn deed(record: &Record<'_>, reply: Reply, audience: &impl Audience, serial: u64) -> Option<Deed> {
    let refused = record.name == "guard.blocked";
    let tool =
        if refused { record.json.get("tool").as_str()?.into_owned() } else { record.tool()?.to_owned() };
    let ignored = audience.ignored(&tool);
    let args = match record.args_hash {
        Some(stored) => Piece::of_trace(record.data, stored, ignored),
        None if is_cut(record.data) => Piece::unknown(hash::pair(serial, serial)),
        None => Piece::of(record.data, ignored),
    };
    let result = if record.version > 0 { stored_result(record) } else { reply.result };
    let error = reply.error || !record.error.is_null();
    Some(Deed { tool, args, result, error, progress: record.progress_score, refused })
}

fn stored_result(record: &Record<'_>) -> Option<Piece> {
    match record.result_hash {
        Some(stored) => Some(Piece::of_trace(record.result, stored, &[])),
        None => record.result.present().map(|result| Piece::of(result, &[])),
    }
}

/// The result in an event of agentguard47. One that may have been cut is unknown, for want of a hash.
fn unhashed_result(data: Raw<'_>) -> Option<Piece> {
    let [result, output, message] = data.pick(["result", "output", "message"]);
    let result = result.or(output).or(message).or(data);
    let unmarked_cut = result.as_str().is_some_and(|text| text.chars().count() == UNMARKED_CUT);
    let absent = result == data && !data.is_truthy();
    (!absent && !unmarked_cut && !is_cut(data)).then(|| Piece::of(result, &[]))
}

fn is_cut(data: Raw<'_>) -> bool {
    data.text().contains("\"_truncated\"") || data.text().contains("...[truncated]")
}
