//! Records a run's stops, nudges and warnings, for every tracer that is attached to the run.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};

use super::run_trace::RunTrace;
use super::span;
use crate::base::sync::lock;
use crate::py::value::PyValue;
use crate::trace::record::{Phase, Record};

#[pymethods]
impl RunTrace {
    fn __call__(this: &Bound<'_, Self>, kind: &str, subject: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, trace) = (this.py(), this.get());
        let span = span::current(py)?;
        let place = span.as_ref().map(|span| &span.get().place).filter(|place| place.trace.is(this));
        let data = PyDict::new(py);
        let attributes: &[&str] = match kind {
            "budget_warning" => &[],
            "nudge" => &["kind", "guard", "evidence"],
            _ => {
                data.set_item("type", subject.get_type().name()?)?;
                &["guard", "code", "limit", "observed", "evidence"]
            }
        };
        attributes.iter().try_for_each(|name| data.set_item(name, subject.getattr_opt(*name)?))?;
        data.set_item("message", subject.str()?)?;
        let name = format!("guard.{kind}");
        let ids = place.map_or_else(|| trace.run_span(), |place| place.ids);
        let record = Record::new(Phase::Event, &ids, name.as_bytes());
        // The data is ours, and so is kept even where content is left out.
        let line = |settings: &_, _| record.line(settings, Some(PyValue::of(&data)), |_| {});
        trace.write(py, place.and_then(|place| place.author()), |_| true, line)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        // The collector never runs while a lock is held, since no Python code does.
        let Ok(writers) = self.writers.try_lock() else { return Ok(()) };
        writers.iter().try_for_each(|writer| visit.call(&writer.recorder.0))
    }

    fn __clear__(&self) {
        let _writers = std::mem::take(&mut *lock(&self.writers));
    }
}
