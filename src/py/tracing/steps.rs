//! Spans and events named `tool.*`, as steps of their run.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::convert;
use super::span::Span;
use crate::ledger::Amount;
use crate::py::nudge::PyNudge;
use crate::py::run::{PyRun, Report};
use crate::py::value::PyValue;
use crate::sync::lock;
use crate::trace::record::{Failure, Fields, Phase, Record, Spending, StepFields};

pub const TOOL_PREFIX: &str = "tool.";

pub type Verdict = PyResult<Option<Py<PyNudge>>>;

/// A step that an event announced, which guards will be shown once its result is known.
pub struct Held {
    tool: String,
    pub args: Py<PyAny>,
    span_id: u64,
}

/// The steps of one run.
#[derive(Default)]
pub struct Tally {
    latest: u64,
    latest_was_event: bool,
    /// A step cannot be amended, and most events never get a result. So events are steps at once until
    /// a result follows one; from then on each is held back for its own. So is the very first, if a
    /// guard would miscount without its result.
    results_follow: bool,
    any_event: bool,
    pub held: Option<Held>,
    /// In a run that does not latch, a stop that a tool's own exception displaced, and that tool's name.
    pub owed: Option<(String, Py<PyAny>)>,
}

/// How a call came out.
#[derive(Default)]
pub struct Outcome {
    pub result: Option<Py<PyAny>>,
    pub failure: Option<Failure>,
}

impl Outcome {
    /// What guards are shown.
    fn shown<'py>(&self, py: Python<'py>) -> Option<PyValue<'py>> {
        let result =
            self.result.as_ref().map(|result| result.bind(py).clone()).filter(|result| !result.is_none());
        let failure =
            || self.failure.as_ref().map(|failure| PyString::new(py, &failure.as_result()).into_any());
        result.or_else(failure).map(PyValue)
    }
}

/// Drops a stop, which the run has latched, but lets an interrupt through.
fn only_latch(py: Python<'_>, verdict: Verdict) -> Verdict {
    verdict.or_else(|error| if error.is_instance_of::<PyException>(py) { Ok(None) } else { Err(error) })
}

impl Span {
    /// Numbers a step. `taken` is how many the run had taken before it.
    fn number(&self, taken: u64, is_event: bool) -> u64 {
        let mut tally = lock(&self.scope.get().tally);
        // A run that has stopped counts no more steps, although calls in flight still finish.
        tally.latest = tally.latest.max(taken) + 1;
        tally.latest_was_event = is_event;
        tally.latest
    }

    fn steps_taken(&self) -> u64 {
        self.run.get().core.steps_taken()
    }

    fn show(
        &self,
        tool: &str,
        args: &Bound<'_, PyAny>,
        result: Option<&PyValue<'_>>,
        error: bool,
    ) -> Verdict {
        let result = result.map(|result| &result.0);
        let report = Report { tool, args, result, error, cost: Amount::ZERO, progress: None };
        PyRun::record(self.run.bind(args.py()), &report)
    }

    pub fn holds_a_step(&self) -> bool {
        lock(&self.scope.get().tally).held.is_some()
    }

    /// Shows guards the held step without a result, if there is one and it is `due`.
    fn release(&self, py: Python<'_>, due: impl FnOnce(&mut Held) -> bool) -> Verdict {
        let held = lock(&self.scope.get().tally).held.take_if(due);
        held.map_or(Ok(None), |held| self.show(&held.tool, held.args.bind(py), None, false))
    }

    /// No result can follow a step once its span or its run has ended.
    pub fn release_at_end(&self, py: Python<'_>, ends_run: bool) -> Verdict {
        only_latch(py, self.release(py, |held| ends_run || held.span_id == self.ids.span))
    }

    /// Keeps a stop for later, as the tool's own exception is on its way out.
    pub fn defer(&self, py: Python<'_>, tool: &str, verdict: Verdict) -> Verdict {
        if let Err(stop) = &verdict
            && self.scope.get().implicit
            && stop.is_instance_of::<PyException>(py)
        {
            let owed = (tool.into(), stop.value(py).clone().into_any().unbind());
            let _former = lock(&self.scope.get().tally).owed.replace(owed);
        }
        only_latch(py, verdict)
    }

    fn raise_owed(&self, py: Python<'_>, tool: &str) -> PyResult<()> {
        let scope = self.scope.get();
        let owed = scope.implicit.then(|| lock(&scope.tally).owed.take_if(|(name, _)| name == tool));
        owed.flatten().map_or(Ok(()), |(_, stop)| Err(PyErr::from_value(stop.into_bound(py))))
    }

    /// Raises if the run may not make this call, and records the refusal, with any cost that came with it.
    pub fn admit(&self, tool: &str, args: &Bound<'_, PyAny>, spending: Option<&Spending>) -> PyResult<()> {
        let py = args.py();
        let checked = self
            .release(py, |_| true)
            .and_then(|_| self.raise_owed(py, tool))
            .and_then(|()| PyRun::check_call(self.run.bind(py), tool, args));
        let Err(refusal) = checked else { return Ok(()) };
        let failure = convert::failure(refusal.value(py));
        let record =
            Record { failure: failure.as_ref(), spending, ..self.record(Phase::Event, b"guard.blocked") };
        self.write(&record, args, |fields, style| {
            fields.name("tool", tool.as_bytes());
            StepFields { number: None, args: Some(PyValue::of(args)), result: None }.write(fields, style);
        })?;
        Err(refusal)
    }

    /// Shows a tool's span to the guards and writes its end.
    pub fn end_step(
        &self,
        tool: &str,
        args: &Bound<'_, PyAny>,
        outcome: &Outcome,
        record: &Record<'_>,
        more: impl FnOnce(&mut Fields),
    ) -> Verdict {
        let (number, result) = (self.number(self.steps_taken(), false), outcome.shown(args.py()));
        let verdict = self.show(tool, args, result.as_ref(), outcome.failure.is_some());
        self.write_step(record, number, args, result.as_ref(), more)?;
        verdict
    }

    /// An event that is a step.
    pub fn announce(&self, name: &str, args: &Bound<'_, PyAny>, spending: Option<&Spending>) -> Verdict {
        let (py, tool) = (args.py(), &name[TOOL_PREFIX.len()..]);
        if let Err(refusal) = self.admit(tool, args, spending) {
            only_latch(py, self.charge(py, spending, 0, 0).map(|()| None))?;
            return Err(refusal);
        }
        lock(&self.state).announced = true;
        let first = !std::mem::replace(&mut lock(&self.scope.get().tally).any_event, true);
        let result_wanted = first && self.run.get().core.plan.counts_results();
        let number = self.number(self.steps_taken(), true);
        let mut tally = lock(&self.scope.get().tally);
        let verdict = if (tally.results_follow || result_wanted) && tally.held.is_none() {
            tally.held =
                Some(Held { tool: tool.into(), args: args.clone().unbind(), span_id: self.ids.span });
            drop(tally);
            Ok(None)
        } else {
            drop(tally);
            self.show(tool, args, None, false)
        };
        let charged = self.charge(py, spending, 0, 0);
        let record = Record { spending, ..self.record(Phase::Event, name.as_bytes()) };
        self.write_step(&record, number, args, None, |_| {})?;
        verdict.and_then(|nudge| charged.map(|()| nudge))
    }

    /// A `tool.result` or `tool.error` event.
    pub fn describe(&self, name: &str, data: &Bound<'_, PyAny>, spending: Option<&Spending>) -> Verdict {
        let py = data.py();
        let mut outcome = Outcome::default();
        match name {
            "tool.error" => outcome.failure = Some(convert::described_failure(data)),
            _ => {
                outcome.result =
                    Some(convert::member(data, &["result"]).unwrap_or_else(|| data.clone()).unbind())
            }
        }
        let mut state = lock(&self.state);
        if self.tool.is_some() && state.started.is_some() && !state.announced {
            let _former = std::mem::replace(&mut state.outcome, outcome);
            drop(state);
            return self.annotate(name, data, spending, 0, 0).map(|()| None);
        }
        drop(state);
        let mut tally = lock(&self.scope.get().tally);
        tally.results_follow |= tally.latest_was_event;
        let (held, number) = (tally.held.take(), tally.latest_was_event.then_some(("of_step", tally.latest)));
        drop(tally);
        let (result, failure) = (outcome.shown(py), outcome.failure.as_ref());
        let show = |held: Held| self.show(&held.tool, held.args.bind(py), result.as_ref(), failure.is_some());
        let verdict = held.map_or(Ok(None), show);
        let charged = self.charge(py, spending, 0, 0);
        let failure = failure.filter(|_| number.is_some());
        let record = Record { failure, spending, ..self.record(Phase::Event, name.as_bytes()) };
        self.write(&record, data, |fields, style| {
            StepFields { number, args: None, result: number.and(result.as_ref()) }.write(fields, style)
        })?;
        verdict.and_then(|nudge| charged.map(|()| nudge))
    }

    /// Writes a step that the run has been shown already.
    pub fn note(
        &self,
        record: &Record<'_>,
        args: &Bound<'_, PyAny>,
        result: Option<&PyValue<'_>>,
        progress: Option<f64>,
    ) -> PyResult<()> {
        let number = self.number(self.steps_taken().saturating_sub(1), false);
        self.write_step(record, number, args, result, |fields| {
            if progress.is_some_and(f64::is_finite) {
                fields.number("progress_score", progress);
            }
        })
    }

    fn write_step<'py>(
        &self,
        record: &Record<'_>,
        number: u64,
        args: &Bound<'py, PyAny>,
        result: Option<&PyValue<'py>>,
        more: impl FnOnce(&mut Fields),
    ) -> PyResult<()> {
        self.write(record, args, |fields, style| {
            StepFields { number: Some(("step", number)), args: Some(PyValue::of(args)), result }
                .write(fields, style);
            more(fields);
        })
    }
}
