//! What one tracer keeps for one run. It listens to the run, and so must not own it.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};

use super::recorder::Recorder;
use super::span;
use super::steps::Tally;
use crate::sync::lock;
use crate::trace::ids::Ids;

#[pyclass(frozen, module = "stepguard._core")]
pub struct Scope {
    pub recorder: Py<Recorder>,
    /// The run's own span, which guards' events belong to when no other of its spans is current.
    pub home: Ids,
    pub recording: bool,
    pub implicit: bool,
    pub tally: Mutex<Tally>,
}

impl Scope {
    pub fn new(recorder: &Bound<'_, Recorder>, home: Ids, recording: bool, implicit: bool) -> Self {
        Self { recorder: recorder.clone().unbind(), home, recording, implicit, tally: Mutex::default() }
    }
}

#[pymethods]
impl Scope {
    /// Records what a guard said.
    fn __call__(this: &Bound<'_, Self>, kind: &str, subject: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, scope) = (this.py(), this.get());
        let (ids, recording) = match span::current(py)?.as_ref().map(Bound::get) {
            Some(span) if span.scope.is(this) => (span.ids, span.recording),
            _ => (scope.home, scope.recording),
        };
        if !recording {
            return Ok(());
        }
        let data = PyDict::new(py);
        let (name, attributes): (_, &[&str]) = match kind {
            "warning" => ("budget_warning", &[]),
            "nudge" => (kind, &["kind", "guard", "evidence"]),
            _ => {
                data.set_item("type", subject.get_type().name()?)?;
                (kind, &["guard", "code", "limit", "observed", "evidence"])
            }
        };
        attributes.iter().try_for_each(|name| data.set_item(name, subject.getattr_opt(*name)?))?;
        data.set_item("message", subject.str()?)?;
        scope.recorder.get().emit_own(&ids, &format!("guard.{name}"), &data)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.recorder)?;
        let Ok(tally) = self.tally.try_lock() else { return Ok(()) };
        visit.call(tally.held.as_ref().map(|held| &held.args))?;
        visit.call(tally.owed.as_ref().map(|(_, stop)| stop))
    }

    fn __clear__(&self) {
        let _tally = std::mem::take(&mut *lock(&self.tally));
    }
}
