//! Gathers spans by trace, in bounded memory.
//!
//! Nothing in an export says that a trace is complete: its root may come first or last, and its spans may lie in
//! several files. So a trace stays open until the input ends or its memory is needed.

use std::collections::HashMap;

use super::{Span, SpanKind, turns};
use crate::collections::{RecentMap, sort};
use crate::json::Node;
use crate::recordings::transcript::key;
use crate::recordings::{Output, Transcript};

const MOST_BYTES: usize = 64 << 20;
/// A trace whose root has ended is taken to be over once this many spans of others have followed it.
const QUIET_SPANS: u64 = 1024;
/// At least this many of the traces that were closed early are remembered.
const REMEMBERED: usize = 1 << 17;

const SPLIT: &str = "this span comes so long after the rest of its trace that the trace was already read without \
                     it; sort the spans by trace id";
const HIDDEN_CALLS: &str = "the model called tools in this trace, but no span shows the calls in a known form; \
                            record tool spans, or the content of messages";
const NO_AGENT: &str = "no span is a model call or a tool call; instrument the agent with OpenTelemetry's GenAI \
                        conventions or OpenInference";

pub struct Trace {
    pub run: Transcript,
    /// False while no span shows that this is an agent's trace, and not that of a health check, say.
    pub is_run: bool,
    spans: Vec<Span>,
    places: HashMap<u64, usize>,
    bytes: usize,
    has_ended: bool,
    /// The table's clock at its first and latest span.
    opened: u64,
    touched: u64,
}

#[derive(Default)]
pub struct Table {
    open: HashMap<u64, Box<Trace>>,
    bytes: usize,
    clock: u64,
    /// The traces that were closed early, each with whether it has been reported as split.
    closed: RecentMap<bool, REMEMBERED>,
    has_runs: bool,
    first_passed_over: Option<Transcript>,
}

impl Table {
    /// The trace with this id, which begins at `at` if it is new. `None` if it has been closed.
    pub fn trace(&mut self, id: &str, at: Node<'_>, out: &mut Output<'_>) -> Option<&mut Trace> {
        if self.bytes > MOST_BYTES {
            self.make_room(out);
        }
        let trace = key(id);
        if let Some(&is_reported) = self.closed.get(trace) {
            if !is_reported {
                self.closed.insert(trace, true);
                out.damage(at, SPLIT);
            }
            return None;
        }
        self.clock += 1;
        let trace = self.open.entry(trace).or_insert_with(|| {
            let (mut run, opened) = (out.begin(at), self.clock);
            run.set_id(id);
            let (spans, places, bytes) = (Vec::new(), HashMap::new(), 2 * size_of::<Trace>() + id.len());
            self.bytes += bytes;
            Box::new(Trace { run, is_run: false, spans, places, bytes, has_ended: false, opened, touched: 0 })
        });
        trace.touched = self.clock;
        Some(trace)
    }

    /// Adds a span, or completes the one that has its id.
    pub fn add(&mut self, trace: &str, span: Span, at: Node<'_>, out: &mut Output<'_>) -> Option<&mut Trace> {
        let (id, trace) = (key(trace), self.trace(trace, at, out)?);
        trace.is_run |= span.work != SpanKind::Unknown;
        trace.has_ended |= span.parent == 0 && span.ended.is_some();
        let (bytes, next) = (span.bytes(), trace.spans.len());
        let place = if span.id == 0 { next } else { *trace.places.entry(span.id).or_insert(next) };
        let grown = match trace.spans.get_mut(place) {
            Some(known) => {
                let before = known.bytes();
                known.parent = known.parent.max(span.parent);
                known.fill(span);
                known.bytes().saturating_sub(before)
            }
            None => {
                trace.spans.push(span);
                bytes
            }
        };
        trace.bytes += grown;
        self.bytes += grown;
        self.open.get_mut(&id).map(|trace| &mut **trace)
    }

    /// What an earlier record of this span said it was.
    pub fn work_of(&self, trace: &str, span: u64) -> SpanKind {
        let known = self.open.get(&key(trace)).and_then(|trace| trace.spans.get(*trace.places.get(&span)?));
        known.map_or(SpanKind::Unknown, |span| span.work)
    }

    /// Ends every trace, in the order in which they began.
    pub fn finish(&mut self, out: &mut Output<'_>) {
        let mut traces: Vec<_> = self.open.drain().map(|(_, trace)| trace).collect();
        sort::by_key(&mut traces, |trace| trace.opened);
        traces.into_iter().for_each(|trace| self.close(*trace, out));
        if let Some(run) = self.first_passed_over.take().filter(|_| !self.has_runs) {
            out.damage_in(&run, NO_AGENT);
        }
    }

    /// Closes those that are likeliest to be over, until a quarter of the memory is free.
    fn make_room(&mut self, out: &mut Output<'_>) {
        let may_go_on = |trace: &Trace| !trace.has_ended || self.clock - trace.touched < QUIET_SPANS;
        let mut order: Vec<_> =
            self.open.iter().map(|(id, trace)| (may_go_on(trace), trace.touched, *id)).collect();
        sort::by(&mut order, Ord::cmp);
        for (.., id) in order {
            if self.bytes <= MOST_BYTES / 4 * 3 {
                break;
            }
            let Some(trace) = self.open.remove(&id) else { continue };
            if trace.is_run {
                self.closed.insert(id, false);
            }
            self.close(*trace, out);
        }
    }

    fn close(&mut self, Trace { mut run, is_run, spans, bytes, .. }: Trace, out: &mut Output<'_>) {
        self.bytes -= bytes;
        if !is_run {
            self.first_passed_over.get_or_insert(run);
            return;
        }
        self.has_runs = true;
        if !turns::play(spans, &mut run) {
            run.reject();
            out.damage_in(&run, HIDDEN_CALLS);
        }
        out.finish(run);
    }
}
