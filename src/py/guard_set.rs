//! `GuardSet`: a user's guard list, validated and sorted once.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};

use super::guards::{BuiltIn, Role, defaults, listed};
use super::provided::provided;
use super::stream::StreamGuard;
use crate::base::clock::Clock;
use crate::base::sync::lock;
use crate::base::verdict::quoted;
use crate::guards::pipeline::Plan;
use crate::py::shutdown::BlockingCall;
use crate::run::RunConfig;

/// A guard list, validated and sorted once. `Run` takes one in place of a list, and starts faster.
#[pyclass(frozen, weakref, module = "stepguard._core")]
pub struct GuardSet {
    #[pyo3(get)]
    pub guards: Py<PyTuple>,
    pub config: RunConfig,
    /// The position of each custom guard, and a callable that readies it for one run.
    pub customs: Vec<(usize, Py<PyAny>)>,
    /// The position of each `StreamGuard`.
    pub streams: Vec<usize>,
    /// The manual clock of the first guard that has one.
    pub clock: Option<Clock>,
}

impl GuardSet {
    /// `None` stands for the default guards.
    pub fn of<'py>(py: Python<'py>, guards: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, GuardSet>> {
        static DEFAULT: PyOnceLock<Py<GuardSet>> = PyOnceLock::new();
        let Some(guards) = guards.filter(|guards| !guards.is_none()) else {
            let default = DEFAULT.get_or_try_init(py, || Self::sort(defaults(py)?).map(Bound::unbind))?;
            return Ok(default.bind(py).clone());
        };
        if let Ok(guard_set) = guards.cast_exact::<GuardSet>() {
            return Ok(guard_set.clone());
        }
        // Runs mostly come from one list, and sorting it again was half the cost of making one. The
        // reference is weak, so that it keeps no guard alive.
        static LATEST: Mutex<Option<Py<PyWeakrefReference>>> = Mutex::new(None);
        let latest = lock(&LATEST).as_ref().map(|latest| latest.bind(py).clone());
        let latest = latest.and_then(|latest| latest.upgrade()?.cast_into_exact::<GuardSet>().ok());
        if let Some(latest) = latest.filter(|latest| latest.get().lists(guards)) {
            return Ok(latest);
        }
        let guard_set = Self::sort(listed(guards)?)?;
        // A custom guard may have changed since it was looked at; the built-in ones cannot.
        if guard_set.get().customs.is_empty() {
            let weak = PyWeakrefReference::new(&guard_set)?.unbind();
            let _former = lock(&LATEST).replace(weak);
        }
        Ok(guard_set)
    }

    fn lists(&self, guards: &Bound<'_, PyAny>) -> bool {
        let own = self.guards.bind(guards.py()).iter_borrowed().map(|guard| guard.as_ptr());
        guards.cast_exact::<PyList>().is_ok_and(|list| list.iter().map(|guard| guard.as_ptr()).eq(own))
    }

    pub fn sort<'py>(guards: Bound<'py, PyTuple>) -> PyResult<Bound<'py, GuardSet>> {
        let py = guards.py();
        let (mut plan, mut config) = (Plan::default(), RunConfig::default());
        let (mut customs, mut streams, mut clock) = (vec![], vec![], None);
        for (position, guard) in guards.iter().enumerate() {
            let Ok(built_in) = guard.cast::<BuiltIn>().map(Bound::get) else {
                if guard.is_instance_of::<StreamGuard>() {
                    streams.push(position);
                } else {
                    let starter = provided(py, "starter")?.call_blocking((&guard,))?;
                    customs.push((position, starter.unbind()));
                }
                continue;
            };
            clock = clock.or_else(|| built_in.clock.clone());
            match &built_in.role {
                Role::Template(spec) => plan.add(position, spec.clone()),
                Role::Budget(budget) => config.budgets.push((position, budget.clone())),
                Role::Ceiling(settings) => config.ceilings.push((position, *settings)),
                Role::Limiter(limiter) => config.limiters.push((position, limiter.clone())),
                Role::Policy(policy) if plan.add_policy(position, policy.clone()) => {}
                Role::Policy(policy) => {
                    let tool = quoted(&policy.tool);
                    return Err(PyValueError::new_err(format!(
                        "{tool} has two ToolPolicy entries; merge them into one"
                    )));
                }
            }
        }
        (config.plan, config.has_custom_guards) = (Arc::new(plan), !customs.is_empty());
        Bound::new(py, Self { guards: guards.unbind(), config, customs, streams, clock })
    }
}

#[pymethods]
impl GuardSet {
    #[new]
    #[pyo3(signature = (guards=None))]
    fn new<'py>(py: Python<'py>, guards: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, Self>> {
        Self::of(py, guards)
    }

    /// Only the guards that keep one state across runs: budgets and rate limits.
    fn shared<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Self>> {
        let is_shared = |guard: &Bound<'_, PyAny>| {
            guard
                .cast::<BuiltIn>()
                .is_ok_and(|guard| matches!(guard.get().role, Role::Budget(_) | Role::Limiter(_)))
        };
        Self::sort(PyTuple::new(py, self.guards.bind(py).iter().filter(is_shared).collect::<Vec<_>>())?)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, pyo3::types::PyType>, (Py<PyTuple>,)) {
        (this.get_type(), (this.get().guards.clone_ref(this.py()),))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.guards)?;
        self.customs.iter().try_for_each(|(_, starter)| visit.call(starter))
    }
}
