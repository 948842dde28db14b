//! The conversation that a thread or a task has taken part in last. It tells whose tool is being called.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::host::PyRun;
use crate::meter::{ConversationPlace, RecentPrompts};
use crate::py::variable::Variable;

/// A program may ask a model about a call before it makes that call.
const RUNS_KEPT: usize = 4;

pub static LATEST: Variable = Variable::new("stepguard.conversation");

#[pyclass(frozen, module = "stepguard._core")]
pub struct Latest {
    /// The own runs of that conversation and of earlier ones that still waited for tools, the latest first.
    pub runs: Vec<Py<PyRun>>,
    pub place: ConversationPlace,
    pub prompts: RecentPrompts,
}

impl Latest {
    pub fn get(py: Python<'_>) -> PyResult<Option<Bound<'_, Self>>> {
        Ok(LATEST.get(py)?.cast_into().ok())
    }

    pub fn set(self, py: Python<'_>) -> PyResult<()> {
        LATEST.set(Bound::new(py, self)?.as_any())
    }

    /// The runs whose models wait for the results of tools.
    pub fn awaiting_results(&self, py: Python<'_>) -> impl Iterator<Item = Py<PyRun>> {
        let awaiting = self.runs.iter().filter(|run| run.get().core.awaits_results());
        awaiting.take(RUNS_KEPT).map(move |run| run.clone_ref(py))
    }
}

#[pymethods]
impl Latest {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.iter().try_for_each(|run| visit.call(run))
    }
}
