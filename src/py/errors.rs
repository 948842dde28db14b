//! Turns stops into the exceptions of `stepguard.errors`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::verdict::{Evidence, Stop};

/// A class of `stepguard.errors`.
pub fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("stepguard.errors")?.getattr(name)
}

/// Evidence as Python sees it: `(step, similarity)` pairs.
pub fn evidence_pairs(evidence: &[Evidence]) -> Vec<(u64, f64)> {
    evidence.iter().map(|item| (item.step, (f64::from(item.similarity) * 1e3).round() / 1e3)).collect()
}

pub fn exception<'py>(py: Python<'py>, stop: &Stop) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    fields.set_item("guard", stop.guard)?;
    fields.set_item("code", stop.code)?;
    for (name, number) in [("limit", stop.limit), ("observed", stop.observed)] {
        if number.fract() == 0.0 && number.abs() < 1e15 {
            fields.set_item(name, number as i64)?;
        } else {
            fields.set_item(name, number)?;
        }
    }
    fields.set_item("evidence", evidence_pairs(&stop.evidence))?;
    class(py, stop.cause.error_name())?.call((&stop.message,), Some(&fields))
}

#[cold]
pub fn raised(py: Python<'_>, stop: &Stop) -> PyErr {
    exception(py, stop).map_or_else(|failure| failure, PyErr::from_value)
}
