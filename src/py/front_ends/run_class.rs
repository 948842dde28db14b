//! What Python sees of a run, apart from the two methods of `run_steps`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::base::clock::to_seconds;
use crate::py::clock::{ManualClock, given};
use crate::py::errors::{class, warn_of_set_up};
use crate::py::guard_set::GuardSet;
use crate::py::provided::provided;
use crate::py::ready::Ready;
use crate::py::run::{PyRun, context, enforcing, save_error};
use crate::py::shutdown::BlockingCall;
use crate::py::tracing::{self, RunTrace};
use crate::run::Snapshot;

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

fn class_names(guards: &Bound<'_, PyTuple>) -> PyResult<Vec<String>> {
    guards.iter().map(|guard| Ok(guard.get_type().name()?.to_string())).collect()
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
            tracing::give_own_sink(
                &run,
                provided(set.py(), "recorder_for")?.call_blocking((sink,))?.cast()?,
            )?;
        }
        Ok(run)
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

    /// Stops the run and those inside it, from any thread. Their next call raises.
    fn stop(&self, reason: &Bound<'_, PyString>) -> PyResult<()> {
        Ok(self.core.latch((&class(reason.py(), "GuardError")?.call_blocking((reason,))?).into())?)
    }

    /// Clears the stop and detection history, but no total.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.core.resume();
        self.core
            .guards()
            .host
            .customs
            .iter()
            .try_for_each(|(_, custom)| custom.0.bind(py).call_method_blocking("forget", ()).map(drop))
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
