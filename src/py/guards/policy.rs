//! `ToolPolicy`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use super::{BuiltIn, Role, listed};
use crate::base::verdict::quoted;
use crate::digest::fingerprint;
use crate::guards::Spec;
use crate::guards::pipeline::Policy;
use crate::py::numbers::wrong_type;
use crate::py::value::PyValue;

/// How the guards treat one tool. It goes in a guard list.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct ToolPolicy;

#[pymethods]
impl ToolPolicy {
    #[new]
    #[pyo3(
        signature = (tool, *, poll=false, exempt=false, ignore=None, guards=None),
        text_signature = "(tool, *, poll=False, exempt=False, ignore=(), guards=())"
    )]
    fn new<'py>(
        py: Python<'py>,
        #[pyo3(from_py_with = tool_name)] tool: String,
        poll: bool,
        exempt: bool,
        ignore: Option<&Bound<'py, PyAny>>,
        guards: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let ignore = match ignore {
            None => PyTuple::empty(py),
            Some(name) if name.is_instance_of::<PyString>() => PyTuple::new(py, [name])?,
            Some(names) => {
                let each =
                    names.try_iter().map_err(|_| wrong_type("ignore", "a list of argument names", names))?;
                PyTuple::new(py, each.collect::<PyResult<Vec<_>>>()?)?
            }
        };
        let guards = guards.map_or(Ok(PyTuple::empty(py)), listed)?;
        if !poll && !exempt && ignore.is_empty() && guards.is_empty() {
            return Err(PyValueError::new_err(
                "a ToolPolicy needs poll, exempt, ignore or guards to do anything",
            ));
        }
        let settings = settings!(py, tool, poll, exempt, ignore, guards);
        let ignored = ignore.iter().map(|name| fingerprint(&PyValue(name))).collect();
        let specs = guards.iter().map(|guard| own_guard(&guard)).collect::<PyResult<_>>()?;
        let policy = Policy { tool, poll, exempt, ignored, specs };
        Ok(BuiltIn::start(settings, Role::Policy(policy), None).add_subclass(Self))
    }
}

fn tool_name(tool: &Bound<'_, PyAny>) -> PyResult<String> {
    if tool.is_instance_of::<PyString>() {
        return tool.extract();
    }
    // A function has `__name__`, and a framework's tool has `name`.
    let name =
        ["name", "__name__"].iter().find_map(|name| tool.getattr(*name).ok()?.extract::<String>().ok());
    let example = quoted(name.as_deref().unwrap_or("search"));
    Err(wrong_type("tool", &format!("the tool's name, such as {example}"), tool))
}

fn own_guard(guard: &Bound<'_, PyAny>) -> PyResult<Spec> {
    match guard.cast::<BuiltIn>().map(|guard| &guard.get().role) {
        Ok(Role::Template(spec)) if spec.template.deadline_ns().is_none() => Ok(spec.clone()),
        _ => Err(PyValueError::new_err(format!(
            "a ToolPolicy takes the built-in loop, progress, stuck, retry and step guards, not {}; \
             put that in the run's own list",
            guard.get_type().name()?
        ))),
    }
}
