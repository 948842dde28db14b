//! The stores of `stepguard.stores`, as the ledger sees them.

use pyo3::exceptions::PyWarning;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString, PyTuple};

use super::errors::class;
use super::interrupts::{finish, raise_later};
use super::provided::provided;
use super::shutdown::BlockingCall;
use crate::base::money::Money;
use crate::ledger::rate::{Delay, Demand, Reason};
use crate::ledger::{
    Amount, Backing, Denial, HostError, LedgerStore, Steering, Totals, WaitStatus, WindowStore,
};

type Triple = (u64, u64, u64);

/// The methods of a Python ledger that change what is spent or held. They are native, so that spending is
/// written down before an interrupt can come, and a hold that never reaches its caller is given back.
#[pyclass(frozen, subclass, module = "stepguard._core")]
pub struct LedgerBase {
    /// Spending to deliver: the id of its hold, or "" for none, and the amount.
    #[pyo3(get, name = "_reports")]
    reports: Py<PyList>,
}

#[pymethods]
impl LedgerBase {
    #[new]
    #[pyo3(signature = (*_args))]
    fn new(_args: &Bound<'_, PyTuple>) -> Self {
        Self { reports: PyList::empty(_args.py()).unbind() }
    }

    fn charge<'py>(this: &Bound<'py, Self>, amount: Triple) -> PyResult<Bound<'py, PyAny>> {
        this.get().report(this.py(), "", amount)?;
        this.call_method_blocking(intern!(this.py(), "_deliver_charge"), ())
            .map_err(|failure| resend_later(this, failure))
    }

    #[pyo3(signature = (amount, limits, standing=None))]
    fn hold<'py>(
        this: &Bound<'py, Self>,
        amount: &Bound<'py, PyAny>,
        limits: &Bound<'py, PyAny>,
        standing: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let hold_id: String = this.call_method_blocking(intern!(this.py(), "_new_hold_id"), ())?.extract()?;
        this.call_method_blocking(intern!(this.py(), "_request_hold"), (&hold_id, amount, limits, standing))
            .or_else(|failure| {
                this.get().report(this.py(), &hold_id, (0, 0, 0))?;
                Err(resend_later(this, failure))
            })
    }

    fn settle<'py>(this: &Bound<'py, Self>, hold_id: &str, amount: Triple) -> PyResult<Bound<'py, PyAny>> {
        this.get().report(this.py(), hold_id, amount)?;
        this.call_method_blocking(intern!(this.py(), "_deliver_settlement"), ())
            .map_err(|failure| resend_later(this, failure))
    }
}

impl LedgerBase {
    fn report(&self, py: Python<'_>, hold_id: &str, amount: Triple) -> PyResult<()> {
        self.reports.bind(py).append((hold_id, amount))
    }
}

/// Starts a background delivery of the unsent spending, and returns the error to raise.
fn resend_later(ledger: &Bound<'_, LedgerBase>, failure: PyErr) -> PyErr {
    finish(|| ledger.call_method_blocking("_resend_later", ())).unwrap_or(failure)
}

struct PyStore(Py<PyAny>);

impl PyStore {
    fn call_store<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T, HostError> {
        Python::attach(|py| call(self.0.bind(py))).map_err(|failure| Box::new(failure) as HostError)
    }

    /// For callers that drop or only log a store's error. An interrupt such as Ctrl-C must not be dropped
    /// with it, so it is raised later.
    fn notify_store<T>(
        &self,
        call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<Option<T>, HostError> {
        self.call_store(|store| {
            let py = store.py();
            call(store).map(Some).or_else(|failure| {
                if failure.is_instance_of::<PyWarning>(py) || failure.matches(py, class(py, "StoreError")?)? {
                    return Err(failure);
                }
                raise_later(py, failure, None).map(|()| None)
            })
        })
    }
}

fn triple(amount: Amount) -> Triple {
    (amount.tokens, amount.calls, amount.cost.0)
}

/// Stores count in signed 64 bits, so a larger limit is passed as no limit.
fn bounds(limits: Amount) -> (Option<i64>, Option<i64>, Option<i64>) {
    (limits.tokens.try_into().ok(), limits.calls.try_into().ok(), limits.cost.0.try_into().ok())
}

fn totals(answer: Bound<'_, PyAny>) -> PyResult<Totals> {
    let [tokens, calls, cost, held_tokens, held_calls, held_cost]: [u64; 6] = answer.extract()?;
    Ok(Totals {
        used: Amount { tokens, calls, cost: Money(cost) },
        held: Amount { tokens: held_tokens, calls: held_calls, cost: Money(held_cost) },
    })
}

impl LedgerStore for PyStore {
    fn charge(&self, amount: Amount) -> Result<Totals, HostError> {
        self.call_store(|store| {
            totals(store.call_method_blocking(intern!(store.py(), "charge"), (triple(amount),))?)
        })
    }

    fn hold(
        &self,
        amount: Amount,
        limits: Amount,
        standing: WaitStatus,
        claim: Amount,
    ) -> Result<(Option<String>, Totals), HostError> {
        let standing = (standing.waiting, standing.is_first, standing.may_pass, triple(claim));
        self.call_store(|store| {
            let (id, seen) = store
                .call_method_blocking(
                    intern!(store.py(), "hold"),
                    (triple(amount), bounds(limits), standing),
                )?
                .extract()?;
            Ok((id, totals(seen)?))
        })
    }

    fn settle(&self, hold_id: &str, actual: Amount) -> Result<Option<Totals>, HostError> {
        self.notify_store(|store| {
            totals(store.call_method_blocking(intern!(store.py(), "settle"), (hold_id, triple(actual)))?)
        })
    }

    fn totals(&self) -> Result<Totals, HostError> {
        self.call_store(|store| totals(store.call_method_blocking("totals", ())?))
    }

    fn steering(&self) -> Result<Steering, HostError> {
        self.call_store(|store| {
            // Only reads attributes, so that no Python code runs and no interrupt can lose a hold that was
            // just made.
            let steering =
                store.getattr(intern!(store.py(), "_last"))?.getattr(intern!(store.py(), "steering"))?;
            let (state, (tokens, calls, cost)): (Bound<'_, PyString>, Triple) = steering.extract()?;
            let halts = [("paused", Denial::Paused), ("stopped", Denial::Stopped)];
            Ok(Steering {
                halt: halts.into_iter().find(|(name, _)| state == *name).map(|(_, halt)| halt),
                limits: Some(Amount { tokens, calls, cost: Money(cost) })
                    .filter(|set| *set != Amount::UNLIMITED),
            })
        })
    }

    fn reset(&self) -> Result<(), HostError> {
        self.call_store(|store| store.call_method_blocking("reset", ()).map(drop))
    }
}

fn model_name(hash: u64) -> String {
    format!("{hash:x}")
}

impl WindowStore for PyStore {
    fn take(&self, demand: &Demand) -> Result<Option<Result<String, Delay>>, HostError> {
        let (Demand { load, limits, model, arrived_us }, needs) = (*demand, demand.needs());
        let limit = |limit: u64| i64::try_from(limit).unwrap_or(i64::MAX);
        let arguments = (
            load.calls,
            load.tokens,
            needs.tokens,
            (limit(limits.calls), limit(limits.tokens)),
            model.map(model_name).unwrap_or_default(),
            arrived_us.unwrap_or(0),
        );
        self.call_store(|store| match store.call_method_blocking(intern!(store.py(), "take"), arguments)? {
            nothing if nothing.is_none() => Ok(None),
            id if id.is_instance_of::<PyString>() => Ok(Some(Ok(id.extract()?))),
            delay => {
                let (reason, retry_us): (String, u64) = delay.extract()?;
                let reason = match &*reason {
                    "pause" => Reason::Pause,
                    "tokens" => Reason::Tokens,
                    _ => Reason::Calls,
                };
                Ok(Some(Err(Delay { reason, retry_ns: retry_us.saturating_mul(1000) })))
            }
        })
    }

    fn add(&self, tokens: u64) -> Result<(), HostError> {
        self.notify_store(|store| store.call_method_blocking("add", (tokens,)).map(drop)).map(drop)
    }

    fn lower(&self, call_id: &str, tokens: u64) -> Result<(), HostError> {
        self.notify_store(|store| store.call_method_blocking("lower", (call_id, tokens)).map(drop)).map(drop)
    }

    fn pause(&self, model: u64, delay_ns: u64) -> Result<(), HostError> {
        let arguments = (model_name(model), delay_ns.div_ceil(1000));
        self.notify_store(|store| store.call_method_blocking("pause", arguments).map(drop)).map(drop)
    }

    fn give_back(&self, call_id: &str) -> Result<(), HostError> {
        self.notify_store(|store| store.call_method_blocking("give_back", (call_id,)).map(drop)).map(drop)
    }

    fn reset(&self) -> Result<(), HostError> {
        self.call_store(|store| store.call_method_blocking("reset", ()).map(drop))
    }
}

/// Calls `opener` of `stepguard.stores` with a guard's `store`, `options` and the settings that `names` lists.
fn open<S: ?Sized>(
    opener: &str,
    settings: &Bound<'_, PyDict>,
    options: Bound<'_, PyDict>,
    names: &[&str],
    boxed: fn(PyStore) -> Box<S>,
) -> PyResult<Backing<S>> {
    for name in names {
        options.set_item(name, settings.get_item(name)?)?;
    }
    let store = provided(settings.py(), opener)?
        .call_blocking_with((settings.get_item("store")?,), Some(&options))?;
    let identity: String = store.getattr("identity")?.extract()?;
    // With its path made absolute, so that a pickled guard finds the same file from any directory.
    settings.set_item("store", store.getattr("url")?)?;
    Ok(Backing::shared(boxed(PyStore(store.unbind())), &identity))
}

pub fn ledger(settings: &Bound<'_, PyDict>, limits: Amount) -> PyResult<Backing<dyn LedgerStore>> {
    let options = [("limits", bounds(limits))].into_py_dict(settings.py())?;
    let names = ["key", "period", "fail_open", "hold_seconds", "clock"];
    open("open_ledger", settings, options, &names, |store| Box::new(store) as _)
}

pub fn window(settings: &Bound<'_, PyDict>) -> PyResult<Backing<dyn WindowStore>> {
    let options = PyDict::new(settings.py());
    open("open_window", settings, options, &["key", "fail_open", "clock"], |store| Box::new(store) as _)
}
