//! `Admission`: a model call before it is sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};

use super::context;
use super::hold::{DirectHold, PyHold, Runs, settle_dropped_holds};
use super::host::PyRun;
use crate::base::clock::{Clock, to_seconds};
use crate::ledger::Amount;
use crate::py::provided::provided;
use crate::py::shutdown::BlockingCall;
use crate::run::{Admission, Attempt, ModelCall, OpenHold, QueuePlace, Request};

/// Whether a wait would only switch greenlets. Every synchronous call asks, so the usual answer takes one look-up.
fn is_in_greenlet(py: Python<'_>) -> PyResult<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let has_gevent = MODULES.import(py, "sys", "modules")?.contains(intern!(py, "gevent"))?;
    Ok(has_gevent && provided(py, "is_in_greenlet")?.call_blocking(())?.is_truthy()?)
}

/// A wait on a manual clock moves that at once.
fn seconds_to_sleep(pause_ns: u64, clock: &Clock) -> f64 {
    if clock.skip(pause_ns) { 0.0 } else { to_seconds(pause_ns) }
}

/// A model call on its way through budgets and rate limits.
#[pyclass(frozen, name = "Admission", module = "stepguard._core")]
pub struct PyAdmission {
    runs: Runs,
    request: Request,
    call: Option<Arc<ModelCall>>,
    direct: Option<DirectHold>,
    // The caller's, which may hand its attempts to a worker thread.
    own_holds: Vec<Arc<OpenHold>>,
    place: QueuePlace,
    is_resent: AtomicBool,
    output_tokens: AtomicU64,
}

impl PyAdmission {
    pub fn new<'py>(
        run: &Bound<'py, PyRun>,
        shared_limits: Option<&Bound<'py, PyRun>>,
        request: Request,
        call: Option<Arc<ModelCall>>,
    ) -> PyResult<Self> {
        Ok(Self {
            runs: Runs::of(run, shared_limits),
            request,
            call,
            direct: None,
            own_holds: context::own_holds(run.py())?,
            place: QueuePlace::default(),
            is_resent: false.into(),
            output_tokens: 0.into(),
        })
    }

    /// For the program's own hold on one budget, which is the only guard of `run`.
    pub fn direct(run: &Bound<'_, PyRun>, budget: u64, amount: Amount) -> PyResult<Self> {
        let iteration = context::current_iteration(run.py())?;
        let calls = iteration.as_ref().map_or(amount.calls, |call| call.direct_calls(budget, amount.calls));
        let mut admission =
            Self::new(run, None, Request { fixed: Amount { calls, ..amount }, ..Request::default() }, None)?;
        admission.direct = iteration.map(|iteration| DirectHold { iteration, budget, calls: amount.calls });
        Ok(admission)
    }

    /// Makes the next attempts those of a request whose trial was cut short. It keeps its place in line.
    pub fn resend(&self) {
        self.is_resent.store(true, Relaxed);
    }

    pub fn is_resent(&self) -> bool {
        self.is_resent.load(Relaxed)
    }

    /// Whether the output that was granted is the smaller one of a trial.
    pub fn is_trial(&self) -> bool {
        self.request().trial_output_tokens == Some(self.output_tokens())
    }

    fn request(&self) -> Request {
        let trial_output_tokens = self.request.trial_output_tokens.filter(|_| !self.is_resent());
        Request { trial_output_tokens, ..self.request }
    }

    fn core(&self, blocks_thread: bool) -> Admission<'_> {
        Admission {
            request: self.request(),
            call: self.call.as_deref(),
            is_resent: self.is_resent(),
            own_holds: &self.own_holds,
            blocks_thread,
            place: &self.place,
        }
    }

    /// A hold, or the seconds to wait.
    fn try_once<'py>(
        &self,
        py: Python<'py>,
        blocks_thread: bool,
    ) -> PyResult<Result<Bound<'py, PyHold>, f64>> {
        if self.runs.has_store {
            settle_dropped_holds();
        }
        match self.runs.chain(|chain| self.core(blocks_thread).attempt(chain))? {
            Attempt::Granted(hold) => {
                self.output_tokens.store(hold.output_tokens, Relaxed);
                let hold = Bound::new(py, PyHold::new(self.runs.clone(), *hold, self.direct.clone()))?;
                self.claim(&hold).map(|()| Ok(hold))
            }
            Attempt::Wait(pause_ns, clock) => Ok(Err(seconds_to_sleep(pause_ns, &clock))),
        }
    }
}

impl Drop for PyAdmission {
    fn drop(&mut self) {
        self.leave();
    }
}

#[pymethods]
impl PyAdmission {
    /// A hold, or the most seconds to wait before the next attempt. Raises if the call is refused.
    fn attempt<'py>(&self, py: Python<'py>, blocks_thread: bool) -> PyResult<Bound<'py, PyAny>> {
        self.try_once(py, blocks_thread)?
            .map_or_else(|seconds| seconds.into_bound_py_any(py), |hold| Ok(hold.into_any()))
    }

    /// The most seconds to wait if the call is behind others, which no store is asked for. Otherwise `None`.
    fn attempt_if_behind(&self) -> PyResult<Option<f64>> {
        Ok(match self.runs.chain(|chain| self.core(false).attempt_if_behind(chain))? {
            Some(Attempt::Wait(pause_ns, clock)) => Some(seconds_to_sleep(pause_ns, &clock)),
            _ => None,
        })
    }

    /// Attempts until the call is admitted. Only Python knows how to put a thread or a greenlet to sleep.
    pub fn wait<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyHold>> {
        let (py, admission) = (this.py(), this.get());
        let in_greenlet = is_in_greenlet(py)?;
        let outcome = admission.try_once(py, !in_greenlet)?.or_else(|seconds| {
            Ok(provided(py, "admitted")?.call_blocking((this, seconds, in_greenlet))?.cast_into()?)
        });
        admission.leave();
        outcome
    }

    /// Has `wake` called once, on any thread, when the next attempt is due sooner than was said.
    fn on_wake(&self, wake: Py<PyAny>) {
        let waker = move || Python::attach(|py| crate::py::interrupts::call_in_passing(wake.bind(py)));
        self.place.waiter.on_wake(Box::new(waker));
    }

    /// Gives up the call's place in line.
    fn leave(&self) {
        self.runs.chain(|chain| self.place.leave(chain));
    }

    /// Marks a hold that another thread has made as this task's own, so that the task never waits for it.
    fn claim(&self, hold: &Bound<'_, PyHold>) -> PyResult<()> {
        context::claim(hold.py(), &hold.get().record)
    }

    #[getter]
    pub fn has_store(&self) -> bool {
        self.runs.has_store
    }

    /// The output that was granted, which may be less than was asked for.
    #[getter]
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens.load(Relaxed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.traverse(&visit)
    }
}
