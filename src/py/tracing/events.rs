//! A span's events: notes, costs, steps, and the results, errors and retries of steps.

use pyo3::prelude::*;

use super::convert;
use super::span::{Place, Span, TOOL_PREFIX};
use super::span_life::ignore_stop;
use super::steps::locate;
use crate::base::sync::lock;
use crate::guards::step::Observation;
use crate::ledger::Amount;
use crate::py::run::{AwaitedStep, Outcome, PyRun, ToolCall, Verdict};
use crate::py::value::{self, PyValue};
use crate::run::{Description, EventKind, ModelCall, Origin, Source};
use crate::trace::record::{Phase, Record, Spending, StepFields};

impl Place {
    /// Charges the run, its ancestors and the tracer's budgets; then raises if the run may not go on.
    pub fn charge(&self, amount: Amount, call: Option<&ModelCall>) -> PyResult<()> {
        let shared_limits = self.recorder.as_ref().and_then(|recorder| recorder.get().shared_limits());
        Ok(self.run.get().core.chain(shared_limits, |chain| chain.charge(amount, call))?)
    }
}

impl Span {
    pub fn add_event(&self, name: &str, data: &Bound<'_, PyAny>, spending: Option<&Spending>) -> Verdict {
        let verdict = match name.strip_prefix(TOOL_PREFIX) {
            None => return self.note(name, data, spending).map(|()| None),
            Some("result") => self.describe(EventKind::Result, name, data, spending),
            Some("error") => self.describe(EventKind::Error, name, data, spending),
            Some("retry") => self.describe(EventKind::Retry, name, data, spending),
            Some(tool) => self.announce(tool, name, data, spending),
        };
        verdict.map(|nudge| self.place.run.get().core.deliver_nudge(nudge))
    }

    pub fn add_to_total(&self, spending: &Spending) {
        let mut state = lock(&self.state);
        state.charged = state.charged.plus(spending.cost.unwrap_or_default());
    }

    fn charge(&self, spending: Option<&Spending>) -> PyResult<()> {
        let Some(spending) = spending else { return Ok(()) };
        self.add_to_total(spending);
        self.place.charge(Amount { cost: spending.cost.unwrap_or_default(), ..Amount::ZERO }, None)
    }

    #[inline]
    fn check_deadlines(&self) -> PyResult<()> {
        Ok(self.place.run.get().core.check_deadlines()?)
    }

    /// An event that is no step. It is written even if its cost or its time stops the run.
    #[inline]
    fn note(&self, name: &str, data: &Bound<'_, PyAny>, spending: Option<&Spending>) -> PyResult<()> {
        let judged = self.charge(spending).and_then(|()| self.check_deadlines());
        let record = Record { spending, ..self.place.record(Phase::Event, name) };
        match spending {
            Some(_) => self.place.write_for_run(&record, data, |_, _| {}).and(judged),
            None => self.place.write(&record, data, |_| {}).and(judged),
        }
    }

    /// An event that is a step.
    fn announce(
        &self,
        tool: &str,
        name: &str,
        data: &Bound<'_, PyAny>,
        spending: Option<&Spending>,
    ) -> Verdict {
        let (py, place) = (data.py(), &self.place);
        let run = place.run.bind(py);
        let (origin, joined_args) = locate(run, tool, Origin::new(Source::Span))?;
        let args = joined_args.as_ref().unwrap_or(data);
        let call = ToolCall { run, shared_limits: place.limits_for_steps(), tool, args, origin };
        let mut open = match call.open(None) {
            Ok(open) => open,
            Err(refusal) => {
                let refusal = place.blocked(&call, refusal, spending);
                return ignore_stop(py, self.charge(spending).map(|()| None)).and(Err(refusal));
            }
        };
        lock(&self.state).announced = true;
        let announced = run.get().core.announce_step(tool, &mut open);
        let verdict = match lock(&run.get().core.host.awaited) {
            mut awaited if announced.awaits_result && awaited.is_none() => {
                let (tool, args, span_id) = (tool.into(), args.clone().unbind(), place.ids.span);
                *awaited = Some(AwaitedStep { tool, args, open, span_id, failed: false });
                Ok(None)
            }
            other => {
                drop(other);
                call.record(&Outcome { open: Some(open), ..Outcome::default() }).1
            }
        };
        let charged = self.charge(spending);
        let record = Record { spending, ..place.record(Phase::Event, name) };
        match announced.numbers {
            Some(numbers) => place.write_step(&record, numbers, args, None, |_| {})?,
            None => place.write_for_run(&record, data, |_, _| {})?,
        }
        verdict.and_then(|nudge| charged.map(|()| nudge))
    }

    /// A `tool.result`, `tool.error` or `tool.retry` event.
    fn describe(
        &self,
        kind: EventKind,
        name: &str,
        data: &Bound<'_, PyAny>,
        spending: Option<&Spending>,
    ) -> Verdict {
        let (py, place) = (data.py(), &self.place);
        let (run, core) = (place.run.bind(py), &place.run.get().core);
        let failure = (kind == EventKind::Error).then(|| convert::described_failure(data));
        let result = (kind == EventKind::Result)
            .then(|| convert::member(data, &["result"]).unwrap_or_else(|| data.clone()));
        let mut state = lock(&self.state);
        let own_tool = self.tool().filter(|_| state.started.is_some() && !state.announced);
        if own_tool.is_some() {
            // The span's end reports the outcome. Only an attempt that is retried would be lost by then.
            state.failure = failure.clone();
            if kind != EventKind::Retry {
                let _former = std::mem::replace(&mut state.result, result.map(Bound::unbind));
                drop(state);
                return self.note(name, data, spending).map(|()| None);
            }
        }
        drop(state);

        let result = convert::shown_result(py, result, failure.as_ref());
        let outcome = Outcome { result: result.as_ref(), failed: failure.is_some(), ..Outcome::default() };
        let verdict = PyRun::end_awaited(run, |_| kind != EventKind::Retry, Some(outcome));
        let named = convert::member(data, &["tool_name", "tool"]).and_then(|name| name.cast_into().ok());
        let named = named.as_ref().map(value::name);
        let Description { of_step, unreported, amends_step } = match own_tool {
            Some(tool) => {
                Description { of_step: None, unreported: Some(tool.to_owned()), amends_step: false }
            }
            None => core.describe(kind, named.as_deref()),
        };
        if kind == EventKind::Retry && of_step.is_some() {
            lock(&core.host.awaited).iter_mut().for_each(|awaited| awaited.failed = true);
        }
        let observed = unreported.as_deref().map_or(Ok(()), |tool| {
            let observation = if kind == EventKind::Result {
                Observation::Success { tool }
            } else {
                Observation::FailedAttempt { tool }
            };
            core.chain(None, |chain| chain.observe(&observation))
        });
        let judged =
            self.charge(spending).and(observed.map_err(PyErr::from)).and_then(|()| self.check_deadlines());
        let number = of_step.map(|step| ("of_step", step));
        let record =
            Record { failure: number.and(failure.as_ref()), spending, ..place.record(Phase::Event, name) };
        place.write_for_run(&record, data, |fields, settings| {
            let result = number.and(result.as_ref().map(PyValue::of));
            StepFields { number, args: None, result }.write(fields, settings);
            // A reader joins a step and its outcome by itself.
            unreported.iter().filter(|_| !amends_step).for_each(|tool| fields.name("tool", tool.as_bytes()));
        })?;
        verdict.and_then(|nudge| judged.map(|()| nudge))
    }
}
