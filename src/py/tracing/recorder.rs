//! `Recorder`: the native half of `Tracer`. It finds a new span's place, and hands lines to the sinks.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};

use super::file::PyTraceFile;
use super::scope::Scope;
use super::span::{self, Role, Span};
use crate::py::context;
use crate::py::run::PyRun;
use crate::py::value::{PyValue, utf8};
use crate::trace::ids::{Ids, chance};
use crate::trace::record::{Phase, Record, Style};

#[pyclass(frozen, module = "stepguard._core")]
pub struct Recorder {
    pub style: Style,
    /// The tracer's budgets and rate limits, which costs answer to whichever run is current.
    pub also: Option<Py<PyRun>>,
    /// Each is a `TraceFile`, or a callable that takes a line and does not raise.
    outputs: Vec<Py<PyAny>>,
    sampling_rate: f64,
    /// Gives the implicit run of this thread or task.
    implicit_run: Py<PyAny>,
    /// Hears once of each run that the tracer is used in, and did not make.
    on_foreign_run: Py<PyAny>,
    /// A `WeakKeyDictionary` from each run to its [`Scope`].
    scopes: Py<PyAny>,
}

impl Recorder {
    pub fn emit(&self, py: Python<'_>, line: &[u8]) -> PyResult<()> {
        let mut text: Option<Bound<'_, PyString>> = None;
        for output in &self.outputs {
            if let Ok(file) = output.bind(py).cast_exact::<PyTraceFile>() {
                file.get().write(py, line)?;
                continue;
            }
            let text = match &mut text {
                Some(text) => text,
                none => none.insert(PyString::from_bytes(py, line)?),
            };
            output.call1(py, (&*text,))?;
        }
        Ok(())
    }

    /// Writes an event whose data is ours, and so is kept even where content is left out.
    pub fn emit_own(&self, ids: &Ids, name: &str, data: &Bound<'_, PyDict>) -> PyResult<()> {
        let record = Record::new(Phase::Event, ids, name.as_bytes());
        self.emit(data.py(), &record.line(&self.style, Some(PyValue::of(data)), |_| {}))
    }

    /// Whether to record what begins below `parent`. A trace is kept or left out as a whole.
    fn samples(this: &Bound<'_, Self>, parent: Option<&Span>) -> bool {
        match parent {
            Some(parent) if parent.scope.get().recorder.is(this) => parent.recording,
            _ => !this.get().outputs.is_empty() && chance(this.get().sampling_rate),
        }
    }

    /// The run's scope, and whether this call has made it.
    fn scope<'py>(
        this: &Bound<'py, Self>,
        run: &Bound<'py, PyRun>,
        parent: Option<&Span>,
        implicit: bool,
    ) -> PyResult<(Bound<'py, Scope>, bool)> {
        let py = this.py();
        let sibling = parent.filter(|parent| parent.run.is(run));
        if let Some(scope) = sibling.map(|span| &span.scope).filter(|scope| scope.get().recorder.is(this)) {
            return Ok((scope.bind(py).clone(), false));
        }
        let scopes = this.get().scopes.bind(py);
        if let Ok(known) = scopes.call_method1(intern!(py, "get"), (run,))?.cast_into() {
            return Ok((known, false));
        }
        let home = Ids::new(parent.map(|span| &span.ids), sibling.map(|span| span.ids.run));
        let fresh = Bound::new(py, Scope::new(this, home, Self::samples(this, parent), implicit))?;
        // Another thread may have got there first.
        let scope = scopes.call_method1(intern!(py, "setdefault"), (run, &fresh))?.cast_into::<Scope>()?;
        let made = scope.is(&fresh);
        if made && !this.get().outputs.is_empty() {
            run.call_method1(intern!(py, "_subscribe"), (fresh,))?;
        }
        Ok((scope, made))
    }

    fn current_place<'py>(
        this: &Bound<'py, Self>,
        parent: Option<&Span>,
    ) -> PyResult<(Bound<'py, PyRun>, Bound<'py, Scope>)> {
        let (run, implicit) = match context::current(this.py())? {
            Some(run) => (run, false),
            None => (this.get().implicit_run.bind(this.py()).call0()?.cast_into()?, true),
        };
        let (scope, is_new) = Self::scope(this, &run, parent, implicit)?;
        if is_new && !implicit {
            this.get().on_foreign_run.call1(this.py(), (&run,))?;
        }
        Ok((run, scope))
    }

    /// The ids of one more span in a scope, and whether it is recorded.
    fn place(this: &Bound<'_, Self>, scope: &Scope, parent: Option<&Span>) -> (Ids, bool) {
        let ids = Ids::new(parent.map(|span| &span.ids), Some(scope.home.run));
        match parent {
            // An implicit run never ends, so each of its outermost spans is a trace of its own.
            None if scope.implicit => (ids, Self::samples(this, None)),
            None => (Ids { trace: scope.home.trace, ..ids }, scope.recording),
            Some(parent) if parent.scope.get().recorder.is(this) => (ids, parent.recording),
            Some(_) => (ids, scope.recording),
        }
    }
}

#[pymethods]
impl Recorder {
    #[new]
    #[pyo3(signature = (
        outputs, *, service, session_id, metadata, sampling_rate, capture_content, max_value_bytes, also,
        implicit_run, on_foreign_run
    ))]
    #[expect(clippy::too_many_arguments)]
    fn new(
        outputs: Vec<Py<PyAny>>,
        service: &Bound<'_, PyString>,
        session_id: Option<&Bound<'_, PyString>>,
        metadata: Option<Bound<'_, PyAny>>,
        sampling_rate: f64,
        capture_content: bool,
        max_value_bytes: usize,
        also: Option<Py<PyRun>>,
        implicit_run: Py<PyAny>,
        on_foreign_run: Py<PyAny>,
    ) -> PyResult<Self> {
        let (session_id, metadata) = (session_id.map(utf8), metadata.map(PyValue));
        let style = Style::new(
            &utf8(service),
            session_id.as_deref(),
            metadata.as_ref(),
            capture_content,
            max_value_bytes,
        );
        let scopes = service.py().import("weakref")?.call_method0("WeakKeyDictionary")?.unbind();
        Ok(Self { style, also, outputs, sampling_rate, implicit_run, on_foreign_run, scopes })
    }

    /// The current run, or else the implicit one. What its guards say is traced from now on.
    fn run<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyRun>> {
        let parent = span::current(this.py())?;
        Self::current_place(this, parent.as_ref().map(Bound::get)).map(|(run, _)| run)
    }

    /// A span below the current one, in the current or the implicit run.
    #[pyo3(signature = (name, data=None))]
    fn span(this: &Bound<'_, Self>, name: Bound<'_, PyString>, data: Option<Py<PyAny>>) -> PyResult<Span> {
        let parent = span::current(this.py())?;
        let parent = parent.as_ref().map(Bound::get);
        let (run, scope) = Self::current_place(this, parent)?;
        let (ids, recording) = Self::place(this, scope.get(), parent);
        Ok(Span::new(name, data, run.unbind(), scope.unbind(), ids, recording, Role::Inner))
    }

    /// The span of a whole run. If it `owns` the run, entering the span enters the run.
    fn root(
        this: &Bound<'_, Self>,
        name: Bound<'_, PyString>,
        data: Option<Py<PyAny>>,
        run: Bound<'_, PyRun>,
        parent: Option<Bound<'_, Span>>,
        owns: bool,
    ) -> PyResult<Span> {
        let parent = parent.as_ref().map(Bound::get);
        let (ids, recording, scope) = match Self::scope(this, &run, parent, false)? {
            (scope, true) => (scope.get().home, scope.get().recording, scope),
            (scope, false) => {
                let (ids, recording) = Self::place(this, scope.get(), parent);
                (ids, recording, scope)
            }
        };
        let role = if owns { Role::Owner } else { Role::Root };
        Ok(Span::new(name, data, run.unbind(), scope.unbind(), ids, recording, role))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.also)?;
        self.outputs
            .iter()
            .chain([&self.implicit_run, &self.on_foreign_run, &self.scopes])
            .try_for_each(|object| visit.call(object))
    }
}
