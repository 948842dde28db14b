//! The built-in guards' classes: they check their settings, and hand them to the core.

/// A guard's constructor arguments, by name.
macro_rules! settings {
    ($py:expr $(, $name:ident)*) => {{
        let settings = pyo3::types::PyDict::new($py);
        $(settings.set_item(stringify!($name), &$name)?;)*
        settings
    }};
}
pub(crate) use settings;

#[macro_use]
mod methods;

mod declared;
mod direct;
mod fitting;
mod policy;

use std::collections::HashSet;
use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyType};
use pyo3::{PyClass, PyTraverseError, PyVisit};

pub use declared::defaults;

use crate::base::clock::Clock;
use crate::guards::Spec;
use crate::guards::pipeline::Policy;
use crate::ledger::{Budget, BudgetSettings, Limiter};

/// What a guard is to a run.
pub enum Role {
    Template(Spec),
    Budget(Arc<Budget>),
    Ceiling(BudgetSettings),
    Limiter(Arc<Limiter>),
    Policy(Policy),
}

/// What the built-in guards have in common.
#[pyclass(frozen, subclass, weakref, module = "stepguard._core")]
pub struct BuiltIn {
    settings: Py<PyDict>,
    pub role: Role,
    /// A manual clock, which runs that list the guard adopt.
    pub clock: Option<Clock>,
}

impl BuiltIn {
    pub fn start(settings: Bound<'_, PyDict>, role: Role, clock: Option<Clock>) -> PyClassInitializer<Self> {
        Self { settings: settings.unbind(), role, clock }.into()
    }
}

#[pymethods]
impl BuiltIn {
    /// The constructor's arguments.
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.settings.bind(py).copy()
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        Ok((PyTuple::empty(py), self.settings(py)?))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let mut shown = vec![];
        for (name, value) in this.get().settings(this.py())? {
            // A store's URL may hold a password.
            match value.extract::<&str>().ok().filter(|_| name.eq("store").unwrap_or(false)) {
                Some(url) => shown.push(format!("store='{}:...'", url.split(':').next().unwrap_or_default())),
                None if value.is_none() => {}
                None => shown.push(format!("{name}={}", value.repr()?)),
            }
        }
        Ok(format!("{}({})", this.get_type().name()?, shown.join(", ")))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.settings)
    }
}

/// The guards of a list, each once.
pub fn listed<'py>(guards: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    let Some(items) = guards.try_iter().ok().filter(|_| !guards.is_instance_of::<PyString>()) else {
        let kind = guards.get_type().name()?;
        let example = match guards.is_instance_of::<BuiltIn>() {
            true => format!("[{kind}(...)] or [*default_guards(), {kind}(...)]"),
            false => "default_guards()".into(),
        };
        return Err(PyTypeError::new_err(format!(
            "guards must be a list of guards, such as {example}, not {kind}"
        )));
    };
    let (mut unique, mut seen) = (items.collect::<PyResult<Vec<_>>>()?, HashSet::new());
    if unique
        .iter()
        .any(|item| item.is_exact_instance_of::<PyList>() || item.is_exact_instance_of::<PyTuple>())
    {
        return Err(PyTypeError::new_err(
            "the guard list holds another list; unpack that with a star, as in [*default_guards(), ...]",
        ));
    }
    unique.retain(|guard| seen.insert(guard.as_ptr()));
    PyTuple::new(guards.py(), unique)
}

/// Refuses the settings of a store where there is none, since they would silently do nothing.
pub fn require_store(
    store: Option<&Bound<'_, PyAny>>,
    key: Option<&Bound<'_, PyAny>>,
    fail_open: bool,
) -> PyResult<()> {
    if store.is_none() && (key.is_some() || fail_open) {
        let name = if fail_open { "fail_open" } else { "key" };
        return Err(PyValueError::new_err(format!(
            "{name} needs a store, such as store='sqlite:///budget.db'"
        )));
    }
    Ok(())
}

/// One setting as a read-only attribute. `__getattr__` would do too, but it costs every method call the
/// interpreter's fast path.
#[pyclass(frozen, module = "stepguard._core")]
struct Setting(String);

#[pymethods]
impl Setting {
    fn __get__<'py>(
        this: Bound<'py, Self>,
        guard: &Bound<'py, PyAny>,
        _class: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match guard.cast::<BuiltIn>() {
            Ok(guard) => guard.get().settings.bind(this.py()).as_any().get_item(&this.get().0),
            Err(_) => Ok(this.into_any()),
        }
    }
}

/// Adds a class, and lists it among those that `stepguard.guards` exports.
fn export<'py, G: PyClass>(module: &Bound<'py, PyModule>) -> PyResult<Bound<'py, PyType>> {
    module.add_class::<G>()?;
    module.getattr("GUARD_NAMES")?.cast::<PyList>()?.append(<G as PyClass>::NAME)?;
    Ok(module.py().get_type::<G>())
}

/// Adds a guard's class, with an attribute for each argument of its constructor.
pub fn add_guard<G: PyClass>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let class = export::<G>(module)?;
    let signature: String = class.getattr("__text_signature__")?.extract()?;
    let names = signature.split(',').filter_map(|parameter| parameter.split('=').next());
    for name in names.map(|name| name.trim_matches(['(', ')', ' ', '*'])).filter(|name| !name.is_empty()) {
        class.setattr(name, Setting(name.to_owned()))?;
    }
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<BuiltIn>()?;
    module.add_class::<direct::Detector>()?;
    export::<super::stream::StreamGuard>(module)?;
    add_guard::<policy::ToolPolicy>(module)?;
    module.add_class::<fitting::DescribedRun>()?;
    direct::add_checks(module.py())?;
    declared::register(module)
}
