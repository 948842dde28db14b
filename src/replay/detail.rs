//! Collects what the HTML page shows beyond a replay's report. The report says which steps matter, so this
//! second pass over the inputs keeps only those.

use std::collections::HashMap;

use serde::Serialize;

use super::excerpts::{Excerpts, excerpt};
use super::lengths::Lengths;
use super::report::{Report, Stopped};
use super::work::RunTotals;
use crate::collections::sort;
use crate::guards::pipeline::Plan;
use crate::recordings::{
    Input, Label, Outcome, Outcomes, ProgressListener, ReadError, ReadSummary, RecordedEvent, RunVisitor,
    read_runs,
};

const MOST_RUNS: usize = 1000;
/// So many of them have room for `MANY_STEPS`, and the others for `FEW_STEPS`.
const LEADING_RUNS: usize = 200;
const MANY_STEPS: u64 = 200;
const FEW_STEPS: u64 = 20;
const LONGEST_PROMPT: usize = 400;

#[derive(Serialize)]
struct Shown {
    /// Its place among the report's stops.
    stop: usize,
    prompt: String,
    duration_ms: u64,
    /// None if the second pass did not find the run where the first did.
    steps: Option<Excerpts>,
}

#[derive(Serialize)]
pub struct Detail {
    lengths: Lengths,
    /// False stops first, and then those that save most.
    runs: Vec<Shown>,
}

struct Collector<'a> {
    policies: &'a Plan,
    stops: &'a [Stopped],
    earlier: &'a ReadSummary,
    /// By serial number, the runs to show: their places in `detail`, and their steps.
    wanted: HashMap<u64, (usize, Excerpts)>,
    opened: u64,
    detail: Detail,
}

#[derive(Default)]
struct Collecting {
    extent: RunTotals,
    has_begun: bool,
    wanted: Option<Box<(usize, Excerpts)>>,
}

impl RunVisitor for Collector<'_> {
    type Run = Collecting;

    const QUOTES_STEPS: bool = true;

    fn ignored(&self, tool: &str) -> &[u64] {
        self.policies.ignored(tool)
    }

    fn open(&mut self, parent: Option<&mut Collecting>) -> Collecting {
        parent.into_iter().for_each(|parent| parent.has_begun = true);
        self.opened += 1;
        Collecting { wanted: self.wanted.remove(&self.opened).map(Box::new), ..Collecting::default() }
    }

    fn event(&mut self, run: &mut Collecting, event: RecordedEvent) {
        run.has_begun = true;
        run.extent.add(&event);
        if let Some(wanted) = &mut run.wanted {
            wanted.1.add(run.extent.work.steps, &event);
        }
    }

    fn close(&mut self, run: Collecting, label: Label) {
        if run.has_begun || label.counts_if_empty() {
            self.detail.lengths.add(label.outcome.or(self.earlier.marked(label.key())), &run.extent);
        }
        let Some((place, steps)) = run.wanted.map(|wanted| *wanted) else { return };
        let shown = &mut self.detail.runs[place];
        if self.stops[shown.stop].key == label.key() {
            shown.prompt = excerpt(&label.prompt, LONGEST_PROMPT);
            (shown.duration_ms, shown.steps) = (run.extent.elapsed_ns / 1_000_000, Some(steps));
        }
    }
}

impl Report {
    /// Reads the inputs of the replay again, to add its [`Detail`].
    pub fn detailed(
        mut self,
        inputs: &[Input],
        outcomes: &Outcomes,
        listener: &mut dyn ProgressListener,
        policies: &Plan,
    ) -> Result<Self, ReadError> {
        let stops = &self.stops;
        let is_false = |stop: &Stopped| stop.counts && stop.outcome == Some(Outcome::Success);
        let mut ranked: Vec<_> = stops.iter().enumerate().collect();
        sort::by(&mut ranked, |(_, a), (_, b)| {
            let by_cost = b.saved_cost_usd.total_cmp(&a.saved_cost_usd);
            is_false(b).cmp(&is_false(a)).then(by_cost).then(b.saved_steps.cmp(&a.saved_steps))
        });
        let (mut wanted, mut runs) = (HashMap::new(), Vec::new());
        for (place, (index, stop)) in ranked.into_iter().take(MOST_RUNS).enumerate() {
            let room = if place < LEADING_RUNS { MANY_STEPS } else { FEW_STEPS };
            let evidence = stop.evidence.iter().map(|(step, _)| *step);
            wanted.insert(stop.serial, (place, Excerpts::new(room, stop.steps, stop.step, evidence)));
            runs.push(Shown { stop: index, prompt: String::new(), duration_ms: 0, steps: None });
        }
        let detail = Detail { lengths: Lengths::default(), runs };
        let collector = Collector { policies, stops, earlier: &self.reading, wanted, opened: 0, detail };
        listener.rewound();
        self.detail = Some(read_runs(inputs, outcomes, listener, collector)?.0.detail);
        Ok(self)
    }
}
