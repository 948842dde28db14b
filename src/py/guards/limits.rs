//! `MaxStepsGuard` and `TimeoutGuard`.

use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::direct::Direct;
use super::{BuiltIn, Role};
use crate::clock::Clock;
use crate::guards::{Deadline, Spec, StepCap};
use crate::py::clock::{ManualClock, given};
use crate::py::errors::raised;
use crate::py::nudge::PyNudge;
use crate::py::numbers::{at_least, positive_ns, share};
use crate::sync::lock;

/// Stops a run that has taken `max_steps` steps.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct MaxStepsGuard(Direct);

#[pymethods]
impl MaxStepsGuard {
    #[new]
    #[pyo3(signature = (max_steps=50, *, wrap_up_at_pct=None))]
    fn new(
        py: Python<'_>,
        max_steps: i64,
        wrap_up_at_pct: Option<f64>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, max_steps, wrap_up_at_pct);
        let (max_steps, wrap_up_at) =
            (at_least("max_steps", max_steps, 1)?, share("wrap_up_at_pct", wrap_up_at_pct)?);
        let spec = Spec::MaxSteps(StepCap { max_steps, wrap_up_at });
        Ok(BuiltIn::start(settings, Role::Template(spec), None).add_subclass(Self(Direct::new(spec))))
    }

    /// Counts a step that was taken, and raises if it was the last.
    fn check(&self, py: Python<'_>) -> PyResult<Option<PyNudge>> {
        self.0.record_bare(py, "", 0, false)
    }

    /// Forgets the direct calls so far.
    fn reset(&self) {
        self.0.reset();
    }
}

/// Stops a run once `max_seconds` have passed since it began.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct TimeoutGuard {
    deadline: Deadline,
    clock: Clock,
    started_ns: Mutex<Option<u64>>,
}

#[pymethods]
impl TimeoutGuard {
    #[new]
    #[pyo3(signature = (max_seconds, *, wrap_up_at_pct=None, clock=None))]
    fn new<'py>(
        py: Python<'py>,
        max_seconds: f64,
        wrap_up_at_pct: Option<f64>,
        clock: Option<&Bound<'py, ManualClock>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let settings = settings!(py, max_seconds, wrap_up_at_pct, clock);
        let (limit_ns, wrap_up_at) =
            (positive_ns("max_seconds", max_seconds)?, share("wrap_up_at_pct", wrap_up_at_pct)?);
        let deadline = Deadline { limit_ns, wrap_up_at };
        let guard = Self { deadline, clock: given(clock).unwrap_or_default(), started_ns: Mutex::new(None) };
        Ok(BuiltIn::start(settings, Role::Template(Spec::Timeout(deadline)), given(clock))
            .add_subclass(guard))
    }

    /// Starts the guard's own timer. A run that lists the guard keeps its own time.
    fn start(&self) {
        *lock(&self.started_ns) = Some(self.clock.now_ns());
    }

    /// Raises if the time since `start()` is up.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        let Some(started_ns) = *lock(&self.started_ns) else {
            return Err(PyRuntimeError::new_err("TimeoutGuard.check() needs start() or a with block first"));
        };
        let stop = self.deadline.test(self.clock.now_ns().saturating_sub(started_ns));
        stop.map_or(Ok(()), |stop| Err(raised(py, &stop)))
    }

    /// Stops the guard's own timer.
    fn reset(&self) {
        *lock(&self.started_ns) = None;
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this.get().start();
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        if exception.iter().all(|part| part.is_none()) { self.check(exception.py()) } else { Ok(()) }
    }
}
