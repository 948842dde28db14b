//! `Hold`: a model call from when it is admitted until it is settled.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use smallvec::SmallVec;

use super::host::{Core, Live, PyRun, Shared};
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::ledger::Amount;
use crate::py::numbers::{count, dollars};
use crate::py::provided::provided;
use crate::py::ready::Ready;
use crate::py::shutdown::BlockingCall;
use crate::run::{Chain, Hold, ModelCall, OpenHold, RateFeedback};

/// A chain as it was when the call began, whichever task or thread ends it.
#[derive(Clone, Default)]
pub(super) struct Runs {
    runs: SmallVec<[Shared<PyRun>; 3]>,
    pub has_store: bool,
}

impl Runs {
    pub fn of<'py>(run: &Bound<'py, PyRun>, shared_limits: Option<&Bound<'py, PyRun>>) -> Self {
        let mut runs = run.get().core.ancestors();
        runs.insert(0, run.into());
        runs.extend(shared_limits.filter(|shared| !shared.is(run)).map(Shared::from));
        let runs = Self { runs, has_store: false };
        Self { has_store: runs.chain(|chain| chain.has_store()), ..runs }
    }

    pub fn chain<T>(&self, work: impl FnOnce(Chain<'_, Live>) -> T) -> T {
        work(Chain(&self.runs.iter().map(|run| &**run).collect::<SmallVec<[&Core; 4]>>()))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.iter().try_for_each(|run| visit.call(&run.0))
    }
}

/// A hold that the program itself has made on a budget, during an iteration of the ReAct runner.
#[derive(Clone)]
pub(super) struct DirectHold {
    pub iteration: Arc<ModelCall>,
    pub budget: u64,
    /// As the program gave them.
    pub calls: u64,
}

/// A call's worst case, set aside until it is settled. Left unsettled, it is charged in full.
#[pyclass(frozen, weakref, name = "Hold", module = "stepguard._core")]
pub struct PyHold {
    runs: Runs,
    pub(super) record: Arc<OpenHold>,
    direct: Option<DirectHold>,
    open: Mutex<Option<Hold>>,
    /// Inside `async with`, where a store is told at the exit, off the event loop.
    defers: AtomicBool,
    /// The first settlement.
    actual: OnceLock<Amount>,
}

impl PyHold {
    pub(super) fn new(runs: Runs, hold: Hold, direct: Option<DirectHold>) -> Self {
        let record = hold.record.clone();
        Self {
            runs,
            record,
            direct,
            open: Mutex::new(Some(hold)),
            defers: false.into(),
            actual: OnceLock::new(),
        }
    }

    /// Only the first amount counts.
    fn spent(&self, amount: Amount) -> Amount {
        *self.actual.get_or_init(|| {
            if let Some(DirectHold { iteration, budget, calls }) = &self.direct {
                iteration.note_paid(*budget, Amount { calls: *calls, ..amount });
            }
            amount
        })
    }

    /// Keeps what rate limits are to hear when the hold is settled.
    pub fn note_feedback(&self, feedback: RateFeedback) {
        lock(&self.open).iter_mut().for_each(|hold| hold.feedback = feedback);
    }

    pub fn settle_at(&self, tokens: u64, cost: Money) -> PyResult<()> {
        self.close(Amount { tokens, cost, ..self.record.amount })
    }

    fn close(&self, amount: Amount) -> PyResult<()> {
        let actual = self.spent(amount);
        if self.defers.load(Relaxed) {
            return Ok(());
        }
        let Some(hold) = lock(&self.open).take() else { return Ok(()) };
        Ok(self.runs.chain(|chain| hold.settle(chain, actual))?)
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
    fn settle(&self, cost_usd: Option<f64>, tokens: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let held = self.record.amount;
        let cost = cost_usd.map_or(Ok(held.cost), |usd| dollars("cost_usd", usd))?;
        let tokens = tokens.map_or(Ok(held.tokens), |tokens| count("tokens", tokens))?;
        self.settle_at(tokens, cost)
    }

    /// Says that nothing was spent. The call itself still counts.
    pub fn release(&self) -> PyResult<()> {
        self.close(Amount::ZERO)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(self.record.amount)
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
        provided(this.py(), "offload")?.call_blocking((may_block, this.getattr("settle")?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.traverse(&visit)
    }
}

struct Dropped {
    hold: Hold,
    runs: Runs,
    actual: Amount,
}

impl Dropped {
    fn settle(self) {
        self.runs.chain(|chain| self.hold.settle_quietly(chain, self.actual));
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
        let dropped =
            Dropped { hold, actual: self.spent(self.record.amount), runs: std::mem::take(&mut self.runs) };
        if dropped.runs.has_store { lock(&DROPPED).push(dropped) } else { dropped.settle() }
    }
}
