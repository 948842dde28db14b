//! A span's data, and its time as the current span.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use pyo3::prelude::*;

use super::recorder::Recorder;
use super::run_trace::{Author, RunTrace};
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::base::verdict::Nudge;
use crate::py::run::{PyRun, context};
use crate::py::variable::Variable;
use crate::run::{OpenStep, Origin, Source};
use crate::trace::ids::Ids;
use crate::trace::record::Failure;

pub const TOOL_PREFIX: &str = "tool.";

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

/// Whatever is taken out of this is dropped after the lock is released, since dropping an object can run
/// Python code.
#[derive(Default)]
pub struct State {
    pub used: bool,
    /// Set while the span is open.
    pub started: Option<Instant>,
    /// A tool's claim on its step, from the check until the end.
    pub step: Option<OpenStep>,
    /// The arguments of the enclosing step that it has joined, which stand for its own.
    pub joined_args: Option<Py<PyAny>>,
    /// Whether an event of this span was a step, so that a `tool.result` describes that step.
    pub announced: bool,
    pub result: Option<Py<PyAny>>,
    /// What a `tool.error` event has said.
    pub failure: Option<Failure>,
    /// What this span's events have charged.
    pub charged: Money,
    pub nudge: Option<Arc<Nudge>>,
    /// The span that was current when this one was entered.
    pub outer: Option<Py<Span>>,
    entered_run: bool,
}

/// Where a record goes: its run, the tracer that it comes through, and the span that it belongs to.
pub struct Place {
    pub run: Py<PyRun>,
    pub trace: Py<RunTrace>,
    pub recorder: Option<Py<Recorder>>,
    /// Whether that tracer made the run, which then has its budgets and rate limits.
    pub is_own_run: bool,
    /// False if that tracer has no sink or has left the trace out of its sample.
    pub recording: bool,
    pub ids: Ids,
}

impl Place {
    pub fn author(&self) -> Author<'_> {
        self.recorder.as_ref().map(|recorder| (recorder, self.recording))
    }

    /// The same tracer's place in the span with `ids`.
    pub fn at(&self, py: Python<'_>, ids: Ids) -> Self {
        let (run, trace) = (self.run.clone_ref(py), self.trace.clone_ref(py));
        Self {
            run,
            trace,
            recorder: self.recorder.as_ref().map(|it| it.clone_ref(py)),
            is_own_run: self.is_own_run,
            recording: self.recording,
            ids,
        }
    }

    /// The place of a new span inside this one.
    pub fn below(&self, py: Python<'_>) -> Self {
        self.at(py, Ids::new(Some(&self.ids), Some(self.ids.run)))
    }
}

/// A stretch of an agent's work. One named `tool.*` is a step: checked on entry, and recorded on exit.
#[pyclass(frozen, weakref, name = "TraceContext", module = "stepguard._core")]
pub struct Span {
    pub name: String,
    pub data: Option<Py<PyAny>>,
    pub place: Place,
    pub role: Role,
    /// Who reports it, if it is a step.
    pub origin: Origin,
    pub state: Mutex<State>,
}

impl Drop for Span {
    fn drop(&mut self) {
        let (step, mut outer) = {
            let mut state = lock(&self.state);
            (state.step.take(), state.outer.take())
        };
        step.inspect(|step| self.place.run.get().core.cancel_step(*step));
        // Spans that were entered and never left form a chain, and freeing a long one by recursion would
        // overflow the stack. So each span that only its inner one keeps alive is unlinked first.
        // SAFETY: `span` is a live object, and reading its count changes nothing.
        let is_last = |span: &Py<Span>| unsafe { pyo3::ffi::Py_REFCNT(span.as_ptr()) } == 1;
        while let Some(span) = outer.filter(is_last) {
            outer = lock(&span.get().state).outer.take();
        }
    }
}

impl Span {
    pub fn new(name: String, data: Option<Py<PyAny>>, place: Place, role: Role) -> Self {
        Self { name, data, place, role, origin: Origin::new(Source::Span), state: Mutex::default() }
    }

    /// Its name without the prefix, if it is a step.
    #[inline]
    pub fn tool(&self) -> Option<&str> {
        self.name.strip_prefix(TOOL_PREFIX)
    }

    pub fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.data.as_ref().map_or_else(|| py.None().into_bound(py), |data| data.bind(py).clone())
    }

    /// The current span, and then each that was current when the one before it was entered.
    pub fn open_spans(py: Python<'_>) -> PyResult<impl Iterator<Item = Bound<'_, Self>>> {
        let outer = move |span: &Bound<'_, Self>| {
            lock(&span.get().state).outer.as_ref().map(|outer| outer.bind(py).clone())
        };
        Ok(std::iter::successors(current(py)?, outer))
    }

    /// Whether this span's run has to be made current: it need not if it is, or a run inside it is.
    /// An implicit run never is, or the tasks and traces begun inside it would share its limits.
    pub fn run_is_elsewhere(&self, py: Python<'_>) -> PyResult<bool> {
        let run = &self.place.run.get().core;
        Ok(run.options.latching
            && !context::current(py)?.is_some_and(|current| current.get().core.is_within(run)))
    }

    /// Makes the span and its run current.
    pub fn enter(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, span) = (this.py(), this.get());
        let entered_run = span.run_is_elsewhere(py)?;
        match span.role {
            Role::Owner if entered_run => PyRun::enter(span.place.run.bind(py))?,
            _ if entered_run => context::push(span.place.run.bind(py))?,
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
        let is_open_here = Self::open_spans(py)?.any(|open| open.is(this));
        let mut state = lock(&span.state);
        // A task that outlives its spans would otherwise keep all of their ancestors alive.
        let (outer, entered_run) = (state.outer.take(), std::mem::take(&mut state.entered_run));
        drop(state);
        if is_open_here {
            CURRENT.set(&outer.into_pyobject(py)?)?;
        }
        if entered_run { context::pop(span.place.run.bind(py)) } else { Ok(()) }
    }
}
