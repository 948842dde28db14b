//! Reports the steps whose results are in a request's history.

use pyo3::exceptions::{PyRecursionError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyString};

use crate::meter::{ClaimedStep, Content};
use crate::py::errors::class;
use crate::py::run::{Outcome, PyRun, ToolCall};
use crate::py::shutdown::BlockingCall;
use crate::py::tracing::{self, Recorder, convert};
use crate::run::{Origin, Source};

/// Custom guards and traces get the values that the program had.
fn value<'py>(py: Python<'py>, content: &Content) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (Content::Json(text) | Content::Text(text)) = content else { return Ok(py.None().into_bound(py)) };
    let text = PyString::new(py, text).into_any();
    let is_malformed = |error: &PyErr| {
        error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyRecursionError>(py)
    };
    match content {
        Content::Json(_) => LOADS
            .import(py, "json", "loads")?
            .call_blocking((&text,))
            .or_else(|error| if is_malformed(&error) { Ok(text) } else { Err(error) }),
        _ => Ok(text),
    }
}

fn report_one(run: &Bound<'_, PyRun>, recorder: &Py<Recorder>, step: &ClaimedStep) -> PyResult<()> {
    let py = run.py();
    let values = value(py, &step.arguments).and_then(|args| Ok((args, value(py, &step.result)?)));
    let (args, result) = values.inspect_err(|_| run.get().core.cancel_step(step.open))?;
    let (failed, open) = (step.failed, Some(step.open));
    let outcome = Outcome { result: Some(&result), failed, open, ..Outcome::default() };
    let call = ToolCall::new(run, &step.tool, &args, Origin::new(Source::History));
    tracing::report_call(call, &outcome, Some(recorder), || {
        (convert::failure(&PyBool::new(py, failed)), None)
    })
    .map(drop)
}

/// Reports every step, since its tool has run, and then raises the first stop among them.
pub fn report(run: &Bound<'_, PyRun>, recorder: &Py<Recorder>, steps: Vec<ClaimedStep>) -> PyResult<()> {
    let (py, mut first_stop, mut steps) = (run.py(), Ok(()), steps.iter());
    while let Some(step) = steps.next() {
        match report_one(run, recorder, step) {
            Err(error) if !error.is_instance(py, &class(py, "GuardError")?) => {
                steps.for_each(|step| run.get().core.cancel_step(step.open));
                return Err(error);
            }
            outcome => first_stop = first_stop.and(outcome),
        }
    }
    first_stop
}
