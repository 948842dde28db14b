//! Making, opening and extending a run.

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::context;
use super::host::{Core, Guards, Object, PyRun, RunData, Shared};
use super::saved_errors::revive_error;
use crate::base::clock::Clock;
use crate::base::sync::lock;
use crate::base::verdict::quoted;
use crate::py::errors::warn_of_policy;
use crate::py::guard_set::GuardSet;
use crate::py::guards::listed;
use crate::py::numbers::impossible;
use crate::py::shutdown::BlockingCall;
use crate::run::{DEEPEST_NESTING, Options, Run, Snapshot, TooDeep};

pub fn enforcing(mode: &str) -> PyResult<bool> {
    match mode {
        "enforce" => Ok(true),
        "observe" => Ok(false),
        _ => Err(impossible("mode", "'enforce' or 'observe'", quoted(mode))),
    }
}

impl From<TooDeep> for PyErr {
    fn from(_: TooDeep) -> Self {
        PyRecursionError::new_err(format!(
            "runs nest at most {DEEPEST_NESTING} deep; start work that is no part of the current run in an \
             empty contextvars.Context()"
        ))
    }
}

/// The adapters of the custom guards from position `first` on.
fn start_customs(set: &Bound<'_, GuardSet>, first: usize) -> impl Iterator<Item = PyResult<(usize, Object)>> {
    let new = set.get().customs.iter().filter(move |(position, _)| *position >= first);
    new.map(|(position, starter)| Ok((*position, Shared(starter.bind(set.py()).call_blocking(())?.unbind()))))
}

#[inline(always)]
fn core_for(set: &Bound<'_, GuardSet>, options: Options) -> PyResult<Core> {
    if let Some(tool) = set.get().config.plan.hidden_in_vain() {
        warn_of_policy(set.py(), tool)?;
    }
    let guards =
        Guards { set: set.clone().unbind(), customs: start_customs(set, 0).collect::<PyResult<_>>()? };
    Ok(Run::new(&set.get().config, options, guards, RunData::default()))
}

impl PyRun {
    /// A child of the current run, which goes on from `saved` if that is given.
    pub fn create<'py>(
        set: &Bound<'py, GuardSet>,
        enforcing: bool,
        clock: Option<Clock>,
        saved: Option<&Snapshot>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, parent) = (set.py(), context::current(set.py())?);
        let inherited = || parent.as_ref().map(|parent| parent.get().core.options.clock.clone());
        let clock = clock.or_else(|| set.get().clock.clone()).or_else(inherited).unwrap_or_default();
        let mut core = core_for(set, Options { enforcing, latching: true, clock })?;
        if let Some(saved) = saved {
            core.restore(saved, |error| Ok(Shared(revive_error(py, error)?.unbind())))?;
        }
        if let Some(parent) = &parent {
            core.nest_in(parent.into())?;
        }
        Bound::new(py, Self { core })
    }

    /// A run that has no parent and does not latch.
    pub fn implicit<'py>(set: &Bound<'py, GuardSet>, enforcing: bool) -> PyResult<Bound<'py, Self>> {
        let clock = set.get().clock.clone().unwrap_or_default();
        Bound::new(set.py(), Self { core: core_for(set, Options { enforcing, latching: false, clock })? })
    }

    /// Makes the run current, and a child of the one that was.
    pub fn enter(run: &Bound<'_, Self>) -> PyResult<()> {
        run.get().core.enter(context::current(run.py())?.as_ref().map(Shared::from))?;
        context::push(run)
    }

    /// Adds the guards that `choose` gives when it is shown those that the run has, and `is_inherited`.
    pub fn add_guards(&self, choose: &Bound<'_, PyAny>, is_inherited: bool, enforcing: bool) -> PyResult<()> {
        let py = choose.py();
        loop {
            let current = self.core.guards();
            let present = current.host.set.get().guards.bind(py);
            let more = listed(&choose.call_blocking((present, is_inherited))?)?;
            if more.is_empty() {
                return Ok(());
            }
            let set = GuardSet::sort(PyTuple::new(py, present.iter().chain(more).collect::<Vec<_>>())?)?;
            let customs =
                current.host.customs.iter().cloned().map(Ok).chain(start_customs(&set, present.len()));
            let guards = Guards { set: set.clone().unbind(), customs: customs.collect::<PyResult<_>>()? };
            if self.core.add_guards(current, &set.get().config, present.len(), enforcing, guards) {
                return Ok(());
            }
        }
    }

    /// Calls `listener(kind, subject)` with whatever the run's guards say from now on.
    pub fn listen(&self, listener: &Bound<'_, PyAny>) {
        lock(&self.core.host.listeners).push(listener.into());
    }
}
