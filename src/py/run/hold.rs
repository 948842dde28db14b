//! `Admission` and `Hold`: a model call before it is sent, and until it is settled.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::ThreadId;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use super::ready::Ready;
use super::{Chain, PyRun};
use crate::clock::{Clock, to_seconds};
use crate::ledger::Amount;
use crate::py::clock::sleep;
use crate::py::context;
use crate::py::errors::{class, tolerate};
use crate::py::numbers::{count, dollars};
use crate::run::{self, Admission, Attempt, Findings, Hold, OpenHold, Request, Run};
use crate::sync::lock;

/// A chain as it was when the call began, whichever task or thread ends it.
struct Runs {
    runs: Vec<Py<PyRun>>,
    lineage: usize,
    has_store: bool,
}

impl Runs {
    fn of(chain: &Chain<'_>) -> Self {
        let runs = chain.runs.iter().map(|run| run.clone().unbind()).collect();
        Self { runs, lineage: chain.lineage, has_store: run::has_store(&chain.cores()) }
    }

    fn bind<'py>(&self, py: Python<'py>) -> Chain<'py> {
        Chain { runs: self.runs.iter().map(|run| run.bind(py).clone()).collect(), lineage: self.lineage }
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.iter().try_for_each(|run| visit.call(run))
    }
}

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
            Attempt::Granted(hold) => {
                let (record, output_tokens) = (hold.record.clone(), hold.output_tokens);
                let hold = PyHold {
                    runs: Runs::of(&chain),
                    record,
                    output_tokens,
                    open: Mutex::new(Some(*hold)),
                    defers: false.into(),
                    actual: OnceLock::new(),
                };
                Ok(Bound::new(py, hold)?)
            }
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

/// A call's worst case, set aside until it is settled. Left unsettled, it is charged in full.
#[pyclass(frozen, weakref, name = "Hold", module = "stepguard._core")]
pub struct PyHold {
    runs: Runs,
    record: Arc<OpenHold>,
    /// The output that was granted, which may be less than was asked for.
    #[pyo3(get, name = "_output_tokens")]
    output_tokens: u64,
    open: Mutex<Option<Hold>>,
    /// Inside `async with`, where a store is told at the exit, off the event loop.
    defers: AtomicBool,
    /// The first settlement.
    actual: OnceLock<Amount>,
}

impl PyHold {
    fn close(&self, py: Python<'_>, actual: Amount) -> PyResult<()> {
        let actual = *self.actual.get_or_init(|| actual);
        if self.defers.load(Relaxed) {
            return Ok(());
        }
        let Some(hold) = lock(&self.open).take() else { return Ok(()) };
        let chain = self.runs.bind(py);
        let (cores, mut findings) = (chain.cores(), Findings::new());
        hold.settle(&cores, actual, &mut findings);
        run::review(&cores, false, &mut findings);
        // The caller has paid for a reply and must get it. A stop has latched, and raises at the next call.
        match chain.resolve(findings) {
            Err(stop)
                if stop.matches(py, class(py, "GuardError")?)?
                    && !stop.matches(py, class(py, "StoreError")?)? =>
            {
                Ok(())
            }
            outcome => tolerate(py, outcome, "A problem came up while a call was settled"),
        }
    }
}

#[pymethods]
impl PyHold {
    #[getter]
    fn tokens(&self) -> u64 {
        self.record.amount.tokens
    }

    #[getter]
    fn cost_usd(&self) -> f64 {
        self.record.amount.cost.usd()
    }

    /// Charges what was spent; an omitted amount is charged as held. Only the first call counts.
    #[pyo3(signature = (*, cost_usd=None, tokens=None))]
    fn settle(
        &self,
        py: Python<'_>,
        cost_usd: Option<f64>,
        tokens: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let held = self.record.amount;
        let cost = cost_usd.map_or(Ok(held.cost), |usd| dollars("cost_usd", usd))?;
        let tokens = tokens.map_or(Ok(held.tokens), |tokens| count("tokens", tokens))?;
        self.close(py, Amount { tokens, cost, ..held })
    }

    /// Says that nothing was spent. The call itself still counts.
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.close(py, Amount::ZERO)
    }

    fn _claim(&self, py: Python<'_>) -> PyResult<()> {
        context::claim(py, &self.record)
    }

    #[getter(_has_store)]
    fn has_store(&self) -> bool {
        self.runs.has_store
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py, self.record.amount)
    }

    fn __aenter__(this: Bound<'_, Self>) -> Ready {
        this.get().defers.store(this.get().runs.has_store, Relaxed);
        Ready(this.into_any().unbind())
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        _exception: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        this.get().defers.store(false, Relaxed);
        let may_block = this.get().runs.has_store && this.get().record.is_open();
        this.py().import("stepguard.run")?.call_method1("offload", (may_block, this.getattr("settle")?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.traverse(&visit)
    }
}

struct Dropped {
    hold: Hold,
    runs: Vec<Arc<Run>>,
    actual: Amount,
}

impl Dropped {
    fn settle(self) {
        let runs: Vec<_> = self.runs.iter().map(|run| &**run).collect();
        // If a store fails here, the hold expires and is charged all the same.
        self.hold.settle(&runs, self.actual, &mut Findings::new());
    }
}

/// Holds on a store that were dropped unsettled. The collector may drop one in the middle of a store's own
/// code, so the store hears of it at the next call.
static DROPPED: Mutex<Vec<Dropped>> = Mutex::new(vec![]);

pub fn settle_dropped_holds() {
    let dropped = std::mem::take(&mut *lock(&DROPPED));
    dropped.into_iter().for_each(Dropped::settle);
}

impl Drop for PyHold {
    fn drop(&mut self) {
        let Some(hold) = lock(&self.open).take() else { return };
        let runs: Vec<_> = self.runs.runs.iter().map(|run| run.get().core.clone()).collect();
        let dropped = Dropped { hold, runs, actual: self.actual.take().unwrap_or(self.record.amount) };
        if self.runs.has_store { lock(&DROPPED).push(dropped) } else { dropped.settle() }
    }
}
