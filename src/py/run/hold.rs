//! `Hold`: a model call from when it is admitted until it is settled.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use super::ready::Ready;
use super::{Chain, PyRun};
use crate::ledger::Amount;
use crate::py::context;
use crate::py::errors::{class, tolerate};
use crate::py::numbers::{count, dollars};
use crate::run::{self, Findings, Hold, OpenHold, Run};
use crate::sync::lock;

/// A chain as it was when the call began, whichever task or thread ends it.
pub(super) struct Runs {
    runs: Vec<Py<PyRun>>,
    lineage: usize,
    pub has_store: bool,
}

impl Runs {
    pub fn of(chain: &Chain<'_>) -> Self {
        let runs = chain.runs.iter().map(|run| run.clone().unbind()).collect();
        Self { runs, lineage: chain.lineage, has_store: run::has_store(&chain.cores()) }
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Chain<'py> {
        Chain { runs: self.runs.iter().map(|run| run.bind(py).clone()).collect(), lineage: self.lineage }
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.runs.iter().try_for_each(|run| visit.call(run))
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
    pub(super) fn new(chain: &Chain<'_>, hold: Hold) -> Self {
        Self {
            runs: Runs::of(chain),
            record: hold.record.clone(),
            output_tokens: hold.output_tokens,
            open: Mutex::new(Some(hold)),
            defers: false.into(),
            actual: OnceLock::new(),
        }
    }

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
    pub(super) fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.close(py, Amount::ZERO)
    }

    pub(super) fn _claim(&self, py: Python<'_>) -> PyResult<()> {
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
