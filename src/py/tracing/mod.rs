//! Bindings for tracing.

pub mod convert;
mod decode;
mod events;
mod file;
mod guard_events;
mod own_span;
mod placing;
mod recorder;
mod recorder_class;
mod records;
mod run_trace;
mod span;
mod span_class;
mod span_life;
mod steps;

use pyo3::prelude::*;
use pyo3::types::PyString;

pub use own_span::{begin_block, end_block, give_own_sink};
pub use placing::{continue_trace, inside, is_recorded, make_own, place_in, place_of_call, use_in};
pub use recorder::Recorder;
pub use run_trace::RunTrace;
pub use span::{Role, Span, TOOL_PREFIX};
pub use span_life::{Reply, ignore_stop};
pub use steps::{check_call, is_inside_step, report_call};

use super::value::{PyValue, utf8};
use crate::trace::{self, encode};

/// The text with `[REDACTED]` in place of each secret.
#[pyfunction]
fn redact(text: &Bound<'_, PyString>) -> String {
    trace::redact::redact(&String::from_utf8_lossy(&utf8(text))).into_owned()
}

/// Any value as one line of JSON, redacted and cut to about `max_bytes`.
#[pyfunction]
#[pyo3(signature = (value, max_bytes = encode::DEFAULT_MAX_BYTES))]
fn encode_json<'py>(value: &Bound<'py, PyAny>, max_bytes: usize) -> PyResult<Bound<'py, PyString>> {
    let mut json = Vec::new();
    encode::value(&mut json, PyValue::of(value), max_bytes);
    PyString::from_bytes(value.py(), &json)
}

/// The fingerprint that traces and journals record.
#[pyfunction]
fn value_hash(value: &Bound<'_, PyAny>) -> u64 {
    crate::digest::fingerprint(PyValue::of(value))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<file::PyTraceFile>()?;
    module.add_class::<recorder::Recorder>()?;
    module.add_class::<span::Span>()?;
    module.add("CURRENT_SPAN", span::CURRENT.object(module.py())?)?;
    module.add_function(wrap_pyfunction!(span::current, module)?)?;
    module.add_function(wrap_pyfunction!(span_class::span_cost, module)?)?;
    module.add_function(wrap_pyfunction!(decode::decode_record, module)?)?;
    module.add_function(wrap_pyfunction!(value_hash, module)?)?;
    module.add_function(wrap_pyfunction!(redact, module)?)?;
    module.add_function(wrap_pyfunction!(encode_json, module)?)
}
