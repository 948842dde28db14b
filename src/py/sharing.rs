//! What crosses to other processes: guards that are forked or pickled, and the tally of `stepguard run`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::ledger::shared_memory::{self, Record, Shareable};

/// A guard's `__reduce__`: a call of its `_load` with its settings and, unless it has a store, its address.
pub fn reduce<'py, L: Shareable>(
    guard: &Bound<'py, PyAny>,
    in_memory: Option<&Arc<L>>,
) -> PyResult<Bound<'py, PyTuple>> {
    let arguments = (guard.getattr("settings")?, in_memory.map(shared_memory::address));
    (guard.get_type().getattr("_load")?, arguments).into_pyobject(guard.py())
}

/// Counts the model calls of several processes, and keeps their first stop. A process that cannot reach the
/// shared memory adds nothing.
#[pyclass(frozen, module = "stepguard._core")]
struct Tally {
    record: Option<Record>,
}

impl Tally {
    /// The numbers are the count of calls, and then the characters of the stop.
    fn change(&self, change: impl FnOnce(&mut Vec<u64>)) {
        if let Some(Ok(locked)) = self.record.map(Record::lock) {
            let mut numbers = locked.read();
            numbers.resize(numbers.len().max(1), 0);
            change(&mut numbers);
            // If the shared memory is full, the summary is incomplete, which is no reason to fail a call.
            let _ = locked.write(&numbers);
        }
    }

    fn numbers(&self) -> Vec<u64> {
        self.record.and_then(|record| record.lock().ok()).map(|locked| locked.read()).unwrap_or_default()
    }
}

#[pymethods]
impl Tally {
    #[new]
    #[pyo3(signature = (address=None))]
    fn new(address: Option<&str>) -> Self {
        Self { record: address.map_or_else(Record::create, Record::open).ok() }
    }

    fn count_call(&self) {
        self.change(|numbers| numbers[0] += 1);
    }

    /// Only the first stop is kept.
    fn note_stop(&self, text: &Bound<'_, pyo3::types::PyString>) {
        let text = text.to_string_lossy();
        self.change(|numbers| {
            if numbers.len() == 1 {
                numbers.extend(text.chars().take(2000).map(u64::from));
            }
        });
    }

    #[getter]
    fn calls(&self) -> u64 {
        self.numbers().first().copied().unwrap_or(0)
    }

    #[getter]
    fn stop(&self) -> Option<String> {
        let text: String =
            self.numbers().iter().skip(1).filter_map(|&code| char::from_u32(code as u32)).collect();
        Some(text).filter(|text| !text.is_empty())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, PyType>, (String,)) {
        (this.get_type(), (this.get().record.map(|record| record.address()).unwrap_or_default(),))
    }
}

#[pyfunction]
fn before_fork() {
    shared_memory::before_fork();
}

#[pyfunction]
fn after_fork_in_child() {
    crate::base::fork::note_child();
    shared_memory::after_fork_in_child();
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    // Windows has no fork. `subprocess` calls neither hook, unless it is given a `preexec_fn`.
    if let Some(at_fork) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hooks = PyDict::new(py);
        hooks.set_item("before", wrap_pyfunction!(before_fork, module)?)?;
        hooks.set_item("after_in_child", wrap_pyfunction!(after_fork_in_child, module)?)?;
        at_fork.call((), Some(&hooks))?;
    }
    module.add_class::<Tally>()
}
