//! A span's check, start and end.

use std::time::Instant;

use pyo3::exceptions::{PyBaseException, PyException, PyRuntimeError};
use pyo3::prelude::*;

use super::convert;
use super::span::{Role, Span};
use super::steps::{enclosing_call, locate};
use crate::base::sync::lock;
use crate::py::run::{AwaitedStep, Outcome, PyRun, ToolCall, Verdict};
use crate::trace::record::{Fields, Phase, Record, Spending};

/// Drops a stop, which the run has latched, but lets an interrupt through.
pub fn ignore_stop(py: Python<'_>, verdict: Verdict) -> Verdict {
    verdict.or_else(|error| if error.is_instance_of::<PyException>(py) { Ok(None) } else { Err(error) })
}

/// What a model call's span says at its end.
pub struct Reply<'a> {
    pub spending: &'a Spending,
    pub turn: Option<u64>,
}

impl Span {
    /// The part of starting that may wait on a store.
    pub fn check(&self, py: Python<'_>) -> PyResult<()> {
        let state = lock(&self.state);
        let (used, is_checked) = (state.used, state.step.is_some());
        drop(state);
        if used {
            return Err(PyRuntimeError::new_err(
                "a span can be entered once; make a new one for each `with`",
            ));
        }
        let Some(tool) = self.tool().filter(|_| !is_checked) else { return Ok(()) };
        let (run, data) = (self.place.run.bind(py), self.data(py));
        let (origin, joined_args) = locate(run, tool, self.origin)?;
        let args = joined_args.as_ref().unwrap_or(&data);
        let call = ToolCall { run, shared_limits: self.place.limits_for_steps(), tool, args, origin };
        let step =
            call.open(enclosing_call(&call)?).map_err(|refusal| self.place.blocked(&call, refusal, None))?;
        let mut state = lock(&self.state);
        (state.step, state.joined_args) = (Some(step), joined_args.map(Bound::unbind));
        Ok(())
    }

    pub fn start(&self, py: Python<'_>) -> PyResult<()> {
        self.check(py)?;
        let mut state = lock(&self.state);
        (state.used, state.started) = (true, Some(Instant::now()));
        drop(state);
        self.place.write(&self.place.record(Phase::Start, &self.name), &self.data(py), |_| {})
    }

    /// Only the first call counts. A step raises its stop, unless `error` is an exception on its way out.
    pub fn end(
        &self,
        py: Python<'_>,
        error: Option<&Bound<'_, PyAny>>,
        reply: Option<Reply<'_>>,
    ) -> PyResult<()> {
        let (place, run) = (&self.place, self.place.run.bind(py));
        let mut state = lock(&self.state);
        let (started, step) = (state.started.take(), state.step.take());
        let (described, joined_args) = (state.failure.take(), state.joined_args.take());
        let result = state.result.as_ref().map(|result| result.bind(py).clone());
        drop(state);
        let Some(started) = started else {
            step.inspect(|step| run.get().core.cancel_step(*step));
            return Ok(());
        };
        // No result can follow a step event once its span or its run has ended.
        let is_due =
            |awaited: &mut AwaitedStep| self.role != Role::Inner || awaited.span_id == place.ids.span;
        let awaited = ignore_stop(py, PyRun::end_awaited(run, is_due, None)).map(drop);
        if !place.recording && step.is_none() && reply.is_none() {
            return awaited;
        }
        let duration_ms = place.trace.get().has_sink().then(|| started.elapsed().as_micros() as f64 / 1e3);
        let (failure, data) = (error.and_then(convert::failure).or(described), self.data(py));
        let spending = reply.as_ref().map(|reply| reply.spending);
        let record = Record {
            duration_ms,
            failure: failure.as_ref(),
            spending,
            ..place.record(Phase::End, &self.name)
        };
        let totals = |fields: &mut Fields| {
            if self.role != Role::Inner {
                place.write_totals(py, fields);
            }
        };
        let (Some(tool), Some(_)) = (self.tool(), step) else {
            let Some(Reply { turn, .. }) = &reply else {
                return place.write(&record, &data, totals).and(awaited);
            };
            let turn = |fields: &mut Fields, _: &_| turn.iter().for_each(|turn| fields.count("turn", *turn));
            return place.write_for_run(&record, &data, turn).and(awaited);
        };

        let args = joined_args.as_ref().map_or(&data, |args| args.bind(py));
        let result = convert::shown_result(py, result, failure.as_ref());
        let call = ToolCall { run, shared_limits: place.limits_for_steps(), tool, args, origin: self.origin };
        let outcome =
            Outcome { result: result.as_ref(), failed: failure.is_some(), open: step, ..Outcome::default() };
        let (numbers, verdict) = call.record(&outcome);
        match numbers {
            Some(numbers) => place.write_step(&record, numbers, args, result.as_ref(), totals)?,
            None => place.write(&record, &data, totals)?,
        }
        let is_propagating = error.is_some_and(|error| error.is_instance_of::<PyBaseException>());
        let nudge = match verdict {
            Err(stop) if is_propagating && stop.is_instance_of::<PyException>(py) => {
                run.get().core.defer_stop(tool, stop.into());
                None
            }
            verdict => verdict?.or_else(|| run.get().core.peek_nudge()),
        };
        if nudge.is_some() {
            lock(&self.state).nudge = nudge;
        }
        awaited
    }
}
