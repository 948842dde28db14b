//! Bindings for analysis. Questions and answers cross as JSON, which `stepguard.analysis` gives shape to.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use super::guard_set::GuardSet;
use super::replay::reading;
use super::shutdown::BlockingCall;
use crate::analysis;
use crate::recordings::ReadError;

fn parsed<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|problem| PyValueError::new_err(problem.to_string()))
}

#[pyfunction]
fn trace_summary(py: Python<'_>, paths: Vec<PathBuf>, progress: bool, query: &str) -> PyResult<String> {
    let query = parsed(query)?;
    reading(py, paths, progress, |inputs, listener| analysis::summarize(inputs, listener, &query))
}

#[pyfunction]
fn trace_timelines(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    progress: bool,
    wanted: &str,
    longest: usize,
    replayed: &str,
) -> PyResult<String> {
    let (wanted, replayed): (Vec<_>, Vec<_>) = (parsed(wanted)?, parsed(replayed)?);
    reading(py, paths, progress, |inputs, listener| {
        analysis::timelines(inputs, listener, &wanted, longest, &replayed)
    })
}

#[pyfunction]
fn trace_search(py: Python<'_>, paths: Vec<PathBuf>, search: &str) -> PyResult<String> {
    let search = parsed(search)?;
    reading(py, paths, false, |inputs, listener| analysis::search(inputs, listener, &search))
}

#[pyfunction]
fn trace_loops(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    progress: bool,
    guards: &Bound<'_, PyAny>,
    with_stops: bool,
) -> PyResult<String> {
    let guard_set = GuardSet::of(py, Some(guards))?;
    let config = &guard_set.get().config;
    reading(py, paths, progress, |inputs, listener| {
        analysis::find_loops(inputs, listener, config, with_stops)
    })
}

#[pyfunction]
fn trace_export(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    progress: bool,
    format: &str,
    write: Py<PyAny>,
) -> PyResult<String> {
    let (format, mut failure) = (parsed(format)?, None);
    let exported = reading(py, paths, progress, |inputs, listener| {
        analysis::export(inputs, listener, &format, |text| {
            failure = Python::attach(|py| write.bind(py).call_blocking((text,)).err());
            if failure.is_some() { Err(ReadError::Interrupted) } else { Ok(()) }
        })
    });
    failure.map_or(exported, Err)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(trace_summary, module)?)?;
    module.add_function(wrap_pyfunction!(trace_timelines, module)?)?;
    module.add_function(wrap_pyfunction!(trace_search, module)?)?;
    module.add_function(wrap_pyfunction!(trace_loops, module)?)?;
    module.add_function(wrap_pyfunction!(trace_export, module)?)
}
