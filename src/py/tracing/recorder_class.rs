//! What Python sees of a recorder.

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use super::placing::{attach_once, current_run, new_span};
use super::recorder::Recorder;
use super::run_trace::{Attachment, RunTrace};
use super::span::{Role, Span};
use crate::base::sync::lock;
use crate::py::run::{PyRun, enforcing};
use crate::py::value::{self, PyValue, utf8};
use crate::trace::record::RecordSettings;

#[pymethods]
impl Recorder {
    #[new]
    #[pyo3(signature = (
        outputs, *, service, session_id, metadata, sampling_rate, capture_content, max_value_bytes, mode,
        shared_limits, implicit_run, missing_guards
    ))]
    #[expect(clippy::too_many_arguments)]
    fn new(
        outputs: Vec<(i64, Py<PyAny>)>,
        service: &Bound<'_, PyString>,
        session_id: Option<&Bound<'_, PyString>>,
        metadata: Option<&Bound<'_, PyAny>>,
        sampling_rate: f64,
        capture_content: bool,
        max_value_bytes: usize,
        mode: &str,
        shared_limits: Option<Py<PyRun>>,
        implicit_run: Py<PyAny>,
        missing_guards: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (session_id, metadata) = (session_id.map(utf8), metadata.map(PyValue::of));
        let settings = RecordSettings::new(
            &utf8(service),
            session_id.as_deref(),
            metadata,
            capture_content,
            max_value_bytes,
        );
        let (mut settings_without_content, enforcing) = (settings.clone(), enforcing(mode)?);
        settings_without_content.content = false;
        Ok(Self {
            settings,
            settings_without_content,
            shared_limits,
            outputs,
            sampling_rate,
            enforcing,
            implicit_run,
            missing_guards,
        })
    }

    /// The current run, or else the implicit one. From now on it has the tracer's guards, and is traced.
    fn run<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyRun>> {
        let (run, how) = current_run(this)?;
        attach_once(this, &run, how).map(|()| run)
    }

    /// The span of a whole run. If it `owns` the run, entering the span enters the run.
    fn root(
        this: &Bound<'_, Self>,
        name: &Bound<'_, PyString>,
        data: Option<Py<PyAny>>,
        run: Bound<'_, PyRun>,
        parent: Option<Bound<'_, Span>>,
        owns: bool,
    ) -> PyResult<Span> {
        let is_first = RunTrace::existing(&run).is_none_or(|trace| lock(&trace.get().writers).is_empty());
        let mut place = new_span(this, run, parent.as_ref().map(Bound::get), Attachment::Maker)?;
        if is_first {
            place.ids = place.trace.get().run_span();
        }
        Ok(Span::new(
            value::name(name).into_owned(),
            data,
            place,
            if owns { Role::Owner } else { Role::Root },
        ))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.shared_limits)?;
        visit.call(&self.missing_guards)?;
        visit.call(&self.implicit_run)?;
        self.outputs.iter().try_for_each(|(_, output)| visit.call(output))
    }
}
