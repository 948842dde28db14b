//! Python's errors and usage as parts of a record.

use pyo3::exceptions::{PyBaseException, PyGeneratorExit};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::py::errors::class;
use crate::py::numbers::dollars;
use crate::py::prices::PyUsage;
use crate::py::value::{PyValue, name, utf8};
use crate::trace::encode;
use crate::trace::record::{self, Failure, Spending};

/// The type of a failure that is no exception.
const PLAIN_FAILURE: &str = "ToolError";

fn text_of(value: &Bound<'_, PyAny>) -> Vec<u8> {
    value.str().map(|text| utf8(&text).into_owned()).unwrap_or_default()
}

fn name_of(value: &Bound<'_, PyAny>) -> String {
    value.str().map(|text| name(&text).into_owned()).unwrap_or_default()
}

/// The failure that an exception, a message or a flag stands for.
pub fn failure(error: &Bound<'_, PyAny>) -> Option<Failure> {
    if error.is_instance_of::<PyGeneratorExit>() {
        // The consumer has closed the generator early, which is no failure.
        None
    } else if error.is_instance_of::<PyBaseException>() {
        let type_name = error.get_type().name().map(|name| name_of(&name)).unwrap_or_default();
        Some(Failure { type_name, message: text_of(error), guard: guard_of(error) })
    } else {
        let message = if error.is_instance_of::<PyString>() { text_of(error) } else { vec![] };
        let failed = error.is_truthy().unwrap_or(true);
        failed.then(|| Failure { type_name: PLAIN_FAILURE.into(), message, guard: None })
    }
}

fn guard_of(error: &Bound<'_, PyAny>) -> Option<(Option<String>, String)> {
    error.is_instance(&class(error.py(), "GuardError").ok()?).ok()?.then_some(())?;
    let guard = error.getattr("guard").ok().filter(|guard| !guard.is_none());
    Some((guard.as_ref().map(name_of), name_of(&error.getattr("code").ok()?)))
}

/// What guards are shown of a call: its result, or else its failure as text.
pub fn shown_result<'py>(
    py: Python<'py>,
    result: Option<Bound<'py, PyAny>>,
    failure: Option<&Failure>,
) -> Option<Bound<'py, PyAny>> {
    result
        .filter(|result| !result.is_none())
        .or_else(|| Some(PyString::new(py, &failure?.as_result()).into_any()))
}

/// The first of these keys that `data` has, if it is a dict.
pub fn member<'py>(data: &Bound<'py, PyAny>, keys: &[&str]) -> Option<Bound<'py, PyAny>> {
    let data = data.cast::<PyDict>().ok()?;
    keys.iter().find_map(|key| data.get_item(key).ok()?)
}

/// The failure that the data of a `tool.error` event describes.
pub fn described_failure(data: &Bound<'_, PyAny>) -> Failure {
    let detail = member(data, &["message", "error"]).unwrap_or_else(|| data.clone());
    let mut failure = failure(&detail).filter(|_| !detail.is_instance_of::<PyDict>()).unwrap_or_else(|| {
        // Encoded, since `str` would show the secrets that only their keys give away.
        let mut message = Vec::new();
        if !detail.is_none() {
            encode::value(&mut message, PyValue::of(&detail), encode::DEFAULT_MAX_BYTES);
        }
        Failure { type_name: PLAIN_FAILURE.into(), message, guard: None }
    });
    if let Some(type_name) = member(data, &["error_type", "type"]) {
        failure.type_name = name_of(&type_name);
    }
    failure
}

pub fn spending(
    model: Option<&Bound<'_, PyAny>>,
    provider: Option<&Bound<'_, PyAny>>,
    usage: Option<&Bound<'_, PyAny>>,
    cost_usd: Option<f64>,
) -> PyResult<Spending> {
    let none_used = || model.map(|_| record::NO_USAGE.to_vec());
    Ok(Spending {
        model: model.map(name_of),
        provider: provider.map(name_of),
        usage: usage
            .map(|usage| usage.cast::<PyUsage>())
            .transpose()?
            .map(|usage| record::usage(&usage.get().0))
            .or_else(none_used),
        cost: cost_usd.map(|usd| dollars("cost_usd", usd)).transpose()?,
        estimated: false,
    })
}
