//! `TraceFile`: the native half of `JsonlFileSink`.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::base::sync::lock;
use crate::py::shutdown::BlockingCall;
use crate::trace::file::{self, Loss, TraceFile};
use crate::trace::record::OPENING;

/// Appends lines to a file. Once it is open it never raises, but calls `on_loss(records, cause)`.
#[pyclass(frozen, name = "TraceFile", module = "stepguard._core")]
pub struct PyTraceFile {
    // Writes stay attached to the interpreter. Detaching would cost more than the write, and would let
    // another thread fork while this lock is held. Pipes and terminals, which can make a writer wait, are
    // left to the Python half.
    file: Mutex<TraceFile>,
    on_loss: Py<PyAny>,
}

impl PyTraceFile {
    pub fn write(&self, py: Python<'_>, line: &[u8]) -> PyResult<()> {
        self.attempt(py, |file| file.append(line))
    }

    fn attempt(&self, py: Python<'_>, work: impl FnOnce(&mut TraceFile) -> Result<(), Loss>) -> PyResult<()> {
        let outcome = work(&mut lock(&self.file));
        outcome.or_else(|loss| {
            self.on_loss.bind(py).call_blocking((loss.records, loss.cause.to_string())).map(drop)
        })
    }
}

#[pymethods]
impl PyTraceFile {
    #[new]
    fn new(path: PathBuf, buffered: bool, on_loss: Py<PyAny>) -> PyResult<Self> {
        let file = TraceFile::open(&path, buffered).map_err(|cause| {
            let message = format!("cannot append traces to {}: {cause}", path.display());
            match cause.raw_os_error() {
                Some(number) if cfg!(unix) => PyOSError::new_err((number, message)),
                _ => std::io::Error::new(cause.kind(), message).into(),
            }
        })?;
        Ok(Self { file: Mutex::new(file), on_loss })
    }

    /// Appends a JSON object and its line break.
    fn append(&self, py: Python<'_>, line: &str) -> PyResult<()> {
        self.write(py, &[OPENING, line.strip_prefix('{').unwrap_or(line).as_bytes()].concat())
    }

    /// Whether a sink should send this line on without holding it back.
    #[staticmethod]
    fn reports_stop(line: &str) -> bool {
        file::reports_stop(line.as_bytes())
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.attempt(py, TraceFile::flush)
    }

    fn stop_buffering(&self, py: Python<'_>) -> PyResult<()> {
        self.attempt(py, TraceFile::stop_buffering)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.attempt(py, TraceFile::close)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.on_loss)
    }
}
