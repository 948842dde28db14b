//! A record's line as the dict that sinks are given.
//!
//! `json.loads` makes and hashes every key anew, and was the largest part of what a record cost a sink.

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};

/// Well above what a record has, since its values are cut at 32 levels.
const MAX_DEPTH: usize = 64;

struct Failure(PyErr);

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self(PyValueError::new_err(format!("not a trace record: {error}")))
    }
}

/// What `json.loads` makes of a line that a tracer wrote.
#[pyfunction]
#[pyo3(signature = (line, /))]
pub fn decode_record<'py>(py: Python<'py>, line: &str) -> PyResult<Bound<'py, PyAny>> {
    let record = value(py, &mut Jiter::new(line.as_bytes()), 0);
    record.map_err(|Failure(error)| error)
}

/// One pass: the reader of recordings, which skims a value again at each level, lost to `json.loads` on
/// nested results.
fn value<'py>(py: Python<'py>, json: &mut Jiter<'_>, depth: usize) -> Result<Bound<'py, PyAny>, Failure> {
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err("not a trace record: it is nested too deeply").into());
    }
    Ok(match json.peek()? {
        Peek::String => string(py, json.known_str()?).into_any(),
        Peek::Null => json.known_null().map(|()| py.None().into_bound(py))?,
        flag @ (Peek::True | Peek::False) => json.known_bool(flag)?.into_bound_py_any(py)?,
        Peek::Object => {
            let dict = PyDict::new(py);
            let mut next = json.known_object()?;
            while let Some(key) = next {
                dict.set_item(string(py, key), value(py, json, depth + 1)?)?;
                next = json.next_key()?;
            }
            dict.into_any()
        }
        Peek::Array => {
            let list = PyList::empty(py);
            let mut next = json.known_array()?;
            while next.is_some() {
                list.append(value(py, json, depth + 1)?)?;
                next = json.array_step()?;
            }
            list.into_any()
        }
        number => match json.known_number(number)? {
            NumberAny::Float(number) => number.into_bound_py_any(py)?,
            NumberAny::Int(NumberInt::Int(number)) => number.into_bound_py_any(py)?,
            NumberAny::Int(NumberInt::BigInt(number)) => {
                py.get_type::<PyInt>().call1((number.to_string(),))?
            }
        },
    })
}

/// The words that most records have are made once.
fn string<'py>(py: Python<'py>, text: &str) -> Bound<'py, PyString> {
    macro_rules! interning {
        ($($usual:literal)*) => {
            match text {
                $($usual => intern!(py, $usual).clone(),)*
                _ => PyString::new(py, text),
            }
        };
    }
    interning! {
        "v" "service" "kind" "phase" "trace_id" "run_id" "span_id" "parent_id" "name" "ts" "duration_ms" "data"
        "error" "cost_usd" "session_id" "metadata" "step" "args_hash" "result" "result_hash" "model" "provider"
        "usage" "input_tokens" "output_tokens" "total_tokens" "span" "start" "end" "event" "emit"
    }
}
