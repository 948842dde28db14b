//! `BudgetGuard` and `CostCeilingGuard`.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyTuple, PyType};

use crate::base::money::Money;
use crate::guards::settings::at_least;
use crate::ledger::{
    Amount, Budget, BudgetSettings, Dimension, Kind, Period, Schedule, Totals, shared_memory,
};
use crate::py::clock::{ManualClock, given};
use crate::py::errors::{deliver_warning, native, raised, warn_of_set_up};
use crate::py::guard_set::GuardSet;
use crate::py::guards::{BuiltIn, Role, add_guard, require_store, settings};
use crate::py::numbers::{self, count, dollars, duration_ns, impossible, positive_ns, share};
use crate::py::provided::provided;
use crate::py::run::{PyAdmission, PyHold, PyRun, current_iteration, settle_dropped_holds};
use crate::py::{sharing, stores};

/// For `from_py_with`, so that the error for a value of the wrong type names its argument.
mod argument {
    use pyo3::prelude::*;

    use crate::py::numbers::{count, real};

    macro_rules! numbers {
        ($($name:ident),+; optional $($optional:ident),+) => {
            $(#[inline]
            pub fn $name(value: &Bound<'_, PyAny>) -> PyResult<f64> {
                real(stringify!($name), value)
            })+
            $(pub fn $optional(value: &Bound<'_, PyAny>) -> PyResult<Option<f64>> {
                (!value.is_none()).then(|| real(stringify!($optional), value)).transpose()
            })+
        };
    }

    numbers!(
        cost_usd, max_wait_seconds, hold_seconds;
        optional max_cost_usd, warn_at_pct, wrap_up_at_pct, input_cost_per_1k, output_cost_per_1k
    );

    pub fn max_tokens(value: &Bound<'_, PyAny>) -> PyResult<Option<i64>> {
        let counted =
            |_| count("max_tokens", value).map(|tokens| Some(tokens.try_into().unwrap_or(i64::MAX)));
        value.extract().or_else(counted)
    }
}

/// An unnamed limit below these was probably meant as dollars. Larger floats, such as `1e6`, are tokens.
const FEWEST_LIKELY_TOKENS: f64 = 1_000.0;
const FEWEST_LIKELY_TOKENS_AS_FLOAT: f64 = 100_000.0;

/// Caps tokens, calls and dollars across all the runs that list it.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct BudgetGuard(Arc<Budget>);

// Python shows a default only if the signature has it as a literal.
const _: () = assert!(BudgetSettings::DEFAULT_WAIT_SECONDS == 600.0);

#[pymethods]
impl BudgetGuard {
    #[new]
    #[pyo3(signature = (
        max_tokens=None, max_calls=None, max_cost_usd=None, warn_at_pct=None, on_warning=None, *,
        wrap_up_at_pct=None, max_wait_seconds=600.0, store=None, key=None, period=None, fail_open=false,
        hold_seconds=900.0, clock=None
    ))]
    #[expect(clippy::too_many_arguments)]
    fn new<'py>(
        py: Python<'py>,
        max_tokens: Option<&Bound<'py, PyAny>>,
        max_calls: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = argument::max_cost_usd)] max_cost_usd: Option<f64>,
        #[pyo3(from_py_with = argument::warn_at_pct)] warn_at_pct: Option<f64>,
        on_warning: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = argument::wrap_up_at_pct)] wrap_up_at_pct: Option<f64>,
        #[pyo3(from_py_with = argument::max_wait_seconds)] max_wait_seconds: f64,
        store: Option<&Bound<'py, PyAny>>,
        key: Option<&Bound<'py, PyAny>>,
        period: Option<&Bound<'py, PyAny>>,
        fail_open: bool,
        #[pyo3(from_py_with = argument::hold_seconds)] hold_seconds: f64,
        clock: Option<&Bound<'py, ManualClock>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        if max_tokens.is_none() && max_calls.is_none() && max_cost_usd.is_none() {
            return Err(PyValueError::new_err("a BudgetGuard needs max_tokens, max_calls or max_cost_usd"));
        }
        if let Some(limit) =
            max_tokens.and_then(|limit| limit.cast::<PyFloat>().ok()).map(|limit| limit.value())
            && limit.fract() > 0.0
        {
            return Err(PyValueError::new_err(format!(
                "max_tokens must be a whole number of 0 or more, not {limit}; for dollars, write \
                 BudgetGuard(max_cost_usd={limit})"
            )));
        }
        let limits = Amount {
            tokens: max_tokens.map_or(Ok(u64::MAX), |limit| count("max_tokens", limit))?,
            calls: max_calls.map_or(Ok(u64::MAX), |limit| count("max_calls", limit))?,
            cost: max_cost_usd.map_or(Ok(Money(u64::MAX)), |limit| dollars("max_cost_usd", limit))?,
        };
        let budget_settings = BudgetSettings {
            kind: Kind::Budget,
            limits,
            warn_at: share("warn_at_pct", warn_at_pct)?,
            wrap_up_at: share("wrap_up_at_pct", wrap_up_at_pct)?,
            max_wait_ns: duration_ns("max_wait_seconds", max_wait_seconds)?,
        };
        let hold_ns = positive_ns("hold_seconds", hold_seconds)?;
        let calendar_period = period.map(named_period).transpose()?;
        require_store(store, key, fail_open)?;
        if hold_seconds != 900.0 && store.or(period).is_none() {
            return Err(PyValueError::new_err(
                "hold_seconds needs a store or a period; without them a hold lasts until it is settled or dropped",
            ));
        }
        if on_warning.is_some_and(|callback| !callback.is_callable()) {
            return Err(PyTypeError::new_err("on_warning must be a function that takes the warning's text"));
        }
        if on_warning.is_some() && warn_at_pct.is_none() {
            return Err(PyValueError::new_err(
                "on_warning needs warn_at_pct, such as 0.8, ever to be called",
            ));
        }
        let settings = settings!(
            py,
            max_tokens,
            max_calls,
            max_cost_usd,
            warn_at_pct,
            on_warning,
            wrap_up_at_pct,
            max_wait_seconds,
            store,
            key,
            period,
            fail_open,
            hold_seconds,
            clock
        );
        let budget = Arc::new(match (store, calendar_period) {
            (Some(_), _) => Budget::new(budget_settings, stores::ledger(&settings, limits)?),
            (None, Some(period)) => Budget::periodic(
                budget_settings,
                Schedule::new(period, hold_ns, given(clock).unwrap_or_default()),
            ),
            (None, None) => Budget::in_memory(budget_settings),
        });
        if store.is_none() {
            shared_memory::watch_forks(&budget);
        }
        Ok(BuiltIn::start(settings, Role::Budget(budget.clone()), given(clock)).add_subclass(Self(budget)))
    }

    // Only here can a positional argument be told from a named one.
    #[pyo3(signature = (*args, **_named))]
    fn __init__(&self, args: &Bound<'_, PyTuple>, _named: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let [limit] = &args.iter().collect::<Vec<_>>()[..] else { return Ok(()) };
        let is_float = limit.is_instance_of::<PyFloat>();
        let fewest = if is_float { FEWEST_LIKELY_TOKENS_AS_FLOAT } else { FEWEST_LIKELY_TOKENS };
        match limit.extract::<f64>() {
            Ok(number) if number < fewest && self.0.settings.limits.cost == Money(u64::MAX) => {
                warn_of_set_up(
                    args.py(),
                    &format!(
                        "BudgetGuard({limit}) limits tokens, not dollars. Write BudgetGuard(max_cost_usd={limit}) \
                     for dollars, or BudgetGuard(max_tokens={number}) if you mean tokens."
                    ),
                )
            }
            _ => Ok(()),
        }
    }

    /// Counts what was spent, and then raises if a total is above its limit.
    #[pyo3(signature = (tokens=0, calls=0, cost_usd=0.0))]
    fn consume(
        this: &Bound<'_, Self>,
        #[pyo3(from_py_with = numbers::tokens)] tokens: u64,
        #[pyo3(from_py_with = numbers::calls)] calls: u64,
        #[pyo3(from_py_with = argument::cost_usd)] cost_usd: f64,
    ) -> PyResult<()> {
        let budget = &this.get().0;
        let mut amount = Amount { tokens, calls, cost: dollars("cost_usd", cost_usd)? };
        if let Some(iteration) = current_iteration(this.py())? {
            iteration.note_paid(budget.backing.identity(), amount);
            amount.calls = iteration.direct_calls(budget.backing.identity(), calls);
        }
        budget.charge(amount).map_err(native)?;
        if budget.is_notable() { Self::review(this) } else { Ok(()) }
    }

    /// Sets a call's worst case aside, waiting if only others' holds are in the way.
    #[pyo3(signature = (*, tokens=0, calls=1, cost_usd=0.0))]
    fn reserve<'py>(
        this: &Bound<'py, Self>,
        #[pyo3(from_py_with = numbers::tokens)] tokens: u64,
        #[pyo3(from_py_with = numbers::calls)] calls: u64,
        #[pyo3(from_py_with = argument::cost_usd)] cost_usd: f64,
    ) -> PyResult<Bound<'py, PyHold>> {
        PyAdmission::wait(&Bound::new(this.py(), Self::admission(this, tokens, calls, cost_usd)?)?)
    }

    /// As `reserve`, without blocking the event loop.
    #[pyo3(signature = (*, tokens=0, calls=1, cost_usd=0.0))]
    fn areserve<'py>(
        this: &Bound<'py, Self>,
        #[pyo3(from_py_with = numbers::tokens)] tokens: u64,
        #[pyo3(from_py_with = numbers::calls)] calls: u64,
        #[pyo3(from_py_with = argument::cost_usd)] cost_usd: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let admission = Self::admission(this, tokens, calls, cost_usd)?;
        provided(this.py(), "admitted_async")?.call1((admission,))
    }

    /// The totals now.
    #[getter]
    fn state(&self) -> PyResult<BudgetState> {
        settle_dropped_holds();
        Ok(BudgetState { totals: self.0.totals().map_err(native)?, overrun: self.0.overrun() })
    }

    /// Zeroes what was used. Calls in flight keep their holds.
    fn reset(&self) -> PyResult<()> {
        self.0.reset().map_err(native)
    }

    /// Raises if no more work should begin, because a limit is reached or the budget is stopped.
    fn _raise_if_spent(&self, py: Python<'_>) -> PyResult<()> {
        settle_dropped_holds();
        self.0.stop_for_new_work().map_err(native)?.map_or(Ok(()), |stop| Err(raised(py, &stop)))
    }

    /// The limit in force for a setting such as "max_calls", as last seen.
    fn _limit(&self, setting: &str) -> Option<f64> {
        let dimension = Dimension::ALL.into_iter().find(|dimension| dimension.setting() == setting)?;
        Some(self.0.limits().get(dimension))
            .filter(|limit| *limit != u64::MAX)
            .map(|limit| dimension.number(limit))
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
            BuiltIn::start(settings, Role::Budget(limit.clone()), None).add_subclass(Self(limit)),
        )
    }

    /// A copy would double the cap, and frameworks copy their configuration freely.
    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }
}

impl BudgetGuard {
    #[cold]
    fn review(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, budget) = (this.py(), &this.get().0);
        let warned = budget.warning().map_or(Ok(()), |text| deliver_warning(this, &text));
        budget.stop().map_err(native)?.map_or(warned, |stop| Err(raised(py, &stop)))
    }

    /// A direct `reserve` is admitted like any other call, through a run that has only this guard.
    fn admission(this: &Bound<'_, Self>, tokens: u64, calls: u64, cost_usd: f64) -> PyResult<PyAdmission> {
        let fixed = Amount { tokens, calls, cost: dollars("cost_usd", cost_usd)? };
        let run = PyRun::implicit(&GuardSet::sort(PyTuple::new(this.py(), [this])?)?, true)?;
        PyAdmission::direct(&run, this.get().0.backing.identity(), fixed)
    }
}

fn named_period(name: &Bound<'_, PyAny>) -> PyResult<Period> {
    name.extract().ok().and_then(Period::named).ok_or_else(|| {
        PyValueError::new_err(format!("period must be 'hour', 'day', 'month' or None, not {name:?}"))
    })
}

/// A budget's totals at one moment.
#[pyclass(frozen, module = "stepguard._core")]
pub struct BudgetState {
    totals: Totals,
    overrun: Amount,
}

#[pymethods]
impl BudgetState {
    #[getter]
    fn tokens_used(&self) -> u64 {
        self.totals.used.tokens
    }

    /// A call counts from before it is sent.
    #[getter]
    fn calls_used(&self) -> u64 {
        self.totals.used.plus(self.totals.held).calls
    }

    #[getter]
    fn cost_used(&self) -> f64 {
        self.totals.used.cost.usd()
    }

    #[getter]
    fn tokens_held(&self) -> u64 {
        self.totals.held.tokens
    }

    #[getter]
    fn cost_held(&self) -> f64 {
        self.totals.held.cost.usd()
    }

    /// What this process's calls cost beyond their holds.
    #[getter]
    fn cost_overrun(&self) -> f64 {
        self.overrun.cost.usd()
    }

    fn __repr__(&self) -> String {
        format!(
            "BudgetState(tokens_used={}, calls_used={}, cost_used={:?}, tokens_held={}, cost_held={:?})",
            self.tokens_used(),
            self.calls_used(),
            self.cost_used(),
            self.tokens_held(),
            self.cost_held()
        )
    }
}

/// Stops a run before the step that would bring its spend to `max_cost_usd`, or once it has used
/// more than `max_tokens`. With neither, the ceiling is $1.
#[pyclass(frozen, extends = BuiltIn, module = "stepguard._core")]
pub struct CostCeilingGuard;

#[pymethods]
impl CostCeilingGuard {
    #[new]
    #[pyo3(signature = (
        max_cost_usd=None, input_cost_per_1k=None, output_cost_per_1k=None, model=None, *, max_tokens=None,
        wrap_up_at_pct=None
    ))]
    fn new(
        py: Python<'_>,
        #[pyo3(from_py_with = argument::max_cost_usd)] max_cost_usd: Option<f64>,
        #[pyo3(from_py_with = argument::input_cost_per_1k)] input_cost_per_1k: Option<f64>,
        #[pyo3(from_py_with = argument::output_cost_per_1k)] output_cost_per_1k: Option<f64>,
        model: Option<&str>,
        #[pyo3(from_py_with = argument::max_tokens)] max_tokens: Option<i64>,
        #[pyo3(from_py_with = argument::wrap_up_at_pct)] wrap_up_at_pct: Option<f64>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let max_cost_usd = max_cost_usd.or(max_tokens.is_none().then_some(1.0));
        let mut ceiling = Amount::UNLIMITED;
        if let Some(usd) = max_cost_usd {
            let cost = Money::from_usd(usd).filter(|cost| *cost > Money::ZERO);
            ceiling.cost = cost.ok_or_else(|| impossible("max_cost_usd", "a finite amount above 0", usd))?;
        }
        if let Some(tokens) = max_tokens {
            ceiling.tokens = at_least("max_tokens", tokens, 1)?;
        }
        dollars("input_cost_per_1k", input_cost_per_1k.unwrap_or_default())?;
        dollars("output_cost_per_1k", output_cost_per_1k.unwrap_or_default())?;
        let role = Role::Ceiling(BudgetSettings::ceiling(ceiling, share("wrap_up_at_pct", wrap_up_at_pct)?));
        let settings = settings!(
            py,
            max_cost_usd,
            input_cost_per_1k,
            output_cost_per_1k,
            model,
            max_tokens,
            wrap_up_at_pct
        );
        Ok(BuiltIn::start(settings, role, None).add_subclass(Self))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<BudgetState>()?;
    add_guard::<BudgetGuard>(module)?;
    add_guard::<CostCeilingGuard>(module)
}
