//! A stop as a snapshot keeps it. Nothing is pickled, so restoring one runs no code of the user's.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::py::errors::{class, plain_number};
use crate::py::shutdown::BlockingCall;
use crate::py::value::name;
use crate::run::SavedError;

pub fn save_error(error: &Bound<'_, PyAny>) -> PyResult<SavedError> {
    let py = error.py();
    let is_ours = |kind: &Bound<'_, PyAny>| {
        let name = kind.getattr("__name__").and_then(|name| name.extract::<String>()).ok()?;
        class(py, &name).is_ok_and(|ours| ours.is(kind)).then_some(name)
    };
    // A custom guard may have put anything in these attributes.
    let field = |key: &str| error.getattr(key).ok();
    let text = |key: &str| field(key)?.cast::<PyString>().ok().map(|text| name(text).into_owned());
    let number = |key: &str| field(key)?.extract().ok().filter(|number: &f64| number.is_finite());
    let evidence: Vec<(u64, f64)> =
        field("evidence").and_then(|pairs| pairs.extract().ok()).unwrap_or_default();
    Ok(SavedError {
        class: error
            .get_type()
            .mro()
            .iter()
            .find_map(|kind| is_ours(&kind))
            .unwrap_or_else(|| "GuardError".into()),
        message: name(&error.str()?).into_owned(),
        guard: text("guard"),
        code: text("code").unwrap_or_default(),
        limit: number("limit"),
        observed: number("observed"),
        evidence: evidence.into_iter().filter(|(_, similarity)| similarity.is_finite()).collect(),
    })
}

pub fn revive_error<'py>(py: Python<'py>, saved: &SavedError) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    fields.set_item("guard", &saved.guard)?;
    fields.set_item("code", &saved.code)?;
    for (key, number) in [("limit", saved.limit), ("observed", saved.observed)] {
        fields.set_item(key, number.map(|number| plain_number(py, number)).transpose()?)?;
    }
    fields.set_item("evidence", &saved.evidence)?;
    let base = class(py, "GuardError")?;
    let is_error = |kind: &Bound<'_, PyAny>| {
        kind.cast::<pyo3::types::PyType>().is_ok_and(|kind| kind.is_subclass(&base).unwrap_or(false))
    };
    class(py, &saved.class)
        .ok()
        .filter(is_error)
        .unwrap_or(base.clone())
        .call_blocking_with((&saved.message,), Some(&fields))
}
