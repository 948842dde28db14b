//! Turns stops into the exceptions of `stepguard.errors`, and says what is worth a warning or a log line.

use pyo3::exceptions::{PyException, PyRuntimeWarning};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern};

use super::provided::provided;
use crate::base::clock::to_seconds;
use crate::base::verdict::{Evidence, Stop, quoted};
use crate::ledger::HostError;
use crate::ledger::shared_memory::Unreachable;
use crate::py::shutdown::BlockingCall;

/// A class of `stepguard.errors`.
pub fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    provided(py, name)
}

/// Evidence as Python sees it: `(step, similarity)` pairs.
pub fn evidence_pairs(evidence: &[Evidence]) -> Vec<(u64, f64)> {
    evidence.iter().map(|item| (item.step, (f64::from(item.similarity) * 1e3).round() / 1e3)).collect()
}

/// A whole number as an `int`, and any other as a `float`.
pub fn plain_number(py: Python<'_>, number: f64) -> PyResult<Bound<'_, PyAny>> {
    if number.fract() == 0.0 && number.abs() < 1e15 {
        (number as i64).into_bound_py_any(py)
    } else {
        number.into_bound_py_any(py)
    }
}

pub fn exception<'py>(py: Python<'py>, stop: &Stop) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    fields.set_item(intern!(py, "guard"), stop.guard)?;
    fields.set_item(intern!(py, "code"), stop.code)?;
    for (name, number) in [(intern!(py, "limit"), stop.limit), (intern!(py, "observed"), stop.observed)] {
        fields.set_item(name, plain_number(py, number)?)?;
    }
    fields.set_item(intern!(py, "evidence"), evidence_pairs(&stop.evidence))?;
    class(py, stop.cause.error_name())?.call_blocking_with((&stop.message,), Some(&fields))
}

#[cold]
pub fn raised(py: Python<'_>, stop: &Stop) -> PyErr {
    exception(py, stop).map_or_else(|failure| failure, PyErr::from_value)
}

/// A refusal of one call, which for a rate limit says when to try again.
#[cold]
pub fn refusal<'py>(
    py: Python<'py>,
    stop: &Stop,
    retry_after_ns: Option<u64>,
) -> PyResult<Bound<'py, PyAny>> {
    let error = exception(py, stop)?;
    if let Some(pause_ns) = retry_after_ns {
        error.setattr("retry_after", to_seconds(pause_ns))?;
    }
    Ok(error)
}

/// The Python error that the core carried through.
#[cold]
pub fn native(failure: HostError) -> PyErr {
    if let Some(unreachable) = failure.downcast_ref::<Unreachable>() {
        let error = |py: Python<'_>| {
            class(py, "StoreError")?.call_blocking((unreachable.to_string(),)).map(PyErr::from_value)
        };
        return Python::attach(error).unwrap_or_else(|failure| failure);
    }
    failure.downcast().map_or_else(|_| PyException::new_err("a store failed"), |error| *error)
}

/// Logs what a user's callback raised, so that it cannot break the agent. Ctrl-C gets through.
pub fn tolerate<T>(py: Python<'_>, outcome: PyResult<T>, message: &str) -> PyResult<()> {
    let Err(failure) = outcome else { return Ok(()) };
    if !failure.is_instance_of::<PyException>(py) {
        return Err(failure);
    }
    let options = PyDict::new(py);
    options.set_item("exc_info", failure.into_value(py))?;
    logger(py)?.getattr("error")?.call_blocking_with((message,), Some(&options)).map(drop)
}

pub fn logger(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    // The first import runs the module's code.
    let logging = py.import("builtins")?.call_method_blocking("__import__", ("logging",))?;
    logging.call_method_blocking("getLogger", ("stepguard",))
}

pub fn warn(category: &Bound<'_, PyAny>, message: &str) -> PyResult<()> {
    category.py().import("warnings")?.call_method_blocking("warn", (message, category)).map(drop)
}

/// Says that something is set up so that it may not do what the user expects.
pub fn warn_of_set_up(py: Python<'_>, message: &str) -> PyResult<()> {
    warn(py.get_type::<PyRuntimeWarning>().as_any(), message)
}

/// Hands a budget's warning to its callback, or else to Python's warnings.
pub fn deliver_warning(guard: &Bound<'_, PyAny>, text: &str) -> PyResult<()> {
    match guard.getattr("on_warning")? {
        none if none.is_none() => warn(&class(guard.py(), "BudgetWarning")?, text),
        callback => tolerate(guard.py(), callback.call_blocking((text,)), "BudgetGuard's on_warning failed"),
    }
}

#[cold]
pub fn warn_unmetered(guard: &Bound<'_, PyAny>) -> PyResult<()> {
    const UNITS: [(&str, &str, &str); 5] = [
        ("max_cost_usd", "dollars", "run.step(..., cost_usd=...)"),
        ("max_tokens", "tokens", "run.step(..., tokens=...)"),
        ("max_calls", "model calls", "budget.consume(calls=1)"),
        ("max_tokens_per_minute", "tokens", "run.step(..., tokens=...)"),
        ("max_calls_per_minute", "model calls", "the guard's check()"),
    ];
    let is_set = |setting: &str| guard.getattr(setting).is_ok_and(|limit| !limit.is_none());
    let (limits, reports): (Vec<_>, Vec<_>) = UNITS
        .iter()
        .filter(|(setting, ..)| is_set(setting))
        .map(|(setting, unit, report)| (format!("{unit} ({setting})"), format!("{unit} with {report}")))
        .unzip();
    let message = format!(
        "{} has counted nothing that it limits, so it would never stop this run. It limits {}. Patch the SDK \
         and call it inside `with run:`, or report {}. It counts model calls only. To limit tool calls, use \
         MaxStepsGuard.",
        guard.get_type().name()?,
        limits.join(" and "),
        reports.join(" and ")
    );
    warn_of_set_up(guard.py(), &message)
}

#[cold]
pub fn warn_of_policy(py: Python<'_>, tool: &str) -> PyResult<()> {
    let message = format!(
        "ToolPolicy({}) does nothing, since no guard in its list looks for loops. A list replaces the \
         default guards; to keep them, add *default_guards().",
        quoted(tool)
    );
    warn_of_set_up(py, &message)
}
