//! What Python sees of a run.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyNone, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::base::clock::to_seconds;
use crate::digest::Excerpt;
use crate::ledger::Amount;
use crate::py::clock::{ManualClock, given};
use crate::py::errors::{class, warn_of_set_up};
use crate::py::guard_set::GuardSet;
use crate::py::nudge::PyNudge;
use crate::py::numbers::{self, dollars};
use crate::py::provided::provided;
use crate::py::ready::Ready;
use crate::py::run::{Outcome, PyRun, ToolCall, context, enforcing, save_error};
use crate::py::tracing::{self, RunTrace, convert};
use crate::py::value::{self, PyValue};
use crate::run::{Origin, Snapshot};
use crate::trace::record::Spending;

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

fn class_names(guards: &Bound<'_, PyTuple>) -> PyResult<Vec<String>> {
    guards.iter().map(|guard| Ok(guard.get_type().name()?.to_string())).collect()
}

#[cold]
fn origin(call_id: Given<'_, '_>, turn: Given<'_, '_>) -> PyResult<Origin> {
    let turn = turn.map(|turn| numbers::count("turn", turn)).transpose()?;
    let not_text = |_| PyTypeError::new_err("call_id must be a string: the provider's id for the call");
    let call_id = call_id.map(|id| id.cast::<PyString>().map_err(not_text)).transpose()?;
    Ok(Origin { turn, ..Origin::DIRECT.with_call_id(call_id.map(value::name).as_deref()) })
}

impl PyRun {
    fn build<'py>(
        set: &Bound<'py, GuardSet>,
        mode: &str,
        clock: Option<&Bound<'py, ManualClock>>,
        sink: Given<'_, 'py>,
        saved: Option<&Snapshot>,
    ) -> PyResult<Bound<'py, Self>> {
        let run = Self::create(set, enforcing(mode)?, given(clock), saved)?;
        if let Some((trace_id, run_id)) = saved.and_then(|saved| saved.trace.as_ref()) {
            tracing::continue_trace(&run, trace_id, run_id)?;
        }
        if let Some(sink) = sink {
            tracing::give_own_sink(&run, provided(set.py(), "recorder_for")?.call1((sink,))?.cast()?)?;
        }
        Ok(run)
    }

    /// `step`, where more than the run's own guards is involved.
    #[inline(never)]
    fn report<'py>(
        call: ToolCall<'_, 'py>,
        outcome: &Outcome<'_, 'py>,
        error: Given<'_, 'py>,
    ) -> PyResult<Option<PyNudge>> {
        let details = || {
            (
                error.filter(|_| outcome.failed).and_then(convert::failure),
                Spending::of(outcome.cost.tokens, outcome.cost.cost),
            )
        };
        let nudge = tracing::report_call(call, outcome, None, details)?;
        Ok(call.run.get().core.deliver_nudge(nudge).map(PyNudge))
    }
}

#[pymethods]
impl PyRun {
    #[new]
    #[pyo3(signature = (guards=None, *, mode="enforce", clock=None, sink=None))]
    fn new<'py>(
        py: Python<'py>,
        guards: Given<'_, 'py>,
        mode: &str,
        clock: Option<&Bound<'py, ManualClock>>,
        sink: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::build(&GuardSet::of(py, guards)?, mode, clock, sink, None)
    }

    /// Raises if the run may not make this call. Records no step.
    #[pyo3(signature = (tool, args=None, *, call_id=None))]
    fn check<'py>(
        this: &Bound<'py, Self>,
        tool: &Bound<'py, PyString>,
        args: Given<'_, 'py>,
        call_id: Given<'_, 'py>,
    ) -> PyResult<()> {
        let (core, none) = (&this.get().core, PyNone::get(this.py()));
        let (tool, args) = (&value::name(tool), args.unwrap_or(none.as_any()));
        if !core.is_plain() || call_id.is_some() {
            return tracing::check_call(this, tool, args, origin(call_id, None)?);
        }
        let (args, mut excerpt) = (PyValue::of(args), Excerpt::default());
        Ok(core.check_plain(&core.guards().plan.call(tool, args, &mut excerpt), args)?)
    }

    /// Shows a finished call to every guard. Raises if one trips.
    #[pyo3(
        signature = (
            tool, args=None, result=None, *, error=None, tokens=0, cost_usd=0.0, progress_score=None, call_id=None,
            turn=None
        ),
        text_signature = "($self, tool, args=None, result=None, *, error=False, tokens=0, cost_usd=0.0, \
                          progress_score=None, call_id=None, turn=None)"
    )]
    #[expect(clippy::too_many_arguments)]
    fn step<'py>(
        this: &Bound<'py, Self>,
        tool: &Bound<'py, PyString>,
        args: Given<'_, 'py>,
        result: Given<'_, 'py>,
        error: Given<'_, 'py>,
        #[pyo3(from_py_with = numbers::tokens)] tokens: u64,
        cost_usd: f64,
        progress_score: Option<f64>,
        call_id: Given<'_, 'py>,
        turn: Given<'_, 'py>,
    ) -> PyResult<Option<PyNudge>> {
        let (core, none) = (&this.get().core, PyNone::get(this.py()));
        let cost = Amount { tokens, calls: 0, cost: dollars("cost_usd", cost_usd)? };
        let failed = error.map_or(Ok(false), value::truth)?;
        let (tool, args) = (&value::name(tool), args.unwrap_or(none.as_any()));
        let outcome = || Outcome { result, failed, progress: progress_score, cost, ..Outcome::default() };
        if !core.is_plain() || call_id.is_some() {
            return Self::report(ToolCall::new(this, tool, args, origin(call_id, turn)?), &outcome(), error);
        }
        let turn = turn.map(|turn| numbers::count("turn", turn)).transpose()?;
        Ok(ToolCall::digested(this, tool, args, &outcome(), |step| core.step_plain(step, turn, cost))?
            .map(PyNudge))
    }

    /// Stops the run and those inside it, from any thread. Their next call raises.
    fn stop(&self, reason: &Bound<'_, PyString>) -> PyResult<()> {
        Ok(self.core.latch((&class(reason.py(), "GuardError")?.call1((reason,))?).into())?)
    }

    /// Clears the stop and detection history, but no total.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.core.resume();
        self.core
            .guards()
            .host
            .customs
            .iter()
            .try_for_each(|(_, custom)| custom.0.call_method0(py, "forget").map(drop))
    }

    /// The run's state, for `Run.restore`.
    fn snapshot<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyBytes>> {
        let py = this.py();
        // The restored run could not be given the result that a step event waits for.
        tracing::ignore_stop(py, Self::end_awaited(this, |_| true, None))?;
        let mut saved = this.get().core.snapshot(|error| Ok(save_error(error.0.bind(py))?))?;
        saved.guard_classes = class_names(this.get().guards(py).bind(py))?;
        saved.trace = RunTrace::existing(this)
            .map(|trace| trace.get().run_span())
            .map(|ids| (format!("{:032x}", ids.trace), format!("{:016x}", ids.run)));
        Ok(PyBytes::new(py, &saved.to_bytes()))
    }

    /// A run that goes on from a snapshot. Give it the guards that the original had.
    #[staticmethod]
    #[pyo3(signature = (snapshot, guards=None, *, mode="enforce", clock=None, sink=None))]
    fn restore<'py>(
        snapshot: &Bound<'py, PyAny>,
        guards: Given<'_, 'py>,
        mode: &str,
        clock: Option<&Bound<'py, ManualClock>>,
        sink: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = snapshot.py();
        let Ok(bytes) = py.get_type::<pyo3::types::PyMemoryView>().call1((snapshot,)) else {
            let kind = snapshot.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "snapshot must be the bytes that run.snapshot() gave, not {kind}"
            )));
        };
        let bytes = bytes.call_method0("tobytes")?.cast_into::<PyBytes>()?;
        let saved =
            Snapshot::parse(bytes.as_bytes()).map_err(|error| PyValueError::new_err(error.to_string()))?;
        let set = GuardSet::of(py, guards)?;
        if guards.is_none()
            && !saved.guard_classes.is_empty()
            && saved.guard_classes != class_names(set.get().guards.bind(py))?
        {
            let classes = saved
                .guard_classes
                .iter()
                .take(20)
                .map(|name| crate::base::verdict::quoted(name))
                .collect::<Vec<_>>()
                .join(", ");
            warn_of_set_up(
                py,
                &format!(
                    "A snapshot does not hold its guards, so this run has the default ones in place of {classes}. \
                 Pass the same list to Run.restore(snapshot, guards)."
                ),
            )?;
        }
        Self::build(&set, mode, clock, sink, Some(&saved))
    }

    /// Labels a recorded run "success", "failure" or "exhausted", for `stepguard tune`. It may have ended.
    fn set_outcome(this: &Bound<'_, Self>, outcome: &str) -> PyResult<()> {
        tracing::place_in(this)?.write_outcome(this.py(), outcome)
    }

    /// The error that stopped this run or an ancestor.
    #[getter]
    fn stopped(&self) -> Option<Py<PyAny>> {
        self.core.chain(None, |chain| chain.stopped()).map(|error| error.0)
    }

    /// In observe mode, the error that would have stopped the run.
    #[getter]
    fn would_stop(&self) -> PyResult<Option<Py<PyAny>>> {
        Ok(self.core.would_stop()?.map(|error| error.0))
    }

    #[getter]
    fn parent(&self) -> Option<Py<Self>> {
        self.core.parent().map(|parent| parent.0)
    }

    #[getter]
    fn mode(&self) -> &'static str {
        if self.core.options.enforcing { "enforce" } else { "observe" }
    }

    #[getter]
    fn guards(&self, py: Python<'_>) -> Py<PyTuple> {
        self.core.own_guards().host.set.get().guards.clone_ref(py)
    }

    #[getter]
    fn steps_taken(&self) -> u64 {
        self.core.steps_taken()
    }

    #[getter]
    fn tokens_used(&self) -> u64 {
        self.core.spent().tokens
    }

    #[getter]
    fn calls_used(&self) -> u64 {
        self.core.spent().calls
    }

    #[getter]
    fn cost_used(&self) -> f64 {
        self.core.spent().cost.usd()
    }

    #[getter]
    fn elapsed_seconds(&self) -> f64 {
        to_seconds(self.core.elapsed_ns())
    }

    /// Until the earliest enforced deadline of this run and its ancestors.
    #[getter]
    fn remaining_seconds(&self) -> Option<f64> {
        self.core.chain(None, |chain| chain.remaining_ns()).map(to_seconds)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        tracing::begin_block(&this)?;
        Self::enter(&this).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(this: &Bound<'_, Self>, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        context::pop(this).and(tracing::end_block(this, exception.iter().nth(1).as_ref()))
    }

    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Ready> {
        Self::__enter__(this).map(|this| Ready(this.into_any().unbind()))
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__(this: &Bound<'_, Self>, exception: &Bound<'_, PyTuple>) -> PyResult<Ready> {
        Self::__exit__(this, exception).map(|()| Ready(this.py().None()))
    }

    fn __repr__(&self) -> String {
        let state = if self.stopped().is_some() { "stopped" } else { self.mode() };
        format!("<Run: {state}, {} steps, {}>", self.steps_taken(), self.core.spent().cost)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.traverse(&visit)
    }

    fn __clear__(&self) {
        self.clear();
    }
}
