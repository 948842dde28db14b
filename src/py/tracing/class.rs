//! What Python sees of a span. Names with a leading underscore serve the front ends.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::convert;
use super::span::{Role, Span, State};
use super::steps::{TOOL_PREFIX, Verdict};
use crate::py::nudge::PyNudge;
use crate::py::numbers::impossible;
use crate::py::run::{PyRun, Ready};
use crate::py::value::PyValue;
use crate::sync::lock;
use crate::trace::ids::Ids;
use crate::trace::record::{Phase, Record, Spending};
use crate::verdict::quoted;

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Calls one of the parts of a span that are written in Python, as coroutines have to be.
fn in_python<'py>(
    py: Python<'py>,
    name: &str,
    arguments: impl pyo3::call::PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import(intern!(py, "stepguard.tracing._span"))?.call_method1(name, arguments)
}

impl Span {
    /// Whether entering or leaving could wait on a store.
    fn may_wait(&self, py: Python<'_>) -> PyResult<bool> {
        Ok((self.tool.is_some() || self.holds_a_step())
            && self.run.call_method0(py, intern!(py, "_has_store"))?.is_truthy(py)?)
    }
}

#[pymethods]
impl Span {
    /// A span inside this one, in the same run. Use it with `with` or `async with`.
    #[pyo3(signature = (name, data=None))]
    fn span(&self, name: Bound<'_, PyString>, data: Option<Py<PyAny>>) -> Span {
        let (py, ids) = (name.py(), Ids::new(Some(&self.ids), Some(self.ids.run)));
        Span::new(
            name,
            data,
            self.run.clone_ref(py),
            self.scope.clone_ref(py),
            ids,
            self.recording,
            Role::Inner,
        )
    }

    /// Records that something happened, and charges `cost_usd`. An event named `tool.*` is a step.
    #[pyo3(signature = (name, data=None, cost_usd=None))]
    fn event<'py>(
        &self,
        name: &Bound<'py, PyString>,
        data: Given<'_, 'py>,
        cost_usd: Option<f64>,
    ) -> Verdict {
        let (py, name) = (name.py(), name.to_string_lossy());
        let none = py.None();
        let data = data.unwrap_or(none.bind(py));
        let spending = cost_usd.map(|_| convert::spending(None, None, None, cost_usd)).transpose()?;
        match name.strip_prefix(TOOL_PREFIX) {
            None => self.annotate(&name, data, spending.as_ref(), 0, 0).map(|()| None),
            Some("retry") => {
                // The attempt that failed is not the last word on this span.
                lock(&self.state).outcome.failure = None;
                self.annotate(&name, data, spending.as_ref(), 0, 0).map(|()| None)
            }
            Some("result" | "error") => self.describe(&name, data, spending.as_ref()),
            Some(_) => self.announce(&name, data, spending.as_ref()),
        }
    }

    /// `event`, for a coroutine whose budget is in a store: it never blocks the loop.
    #[pyo3(signature = (name, data=None, cost_usd=None))]
    fn aevent<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyString>,
        data: Given<'_, 'py>,
        cost_usd: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        in_python(this.py(), "aevent", (this, name, data, cost_usd))
    }

    /// Labels the run "success", "failure" or "exhausted", for `stepguard tune`. It may have ended.
    fn set_outcome(&self, py: Python<'_>, outcome: &str) -> PyResult<()> {
        if !matches!(outcome, "success" | "failure" | "exhausted") {
            return Err(impossible("outcome", "'success', 'failure' or 'exhausted'", quoted(outcome)));
        }
        if !self.recording {
            return Ok(());
        }
        self.recorder().emit_own(&self.ids, "run.outcome", &[("outcome", outcome)].into_py_dict(py)?)
    }

    /// Prices model calls and charges them to the budgets.
    #[getter]
    fn cost<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        in_python(this.py(), "CostTracker", (this,))
    }

    /// What a tool returned. Guards see it when the span ends.
    #[getter]
    fn result(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        lock(&self.state).outcome.result.as_ref().map(|result| result.clone_ref(py))
    }

    #[setter]
    fn set_result(&self, result: Py<PyAny>) {
        let _former = lock(&self.state).outcome.result.replace(result);
    }

    /// What the guards want the model told, once a tool's span has ended.
    #[getter]
    fn nudge(&self, py: Python<'_>) -> Option<Py<PyNudge>> {
        lock(&self.state).nudge.as_ref().map(|nudge| nudge.clone_ref(py))
    }

    #[getter]
    fn run(&self, py: Python<'_>) -> Py<PyRun> {
        self.run.clone_ref(py)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    #[getter]
    fn trace_id(&self) -> String {
        format!("{:032x}", self.ids.trace)
    }

    #[getter]
    fn run_id(&self) -> String {
        format!("{:016x}", self.ids.run)
    }

    #[getter]
    fn span_id(&self) -> String {
        format!("{:016x}", self.ids.span)
    }

    #[getter]
    fn parent_id(&self) -> Option<String> {
        self.ids.parent.map(|parent| format!("{parent:016x}"))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        Self::enter(&this).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(this: &Bound<'_, Self>, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let verdict = this.get().end(this.py(), exception.iter().nth(1).as_ref());
        Self::leave(this).and(verdict.map(drop))
    }

    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        let py = this.py();
        if this.get().may_wait(py)? {
            return in_python(py, "enter_off_loop", (this,));
        }
        Self::enter(&this)?;
        Bound::new(py, Ready(this.into_any().unbind())).map(Bound::into_any)
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        exception: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        if this.get().may_wait(py)? {
            return in_python(py, "exit_off_loop", (this, exception.iter().nth(1)));
        }
        Self::__exit__(this, exception)?;
        Bound::new(py, Ready(py.None())).map(Bound::into_any)
    }

    fn __repr__(&self) -> String {
        format!("<TraceContext {} {}>", quoted(&self.name), self.span_id())
    }

    fn _check(&self, py: Python<'_>) -> PyResult<()> {
        self.check(py)
    }

    fn _start(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().start(this.py()).map(|()| this)
    }

    #[pyo3(signature = (error=None))]
    fn _end(&self, py: Python<'_>, error: Given<'_, '_>) -> Verdict {
        self.end(py, error)
    }

    fn _leave(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::leave(this)
    }

    fn _current<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        in_python(this.py(), "Visit", (this,))
    }

    fn _run_is_elsewhere(&self, py: Python<'_>) -> PyResult<bool> {
        self.run_is_elsewhere(py)
    }

    #[getter(_also)]
    fn also(&self, py: Python<'_>) -> Option<Py<PyRun>> {
        self.recorder().also.as_ref().map(|also| also.clone_ref(py))
    }

    #[getter(_charged_usd)]
    fn charged_usd(&self) -> f64 {
        lock(&self.state).charged.usd()
    }

    #[pyo3(signature = (model=None, *, provider=None, usage=None, cost_usd=None, estimated=false))]
    fn _set_usage(
        &self,
        model: Given<'_, '_>,
        provider: Given<'_, '_>,
        usage: Given<'_, '_>,
        cost_usd: Option<f64>,
        estimated: bool,
    ) -> PyResult<()> {
        if self.recording {
            let spending = Spending { estimated, ..convert::spending(model, provider, usage, cost_usd)? };
            lock(&self.state).spending = Some(spending);
        }
        Ok(())
    }

    fn _add_usage(
        &self,
        model: &Bound<'_, PyAny>,
        provider: Given<'_, '_>,
        usage: &Bound<'_, PyAny>,
        cost_usd: Option<f64>,
    ) -> PyResult<()> {
        let (py, spending) = (model.py(), convert::spending(Some(model), provider, Some(usage), cost_usd)?);
        let tokens = usage.getattr(intern!(py, "tokens"))?.extract()?;
        self.annotate("llm.usage", py.None().bind(py), Some(&spending), tokens, 1)
    }

    #[pyo3(signature = (
        tool, args=None, result=None, *, error=None, progress_score=None, model=None, provider=None, usage=None,
        cost_usd=None
    ))]
    #[expect(clippy::too_many_arguments)]
    fn _note_step<'py>(
        &self,
        tool: &Bound<'py, PyString>,
        args: Given<'_, 'py>,
        result: Given<'_, 'py>,
        error: Given<'_, 'py>,
        progress_score: Option<f64>,
        model: Given<'_, 'py>,
        provider: Given<'_, 'py>,
        usage: Given<'_, 'py>,
        cost_usd: Option<f64>,
    ) -> PyResult<()> {
        if !self.recording {
            return Ok(());
        }
        let (py, name) = (tool.py(), format!("{TOOL_PREFIX}{}", tool.to_string_lossy()));
        let (failure, spending) =
            (error.and_then(convert::failure), convert::spending(model, provider, usage, cost_usd)?);
        let (failure, spending) = (failure.as_ref(), Some(&spending));
        let record = Record { failure, spending, ..self.record(Phase::Event, name.as_bytes()) };
        self.note(&record, args.unwrap_or(py.None().bind(py)), result.map(PyValue::of), progress_score)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.data)?;
        visit.call(&self.run)?;
        visit.call(&self.scope)?;
        // The collector never runs while a lock is held, since no Python code does.
        let Ok(state) = self.state.try_lock() else { return Ok(()) };
        visit.call(&state.outcome.result)?;
        visit.call(&state.outer)
    }

    fn __clear__(&self) {
        let _state: State = std::mem::take(&mut *lock(&self.state));
    }
}
