//! `Admission`: a model call before it is sent.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use super::hold::{PyHold, Runs, settle_dropped_holds};
use super::{Chain, PyRun};
use crate::clock::{Clock, to_seconds};
use crate::py::clock::sleep;
use crate::py::context;
use crate::run::{Admission, Attempt, Findings, OpenHold, Request};
use crate::sync::lock;

/// A model call on its way through budgets and rate limits.
#[pyclass(frozen, name = "Admission", module = "stepguard._core")]
pub struct PyAdmission {
    runs: Runs,
    request: Request,
    prepaid_depth: usize,
    // The caller's, which may hand its attempts to a worker thread.
    own_holds: Vec<Arc<OpenHold>>,
    thread: ThreadId,
    waiting_since_ns: Mutex<Option<u64>>,
}

impl PyAdmission {
    pub fn new<'py>(
        run: &Bound<'py, PyRun>,
        also: Option<&Bound<'py, PyRun>>,
        request: Request,
    ) -> PyResult<Self> {
        let chain = Chain::of(run, also);
        let prepaid = request.fixed.calls > 0 && run.get().prepaid.swap(false, Relaxed);
        Ok(Self {
            runs: Runs::of(&chain),
            request,
            prepaid_depth: if prepaid { chain.lineage } else { 0 },
            own_holds: context::own_holds(run.py())?,
            thread: std::thread::current().id(),
            waiting_since_ns: Mutex::new(None),
        })
    }

    /// A hold, or how long to wait and on which clock.
    fn try_once<'py>(
        &self,
        py: Python<'py>,
        blocks_thread: bool,
    ) -> PyResult<Result<Bound<'py, PyHold>, (u64, Clock)>> {
        let chain = self.runs.bind(py);
        if self.runs.has_store {
            settle_dropped_holds();
        }
        chain.gate()?;
        let mut admission = Admission {
            request: self.request,
            prepaid_depth: self.prepaid_depth,
            own_holds: &self.own_holds,
            thread: self.thread,
            blocks_thread,
            waiting_since_ns: *lock(&self.waiting_since_ns),
        };
        let mut findings = Findings::new();
        let attempt = admission.attempt(&chain.cores(), &mut findings);
        *lock(&self.waiting_since_ns) = admission.waiting_since_ns;
        let outcome = match attempt {
            Attempt::Granted(hold) => Ok(Bound::new(py, PyHold::new(&chain, *hold))?),
            Attempt::Wait(pause_ns, clock) => Err((pause_ns, clock)),
            // The findings raise, so this wait never happens.
            Attempt::Refused => Err((0, Clock::Monotonic)),
        };
        match (chain.resolve(findings), &outcome) {
            (Err(error), Ok(hold)) => hold.get().release(py).and(Err(error)),
            (Err(error), Err(_)) => Err(error),
            (Ok(_), Ok(hold)) => hold.get()._claim(py).map(|()| outcome),
            (Ok(_), Err(_)) => Ok(outcome),
        }
    }
}

#[pymethods]
impl PyAdmission {
    /// A hold, or the seconds to wait before the next attempt. Raises if the call is refused.
    fn attempt<'py>(&self, py: Python<'py>, blocks_thread: bool) -> PyResult<Bound<'py, PyAny>> {
        match self.try_once(py, blocks_thread)? {
            Ok(hold) => Ok(hold.into_any()),
            Err((pause_ns, clock)) => {
                if clock.skip(pause_ns) { 0.0 } else { to_seconds(pause_ns) }.into_bound_py_any(py)
            }
        }
    }

    /// Attempts until the call is admitted, sleeping between attempts.
    pub fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyHold>> {
        loop {
            match self.try_once(py, true)? {
                Ok(hold) => return Ok(hold),
                Err((pause_ns, clock)) => sleep(py, &clock, pause_ns)?,
            }
        }
    }

    #[getter]
    fn has_store(&self) -> bool {
        self.runs.has_store
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.traverse(&visit)
    }
}
