//! A record's line as the dict that sinks are given.
//!
//! `json.loads` makes and hashes every key anew, which was most of what a record cost a sink in Python.

use jiter::JsonValue;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};

/// What `json.loads` makes of a line that a tracer wrote.
#[pyfunction]
#[pyo3(signature = (line, /))]
pub fn decode_record<'py>(py: Python<'py>, line: &str) -> PyResult<Bound<'py, PyAny>> {
    let parsed = JsonValue::parse(line.as_bytes(), false);
    object(py, &parsed.map_err(|problem| PyValueError::new_err(problem.to_string()))?)
}

/// The parser has bounded the depth.
fn object<'py>(py: Python<'py>, json: &JsonValue<'_>) -> PyResult<Bound<'py, PyAny>> {
    match json {
        JsonValue::Null => Ok(py.None().into_bound(py)),
        JsonValue::Bool(flag) => flag.into_bound_py_any(py),
        JsonValue::Int(number) => number.into_bound_py_any(py),
        JsonValue::BigInt(number) => py.get_type::<PyInt>().call1((number.to_string(),)),
        JsonValue::Float(number) => number.into_bound_py_any(py),
        JsonValue::Str(text) => Ok(PyString::new(py, text).into_any()),
        JsonValue::Array(items) => {
            let list = PyList::empty(py);
            items.iter().try_for_each(|item| list.append(object(py, item)?))?;
            Ok(list.into_any())
        }
        JsonValue::Object(members) => {
            let dict = PyDict::new(py);
            for (key, member) in members.iter() {
                match usual_key(py, key) {
                    Some(key) => dict.set_item(key, object(py, member)?)?,
                    None => dict.set_item(&**key, object(py, member)?)?,
                }
            }
            Ok(dict.into_any())
        }
    }
}

/// The keys that most records have, each made once.
fn usual_key<'py>(py: Python<'py>, key: &str) -> Option<&'py Bound<'py, PyString>> {
    macro_rules! one_of {
        ($($known:literal)*) => {
            match key {
                $($known => Some(intern!(py, $known)),)*
                _ => None,
            }
        };
    }
    one_of! {
        "v" "service" "kind" "phase" "trace_id" "run_id" "span_id" "parent_id" "name" "ts" "duration_ms" "data"
        "error" "cost_usd" "session_id" "metadata" "step" "args_hash" "result" "result_hash" "model" "provider"
        "usage" "input_tokens" "output_tokens" "total_tokens"
    }
}
