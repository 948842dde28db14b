//! The audit log's file.

use std::io;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::file_error;
use crate::governance::audit::{Hash, Log, Verifier};
use crate::py::value::{PyValue, utf8};
use crate::trace::encode;

#[pyclass(frozen, module = "stepguard._core")]
pub struct AuditChain {
    log: Log,
    path: PathBuf,
}

#[pymethods]
impl AuditChain {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, key: Option<&[u8]>) -> PyResult<Self> {
        Ok(Self { log: retry_on_signal(py, &path, || Log::open(&path, key))?, path })
    }

    fn append(
        &self,
        py: Python<'_>,
        kind: &Bound<'_, PyString>,
        data: Bound<'_, PyAny>,
        max_bytes: usize,
    ) -> PyResult<String> {
        let mut json = Vec::with_capacity(512);
        encode::text(&mut json, &utf8(kind), encode::NAME_BYTES);
        let kind_bytes = json.len();
        encode::object(&mut json, &PyValue(data), max_bytes);
        let (kind, data) = json.split_at(kind_bytes);
        retry_on_signal(py, &self.path, || self.log.append(kind, data)).map(hex::encode)
    }

    fn head(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(retry_on_signal(py, &self.path, || self.log.head())?.map(hex::encode))
    }
}

/// Sound records, torn lines, the head and the first problem.
#[pyfunction]
pub fn verify_audit_chain(
    py: Python<'_>,
    path: PathBuf,
    key: Option<&[u8]>,
    head: Option<Hash>,
) -> PyResult<(u64, u64, Option<String>, Option<String>)> {
    let mut verifier = retry_on_signal(py, &path, || Verifier::open(&path, key, head))?;
    loop {
        if let Some(found) = retry_on_signal(py, &path, || verifier.advance(1 << 14))? {
            return Ok((found.records, found.torn_lines, found.head.map(hex::encode), found.problem));
        }
        py.check_signals()?;
    }
}

/// Works without the interpreter, and lets a signal's handler run if one ends a wait for the lock.
fn retry_on_signal<T: Send>(
    py: Python<'_>,
    path: &Path,
    mut work: impl FnMut() -> io::Result<T> + Send,
) -> PyResult<T> {
    loop {
        match py.detach(&mut work) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => py.check_signals()?,
            outcome => return outcome.map_err(|error| file_error(error, path)),
        }
    }
}
