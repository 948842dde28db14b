//! A span's life: its start, its end, and its time as the current span.

use std::sync::Mutex;
use std::time::Instant;

use pyo3::exceptions::{PyBaseException, PyRuntimeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::convert;
use super::recorder::Recorder;
use super::scope::Scope;
use super::steps::{Outcome, TOOL_PREFIX, Verdict};
use crate::ledger::Amount;
use crate::money::Money;
use crate::py::context::{self, Variable};
use crate::py::nudge::PyNudge;
use crate::py::run::PyRun;
use crate::py::value::PyValue;
use crate::sync::lock;
use crate::trace::ids::Ids;
use crate::trace::record::{Fields, Phase, Record, Spending, Style};

pub static CURRENT: Variable = Variable::new("stepguard.span");

/// The innermost span that is open in this thread or task.
#[pyfunction(name = "current_span")]
pub fn current(py: Python<'_>) -> PyResult<Option<Bound<'_, Span>>> {
    Ok(CURRENT.get(py)?.cast_into().ok())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Inner,
    /// Stands for a whole run.
    Root,
    /// A root whose run was made for it, and begins when the span is entered.
    Owner,
}

/// Whatever leaves here is dropped after the lock is, since dropping an object can run Python code.
#[derive(Default)]
pub struct State {
    admitted: bool,
    used: bool,
    /// Set while the span is open.
    pub started: Option<Instant>,
    /// Whether an event of this span was a step, so that a `tool.result` describes that step.
    pub announced: bool,
    pub outcome: Outcome,
    pub spending: Option<Spending>,
    /// What this span's events have charged.
    pub charged: Money,
    pub nudge: Option<Py<PyNudge>>,
    /// The span that was current when this one was entered.
    pub outer: Option<Py<Span>>,
    entered_run: bool,
}

/// A stretch of an agent's work. One named `tool.*` is a step: checked on entry, and recorded on exit.
#[pyclass(frozen, weakref, name = "TraceContext", module = "stepguard._core")]
pub struct Span {
    pub name: String,
    /// The name without its prefix, if this is a step.
    pub tool: Option<String>,
    pub data: Option<Py<PyAny>>,
    pub run: Py<PyRun>,
    pub scope: Py<Scope>,
    pub ids: Ids,
    /// False if there is no sink or the trace is sampled out, and then no record is built.
    pub recording: bool,
    role: Role,
    pub state: Mutex<State>,
}

impl Drop for Span {
    /// Spans that were entered and never left form a chain, and freeing a long one by recursion would
    /// overflow the stack. So each span that only its inner one keeps alive is unlinked first.
    fn drop(&mut self) {
        // SAFETY: `span` is a live object, and reading its count changes nothing.
        let is_last = |span: &Py<Span>| unsafe { pyo3::ffi::Py_REFCNT(span.as_ptr()) } == 1;
        let mut outer = lock(&self.state).outer.take();
        while let Some(span) = outer.filter(is_last) {
            outer = lock(&span.get().state).outer.take();
        }
    }
}

impl Span {
    pub fn new(
        name: Bound<'_, PyString>,
        data: Option<Py<PyAny>>,
        run: Py<PyRun>,
        scope: Py<Scope>,
        ids: Ids,
        recording: bool,
        role: Role,
    ) -> Self {
        let name = name.to_string_lossy().into_owned();
        let tool = name.strip_prefix(TOOL_PREFIX).map(str::to_owned);
        Self { name, tool, data, run, scope, ids, recording, role, state: Mutex::default() }
    }

    pub fn recorder(&self) -> &Recorder {
        self.scope.get().recorder.get()
    }

    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.data.as_ref().map_or_else(|| py.None().into_bound(py), |data| data.bind(py).clone())
    }

    pub fn record<'a>(&'a self, phase: Phase, name: &'a [u8]) -> Record<'a> {
        Record::new(phase, &self.ids, name)
    }

    /// Writes a record whose data is the user's.
    #[inline]
    pub fn write(
        &self,
        record: &Record<'_>,
        data: &Bound<'_, PyAny>,
        more: impl FnOnce(&mut Fields, &Style),
    ) -> PyResult<()> {
        if !self.recording {
            return Ok(());
        }
        let (recorder, style) = (self.recorder(), &self.recorder().style);
        let line =
            record.line(style, style.content.then_some(PyValue::of(data)), |fields| more(fields, style));
        recorder.emit(data.py(), &line)
    }

    /// Charges the run, its ancestors and the tracer's budgets; then raises if the run may not go on.
    pub fn charge(
        &self,
        py: Python<'_>,
        spending: Option<&Spending>,
        tokens: u64,
        calls: u64,
    ) -> PyResult<()> {
        let Some(spending) = spending else { return Ok(()) };
        let amount = Amount { tokens, calls, cost: spending.cost.unwrap_or_default() };
        let mut state = lock(&self.state);
        state.charged = state.charged.plus(amount.cost);
        drop(state);
        PyRun::spend(self.run.bind(py), amount, self.recorder().also.as_ref().map(|also| also.bind(py)))
    }

    /// An event that is no step. It is written even if its cost stops the run.
    #[inline]
    pub fn annotate(
        &self,
        name: &str,
        data: &Bound<'_, PyAny>,
        spending: Option<&Spending>,
        tokens: u64,
        calls: u64,
    ) -> PyResult<()> {
        let charged = self.charge(data.py(), spending, tokens, calls);
        let record = Record { spending, ..self.record(Phase::Event, name.as_bytes()) };
        self.write(&record, data, |_, _| {}).and(charged)
    }

    /// The part of starting that may wait on a store.
    pub fn check(&self, py: Python<'_>) -> PyResult<()> {
        if lock(&self.state).used {
            return Err(PyRuntimeError::new_err(
                "a span can be entered once; make a new one for each `with`",
            ));
        }
        if let Some(tool) = self.tool.as_ref().filter(|_| !lock(&self.state).admitted) {
            self.admit(tool, &self.data(py), None)?;
            lock(&self.state).admitted = true;
        }
        Ok(())
    }

    pub fn start(&self, py: Python<'_>) -> PyResult<()> {
        self.check(py)?;
        let mut state = lock(&self.state);
        (state.used, state.started) = (true, Some(Instant::now()));
        drop(state);
        self.write(&self.record(Phase::Start, self.name.as_bytes()), &self.data(py), |_, _| {})
    }

    pub fn end(&self, py: Python<'_>, error: Option<&Bound<'_, PyAny>>) -> Verdict {
        let mut state = lock(&self.state);
        let Some(started) = state.started.take() else { return Ok(None) };
        let duration_ms = Some(started.elapsed().as_micros() as f64 / 1e3);
        let (spending, described) = (state.spending.take(), state.outcome.failure.take());
        let result = state.outcome.result.as_ref().map(|result| result.clone_ref(py));
        drop(state);
        let released = self.release_at_end(py, self.role != Role::Inner);
        if !self.recording && self.tool.is_none() {
            return released;
        }
        let outcome = Outcome { result, failure: error.and_then(convert::failure).or(described) };
        let (failure, spending, data) = (outcome.failure.as_ref(), spending.as_ref(), self.data(py));
        let record =
            Record { duration_ms, failure, spending, ..self.record(Phase::End, self.name.as_bytes()) };
        let Some(tool) = &self.tool else {
            return self.write(&record, &data, |fields, _| self.write_totals(py, fields)).and(released);
        };
        let verdict = self.end_step(tool, &data, &outcome, &record, |fields| self.write_totals(py, fields));
        let propagating = error.is_some_and(|error| error.is_instance_of::<PyBaseException>());
        let nudge = if propagating { self.defer(py, tool, verdict)? } else { verdict? };
        lock(&self.state).nudge = nudge.as_ref().map(|nudge| nudge.clone_ref(py));
        released.and(Ok(nudge))
    }

    fn write_totals(&self, py: Python<'_>, fields: &mut Fields) {
        if self.role == Role::Inner {
            return;
        }
        let core = &self.run.get().core;
        let spent = core.spent();
        let stop =
            self.run.bind(py).getattr(intern!(py, "stopped")).ok().and_then(|stop| convert::failure(&stop));
        fields.object("run", |run| {
            run.count("steps", core.steps_taken());
            run.count("tokens", spent.tokens);
            run.count("calls", spent.calls);
            run.number("cost_usd", Some(spent.cost.usd()));
            match stop.map(|stop| stop.guard.and_then(|(guard, _)| guard).unwrap_or(stop.type_name)) {
                Some(guard) => run.name("stopped_by", guard.as_bytes()),
                None => run.null("stopped_by"),
            }
        });
    }

    /// Whether this span's run has to be made current: it need not if it is, or a run inside it is.
    /// An implicit run never is, or the tasks and traces begun inside it would share its limits.
    pub fn run_is_elsewhere(&self, py: Python<'_>) -> PyResult<bool> {
        let mut inner = context::current(py)?;
        while let Some(run) = inner {
            if run.is(&self.run) {
                return Ok(false);
            }
            inner = run.getattr(intern!(py, "parent"))?.cast_into().ok();
        }
        Ok(!self.scope.get().implicit)
    }

    /// Starts the span, and makes it and its run current.
    pub fn enter(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, span) = (this.py(), this.get());
        span.start(py)?;
        let entered_run = span.run_is_elsewhere(py)?;
        match span.role {
            Role::Owner if entered_run => PyRun::enter(span.run.bind(py))?,
            _ if entered_run => context::push(span.run.bind(py))?,
            _ => {}
        }
        let outer = current(py)?.map(Bound::unbind);
        let mut state = lock(&span.state);
        (state.outer, state.entered_run) = (outer, entered_run);
        drop(state);
        CURRENT.set(this)
    }

    /// Undoes `enter`. Generators leave their blocks out of order and in other tasks, so tokens would not do.
    pub fn leave(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, span) = (this.py(), this.get());
        let outer_of = |span: &Span| lock(&span.state).outer.as_ref().map(|outer| outer.bind(py).clone());
        if std::iter::successors(current(py)?, |inner| outer_of(inner.get())).any(|open| open.is(this)) {
            CURRENT.set(&outer_of(span).into_pyobject(py)?)?;
        }
        let mut state = lock(&span.state);
        // A task that outlives its spans would otherwise keep all of their ancestors alive.
        let (_outer, entered_run) = (state.outer.take(), std::mem::take(&mut state.entered_run));
        drop(state);
        if entered_run { PyRun::exit(span.run.bind(py)) } else { Ok(()) }
    }
}
