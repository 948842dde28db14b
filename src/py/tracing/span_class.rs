//! What Python sees of a span.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::convert;
use super::span::{Role, Span, State};
use crate::base::sync::lock;
use crate::base::verdict::quoted;
use crate::py::nudge::PyNudge;
use crate::py::provided::provided;
use crate::py::ready::Ready;
use crate::py::run::PyRun;
use crate::py::shutdown::BlockingCall;
use crate::py::value;

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl Span {
    /// Whether entering or leaving could wait on a store.
    fn may_wait(&self) -> bool {
        let core = &self.place.run.get().core;
        (self.tool().is_some() || lock(&core.host.awaited).is_some())
            && core.chain(self.place.limits_for_steps(), |chain| chain.has_store())
    }
}

/// The dollars that were charged through a span.
#[pyfunction]
pub fn span_cost(span: &Bound<'_, Span>) -> f64 {
    lock(&span.get().state).charged.usd()
}

#[pymethods]
impl Span {
    /// A span inside this one, in the same run. Use it with `with` or `async with`.
    #[pyo3(signature = (name, data=None))]
    fn span(&self, name: &Bound<'_, PyString>, data: Option<Py<PyAny>>) -> Span {
        Span::new(value::name(name).into_owned(), data, self.place.below(name.py()), Role::Inner)
    }

    /// Records that something happened, and charges `cost_usd`. An event named `tool.*` is a step.
    #[pyo3(signature = (name, data=None, cost_usd=None))]
    fn event<'py>(
        &self,
        name: &Bound<'py, PyString>,
        data: Given<'_, 'py>,
        cost_usd: Option<f64>,
    ) -> PyResult<Option<PyNudge>> {
        let none = name.py().None();
        let spending = cost_usd.map(|_| convert::spending(None, None, None, cost_usd)).transpose()?;
        Ok(self
            .add_event(&value::name(name), data.unwrap_or(none.bind(name.py())), spending.as_ref())?
            .map(PyNudge))
    }

    /// `event`, for a coroutine whose budget is in a store: it never blocks the loop.
    #[pyo3(signature = (name, data=None, cost_usd=None))]
    fn aevent<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyString>,
        data: Given<'_, 'py>,
        cost_usd: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        provided(this.py(), "aevent")?.call1((this, name, data, cost_usd))
    }

    /// Labels the run "success", "failure" or "exhausted", for `stepguard tune`. It may have ended.
    fn set_outcome(&self, py: Python<'_>, outcome: &str) -> PyResult<()> {
        self.place.write_outcome(py, outcome)
    }

    /// Prices model calls and charges them to the budgets.
    #[getter]
    fn cost<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        provided(this.py(), "CostTracker")?.call_blocking((this,))
    }

    /// What a tool returned. Guards see it when the span ends.
    #[getter]
    fn result(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        lock(&self.state).result.as_ref().map(|result| result.clone_ref(py))
    }

    #[setter]
    fn set_result(&self, result: Py<PyAny>) {
        let _former = lock(&self.state).result.replace(result);
    }

    /// What the guards want the model told, once a tool's span has ended.
    #[getter]
    fn nudge(&self) -> Option<PyNudge> {
        let nudge = lock(&self.state).nudge.clone()?;
        self.place.run.get().core.note_nudge_read(&nudge);
        Some(PyNudge(nudge))
    }

    #[getter]
    fn run(&self, py: Python<'_>) -> Py<PyRun> {
        self.place.run.clone_ref(py)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    #[getter]
    fn trace_id(&self) -> String {
        format!("{:032x}", self.place.ids.trace)
    }

    #[getter]
    fn run_id(&self) -> String {
        format!("{:016x}", self.place.ids.run)
    }

    #[getter]
    fn span_id(&self) -> String {
        format!("{:016x}", self.place.ids.span)
    }

    #[getter]
    fn parent_id(&self) -> Option<String> {
        self.place.ids.parent.map(|parent| format!("{parent:016x}"))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().start(this.py())?;
        Self::enter(&this).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(this: &Bound<'_, Self>, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let verdict = this.get().end(this.py(), exception.iter().nth(1).as_ref(), None);
        Self::leave(this).and(verdict)
    }

    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        let py = this.py();
        if this.get().may_wait() {
            return provided(py, "enter_off_loop")?.call1((this,));
        }
        Bound::new(py, Ready(Self::__enter__(this)?.into_any().unbind())).map(Bound::into_any)
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        exception: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        if this.get().may_wait() {
            return provided(py, "exit_off_loop")?.call1((this, exception.iter().nth(1)));
        }
        Self::__exit__(this, exception)?;
        Bound::new(py, Ready(py.None())).map(Bound::into_any)
    }

    fn __repr__(&self) -> String {
        format!("<TraceContext {} {}>", quoted(&self.name), self.span_id())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.data)?;
        visit.call(&self.place.run)?;
        visit.call(&self.place.trace)?;
        visit.call(&self.place.recorder)?;
        // The collector never runs while a lock is held, since no Python code does.
        let Ok(state) = self.state.try_lock() else { return Ok(()) };
        visit.call(&state.result)?;
        visit.call(&state.joined_args)?;
        visit.call(&state.outer)
    }

    fn __clear__(&self) {
        let state: State = std::mem::take(&mut *lock(&self.state));
        state.step.inspect(|step| self.place.run.get().core.cancel_step(*step));
    }
}
