//! The workspace's directory.

use std::path::{Path, PathBuf};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::file_error;
use crate::governance::workspace::{Failure, Workspace};
use crate::py::errors::class;
use crate::py::shutdown::BlockingCall;

#[pyclass(frozen, module = "stepguard._core")]
pub struct ConfinedDirectory(Workspace);

#[pymethods]
impl ConfinedDirectory {
    #[new]
    fn new(root: PathBuf) -> PyResult<Self> {
        Workspace::open(&root).map(Self).map_err(|error| file_error(error, &root))
    }

    fn resolve(&self, py: Python<'_>, path: PathBuf) -> PyResult<PathBuf> {
        detached(py, &path, || self.0.resolve(&path))
    }

    fn read(
        &self,
        py: Python<'_>,
        path: PathBuf,
        skipped: u64,
        max_lines: u64,
        max_bytes: usize,
    ) -> PyResult<String> {
        detached(py, &path, || self.0.read(&path, skipped, max_lines, max_bytes))
    }

    fn write(&self, py: Python<'_>, path: PathBuf, content: &[u8], protected: Vec<PathBuf>) -> PyResult<()> {
        detached(py, &path, || self.0.write(&path, content, &protected))
    }

    fn edit(
        &self,
        py: Python<'_>,
        path: PathBuf,
        old: &str,
        new: &str,
        protected: Vec<PathBuf>,
    ) -> PyResult<()> {
        detached(py, &path, || self.0.edit(&path, old, new, &protected))
    }

    fn check_writable(&self, py: Python<'_>, path: PathBuf, protected: Vec<PathBuf>) -> PyResult<()> {
        detached(py, &path, || self.0.check_writable(&path, &protected))
    }

    fn list(&self, py: Python<'_>, path: PathBuf, max_bytes: usize) -> PyResult<Vec<String>> {
        detached(py, &path, || self.0.list(&path, max_bytes))
    }

    fn search(
        &self,
        py: Python<'_>,
        pattern: &str,
        path: PathBuf,
        max_bytes: usize,
    ) -> PyResult<Vec<String>> {
        detached(py, &path, || self.0.search(pattern, &path, max_bytes))
    }
}

fn detached<T: Send>(
    py: Python<'_>,
    path: &Path,
    work: impl FnOnce() -> Result<T, Failure> + Send,
) -> PyResult<T> {
    match py.detach(work) {
        Ok(value) => Ok(value),
        Err(Failure::Io(error)) => Err(file_error(error, path)),
        Err(Failure::Invalid(message)) => Err(PyValueError::new_err(message)),
        Err(Failure::Denied(why)) => {
            let shown: String = path.to_string_lossy().chars().take(200).collect();
            let fields = PyDict::new(py);
            fields.set_item("guard", "Workspace")?;
            fields.set_item("code", "path_denied")?;
            let message = format!("The path {shown:?} {why}.");
            Err(PyErr::from_value(class(py, "ToolDenied")?.call_blocking_with((message,), Some(&fields))?))
        }
    }
}
