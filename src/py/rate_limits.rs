//! `RateLimitGuard`.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::ledger::rate::{Demand, Load, RateSettings};
use crate::ledger::{Amount, Backing, Limiter, shared_memory};
use crate::py::clock::{ManualClock, given};
use crate::py::errors::{native, refusal};
use crate::py::guard_set::GuardSet;
use crate::py::guards::{BuiltIn, Role, add_guard, require_store, settings};
use crate::py::numbers::{count, impossible};
use crate::py::run::{PyAdmission, PyRun};
use crate::py::{sharing, stores};
use crate::run::Request;

/// Admits at most so many calls and tokens in any 60 seconds, across all the runs that list it.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct RateLimitGuard(Arc<Limiter>);

fn limit(name: &str, value: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    match value {
        None => Ok(u64::MAX),
        Some(value) if value.lt(1).unwrap_or(false) => Err(impossible(name, "at least 1", value)),
        Some(value) => count(name, value),
    }
}

#[pymethods]
impl RateLimitGuard {
    #[new]
    #[pyo3(signature = (
        max_calls_per_minute=None, *, max_tokens_per_minute=None, wait=false, store=None, key=None, fail_open=false,
        clock=None
    ))]
    #[expect(clippy::too_many_arguments)]
    fn new<'py>(
        py: Python<'py>,
        max_calls_per_minute: Option<&Bound<'py, PyAny>>,
        max_tokens_per_minute: Option<&Bound<'py, PyAny>>,
        wait: bool,
        store: Option<&Bound<'py, PyAny>>,
        key: Option<&Bound<'py, PyAny>>,
        fail_open: bool,
        clock: Option<&Bound<'py, ManualClock>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        if max_calls_per_minute.or(max_tokens_per_minute).is_none() {
            return Err(PyValueError::new_err(
                "a RateLimitGuard needs max_calls_per_minute or max_tokens_per_minute",
            ));
        }
        let limits = Load {
            calls: limit("max_calls_per_minute", max_calls_per_minute)?,
            tokens: limit("max_tokens_per_minute", max_tokens_per_minute)?,
        };
        require_store(store, key, fail_open)?;
        let settings =
            settings!(py, max_calls_per_minute, max_tokens_per_minute, wait, store, key, fail_open, clock);
        let backing = if store.is_some() { stores::window(&settings)? } else { Backing::private() };
        let rate_settings = RateSettings { limits, wait, fail_open };
        let limiter = Arc::new(Limiter::new(rate_settings, given(clock).unwrap_or_default(), backing));
        if store.is_none() {
            shared_memory::watch_forks(&limiter);
        }
        Ok(BuiltIn::start(settings, Role::Limiter(limiter.clone()), given(clock)).add_subclass(Self(limiter)))
    }

    /// Counts a call. If it would exceed a limit, raises, or with `wait=True` waits its turn.
    fn check(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, limiter) = (this.py(), &this.get().0);
        let RateSettings { limits, wait, .. } = limiter.settings;
        if !wait || limiter.backing.queue.waiting() == 0 {
            let demand = Demand::new(Load { calls: 1, tokens: 0 }, limits);
            let Err(delay) = limiter.take(demand).map_err(native)? else { return Ok(()) };
            if !wait {
                return Err(PyErr::from_value(refusal(py, &delay.refusal(&demand), Some(delay.retry_ns))?));
            }
        }
        // The call waits in the same queue as any other, through a run that has only this guard.
        let run = PyRun::implicit(&GuardSet::sort(PyTuple::new(py, [this])?)?, true)?;
        let request = Request { fixed: Amount { calls: 1, ..Amount::ZERO }, ..Request::default() };
        PyAdmission::wait(&Bound::new(py, PyAdmission::new(&run, None, request, None)?)?)?.get().release()
    }

    /// Forgets the calls and tokens so far, and any pause.
    fn reset(&self) -> PyResult<()> {
        self.0.reset().map_err(native)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        sharing::reduce(this.as_any(), Some(&this.get().0).filter(|limit| !limit.backing.is_shared()))
    }

    #[classmethod]
    fn _load<'py>(
        class: &Bound<'py, PyType>,
        settings: Bound<'py, PyDict>,
        address: Option<&str>,
    ) -> PyResult<Bound<'py, Self>> {
        let blank = class.call((), Some(&settings))?.cast_into::<Self>()?;
        let Some(address) = address else { return Ok(blank) };
        let limit = shared_memory::find(address, blank.get().0.clone());
        Bound::new(
            class.py(),
            BuiltIn::start(settings, Role::Limiter(limit.clone()), None).add_subclass(Self(limit)),
        )
    }

    /// A copy would double the limit, and frameworks copy their configuration freely.
    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_guard::<RateLimitGuard>(module)
}
