//! Plays the runs of any recording to a visitor, as the events that guards see.

use std::collections::{BTreeMap, HashMap};

use super::dispatch::{Dispatch, TRACE};
use super::entries::{Entry, ModelReply, RunHead, Sink, ToolStep};
use super::time::EARLIEST_DATE;
use super::{
    Damages, Digested, Input, Label, Lines, Outcome, OutcomeMatches, Outcomes, Place, ProgressListener,
    ReadError, Record, RecordedEvent, RecordedStep, RunSplitter, RunVisitor, Spending,
};
use crate::base::clock::to_ns;
use crate::ledger::Amount;

/// What there is to say about a read, beside the runs.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct ReadSummary {
    /// How many runs were found in each format.
    pub formats: BTreeMap<&'static str, u64>,
    pub damaged: Damages,
    /// See [`RunSplitter::cut_short`].
    pub cut_short: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcomes: Option<OutcomeMatches>,
    #[serde(skip)]
    marks: HashMap<u64, Outcome>,
}

impl ReadSummary {
    /// The outcome that a trace gave the run with this key, before or after the run's end.
    pub fn marked(&self, key: u64) -> Option<Outcome> {
        self.marks.get(&key).copied()
    }
}

/// Plays every run of the inputs to `visitor`. The records of one traced run may lie in several files.
pub fn read_runs<A: RunVisitor>(
    inputs: &[Input],
    outcomes: &Outcomes,
    listener: &mut dyn ProgressListener,
    visitor: A,
) -> Result<(A, ReadSummary), ReadError> {
    let splitter = RunSplitter::new(Labelling { visitor, outcomes, traced_runs: 0 });
    let mut events = Events { splitter, open: HashMap::new(), marks: HashMap::new() };
    let mut damaged = Damages::default();
    let mut dispatch = Dispatch::new();
    for input in inputs.iter().filter(|input| !outcomes.came_from(input)) {
        dispatch.file(Lines::open(input, listener)?, &mut events, &mut damaged)?;
    }
    let mut formats = dispatch.finish(&mut events, &mut damaged)?;
    let Events { mut splitter, marks, .. } = events;
    splitter.finish();
    let Labelling { visitor, traced_runs, .. } = splitter.visitor;
    formats.extend((traced_runs > 0).then_some((TRACE, traced_runs)));
    Ok((
        visitor,
        ReadSummary { formats, damaged, cut_short: splitter.cut_short, outcomes: outcomes.joined(), marks },
    ))
}

/// Gives each run its outcome as it closes.
struct Labelling<'a, A> {
    visitor: A,
    outcomes: &'a Outcomes,
    traced_runs: u64,
}

impl<A: RunVisitor> RunVisitor for Labelling<'_, A> {
    type Run = A::Run;

    const QUOTES_STEPS: bool = A::QUOTES_STEPS;

    fn ignored(&self, tool: &str) -> &[u64] {
        self.visitor.ignored(tool)
    }

    fn open(&mut self, parent: Option<&mut A::Run>) -> A::Run {
        self.visitor.open(parent)
    }

    fn event(&mut self, run: &mut A::Run, event: RecordedEvent) {
        self.visitor.event(run, event);
    }

    fn close(&mut self, run: A::Run, label: Label) {
        self.traced_runs += u64::from(label.is_traced());
        self.visitor.close(run, Label { outcome: self.outcomes.of(&label), ..label });
    }
}

struct OpenRun<R> {
    run: R,
    /// What has been spent since the last step. It goes with the next, as it would in `Run.step`.
    next: RecordedEvent,
}

/// Turns entries and trace records into events.
struct Events<A: RunVisitor> {
    splitter: RunSplitter<A>,
    open: HashMap<u64, OpenRun<A::Run>>,
    marks: HashMap<u64, Outcome>,
}

impl<A: RunVisitor> Sink for Events<A> {
    fn entry(&mut self, head: RunHead<'_>, entry: Entry) -> Result<(), ReadError> {
        let visitor = &mut self.splitter.visitor;
        let open = || OpenRun { run: visitor.open(None), next: RecordedEvent::default() };
        let OpenRun { run, next } = self.open.entry(head.serial).or_insert_with(open);
        let time = match &entry {
            Entry::Reply(reply) => reply.ended,
            Entry::Step(step) => step.ended.or(step.started),
        };
        // Parallel calls may be listed in another order than they ended in, and a clock never goes back.
        let elapsed_ns = time.zip(head.began).map_or(0, |(time, began)| to_ns((time - began).max(0.0)));
        next.elapsed_ns = next.elapsed_ns.max(elapsed_ns);
        next.ts = time.filter(|time| *time >= EARLIEST_DATE).or(next.ts);
        match entry {
            Entry::Reply(reply) => next.spending = next.spending.plus(spending(&reply)),
            Entry::Step(step) => {
                let (step, spending) = (Some(digested(step, visitor)), std::mem::take(&mut next.spending));
                visitor.event(run, RecordedEvent { step, spending, observation: None, ..*next });
            }
        }
        Ok(())
    }

    fn close(&mut self, head: RunHead<'_>) -> Result<(), ReadError> {
        let visitor = &mut self.splitter.visitor;
        let open = || OpenRun { run: visitor.open(None), next: RecordedEvent::default() };
        let OpenRun { mut run, next } = self.open.remove(&head.serial).unwrap_or_else(open);
        if next.spending.spent != Amount::ZERO {
            visitor.event(&mut run, next);
        }
        visitor.close(run, head.label.clone());
        Ok(())
    }

    fn record(&mut self, record: &Record<'_>, place: Place<'_>) -> Result<(), ReadError> {
        self.marks.extend(record.outcome().map(|outcome| (record.run_key(), outcome)));
        self.splitter.feed(record, place);
        Ok(())
    }
}

fn spending(reply: &ModelReply) -> Spending {
    let (tokens, cost) = (reply.usage.as_ref().map(|usage| usage.tokens()), reply.cost());
    let mut spending = Spending::of_call(tokens, cost);
    if tokens.is_none() {
        spending.estimated.tokens = reply.estimate.input + reply.estimate.output;
    }
    spending.estimated.cost = cost.is_none().then(|| reply.estimated_cost()).flatten().unwrap_or_default();
    spending
}

fn digested<A: RunVisitor>(step: ToolStep, visitor: &A) -> RecordedStep {
    let digest = if A::QUOTES_STEPS { Digested::quoting } else { Digested::of_content };
    let args = digest(step.args, visitor.ignored(&step.tool));
    RecordedStep {
        result: step.result.map(|result| digest(result, &[])),
        error: step.error,
        turn: step.turn,
        ..RecordedStep::new(step.tool, args)
    }
}
