//! `Recorder`: the native half of `Tracer`. It hands lines to the sinks.

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::file::PyTraceFile;
use crate::py::run::{Core, PyRun};
use crate::py::shutdown::BlockingCall;
use crate::trace::ids::chance;
use crate::trace::record::RecordSettings;

#[pyclass(frozen, module = "stepguard._core")]
pub struct Recorder {
    pub settings: RecordSettings,
    /// For a record that comes from a tracer which leaves content out.
    pub settings_without_content: RecordSettings,
    /// The tracer's budgets and rate limits, which its calls answer to whichever run is current.
    pub shared_limits: Option<Py<PyRun>>,
    /// Each is a `TraceFile`, or a callable that takes a line and does not raise. Its number is equal for
    /// outputs that end in the same place.
    pub outputs: Vec<(i64, Py<PyAny>)>,
    pub sampling_rate: f64,
    pub enforcing: bool,
    /// Gives the implicit run of this thread or task.
    pub implicit_run: Py<PyAny>,
    /// Given the guards of a run that the tracer did not make, gives those of the tracer's that it lacks.
    pub missing_guards: Option<Py<PyAny>>,
}

impl Recorder {
    pub fn shared_limits(&self) -> Option<&Core> {
        self.shared_limits.as_ref().map(|run| &run.get().core)
    }

    /// Whether to record a new trace.
    pub fn samples(&self) -> bool {
        !self.outputs.is_empty() && chance(self.sampling_rate)
    }

    /// Writes a line to every output, except those whose number is among `served`.
    pub fn emit(&self, py: Python<'_>, line: &[u8], served: &[i64]) -> PyResult<()> {
        let mut text: Option<Bound<'_, PyString>> = None;
        for (_, output) in self.outputs.iter().filter(|(key, _)| !served.contains(key)) {
            if let Ok(file) = output.bind(py).cast_exact::<PyTraceFile>() {
                file.get().write(py, line)?;
                continue;
            }
            let text = match &mut text {
                Some(text) => text,
                none => none.insert(PyString::from_bytes(py, line)?),
            };
            output.bind(py).call_blocking((&*text,))?;
        }
        Ok(())
    }
}
