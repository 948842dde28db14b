//! Bindings for prices.

mod usage;

use std::sync::Arc;

use pyo3::exceptions::{PyKeyboardInterrupt, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

pub use self::usage::PyUsage;
use self::usage::{Given, from_counts, lenient_tier};
use super::errors::{class, logger, warn};
use super::provided::provided;
use super::shutdown::BlockingCall;
use super::value::PyValue;
use crate::meter::UNSEEN_UPLOAD;
use crate::prices::{self, Model, Record, Request, Usage};

fn no_price(name: &str, provider: Option<&str>) -> String {
    let name: String = name.chars().take(200).collect();
    let seller = provider.map(|provider| format!(" at {provider:?}")).unwrap_or_default();
    format!(
        "No price is known for the model {name:?}{seller} (prices of {}). Give it one with \
         stepguard.register_price({name:?}, input_per_mtok=..., output_per_mtok=...), or with per_call=... \
         for dollars a call, or in a price file named by STEPGUARD_PRICES. A newer genai-prices may know it: \
         pip install -U genai-prices",
        prices::about().date
    )
}

#[cold]
fn unknown(py: Python<'_>, message: String) -> PyErr {
    let error = class(py, "UnknownModelError").and_then(|class| class.call_blocking((message,)));
    error.map_or_else(|failure| failure, PyErr::from_value)
}

#[cold]
fn unmeasured(py: Python<'_>, model: &Model) -> PyErr {
    unknown(py, no_measure(model))
}

fn no_measure(model: &Model) -> String {
    format!(
        "The model {0:?} is billed by a measure that is not known for this call: tokens, images, seconds, \
         characters or pages. Give that in the request or the usage, or price each call with \
         stepguard.register_price({0:?}, per_call=...).",
        model.id
    )
}

/// The core's fallback. Its caller may or may not be attached, and has no way to raise.
fn installed_price(name: &str, provider: Option<&str>) -> Option<Record> {
    Python::try_attach(|py| {
        let found =
            provided(py, "installed_price").and_then(|find| find.call_blocking((name, provider))?.extract());
        found.unwrap_or_else(|error| {
            prices::invalidate_caches();
            if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                // SAFETY: it takes no arguments, and any thread may call it at any time.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() };
            } else {
                error.write_unraisable(py, None);
            }
            None
        })
    })?
}

/// Raises `UnknownModelError` if the model has no known price.
#[inline]
fn require(py: Python<'_>, name: &str, provider: Option<&str>, url: Option<&str>) -> PyResult<Arc<Model>> {
    // With a URL, the provider that the caller names is not necessarily the one that was searched.
    prices::find(name, provider, url)
        .ok_or_else(|| unknown(py, no_price(name, provider.filter(|_| url.is_none()))))
}

/// The reported cost, else the model's price, else `None` with one warning for each model.
fn cost_or_warn(
    py: Python<'_>,
    usage: &Usage,
    name: &str,
    provider: Option<&str>,
    url: Option<&str>,
) -> Option<f64> {
    let cost = usage.reported_cost_usd.or_else(|| prices::find(name, provider, url)?.cost(usage, None));
    if cost.is_none() {
        warn_unpriced(py, name);
    }
    cost
}

/// The error for a call that a dollar cap must refuse, because its price is unknown.
pub fn unpriced_error(py: Python<'_>, name: &str) -> PyErr {
    let cause = match prices::find(name, None, None) {
        _ if name == UNSEEN_UPLOAD => {
            "The batch's cost cannot be estimated, since this process has not seen its \
                                       file. Upload the file again while stepguard is on."
                .into()
        }
        Some(model) if model.quote(&Request::default(), None).is_none() => no_measure(&model),
        _ => no_price(name, None) + ".",
    };
    let own_hold = " Or make the call inside `with budget.reserve(cost_usd=...)`, which then pays for it; under \
                    init, that budget is stepguard.get_budget_guard().";
    unknown(py, cause + own_hold)
}

/// Gives one warning for each model.
pub fn warn_unpriced(py: Python<'_>, name: &str) {
    if prices::first_miss(name) {
        let message = no_price(name, None) + " Until then its calls have no cost in traces and totals.";
        let log = |_| logger(py)?.call_method_blocking("warning", (&message,)).map(drop);
        // Where warnings are errors, raising would cost the caller a reply that has been paid for.
        drop(warn(&py.get_type::<PyUserWarning>(), &message).or_else(log));
    }
}

/// A model with known prices.
#[pyclass(name = "Model", module = "stepguard._core", frozen)]
struct PyModel(Arc<Model>);

#[pymethods]
impl PyModel {
    #[staticmethod]
    #[pyo3(signature = (name, provider=None, base_url=None))]
    fn find(name: &Bound<'_, PyString>, provider: Option<&str>, base_url: Option<&str>) -> Option<Self> {
        prices::find(&name.to_string_lossy(), provider, base_url).map(Self)
    }

    #[staticmethod]
    #[pyo3(signature = (name, provider=None, base_url=None))]
    fn require(name: &Bound<'_, PyString>, provider: Option<&str>, base_url: Option<&str>) -> PyResult<Self> {
        require(name.py(), &name.to_string_lossy(), provider, base_url).map(Self)
    }

    fn cost(&self, py: Python<'_>, usage: &PyUsage) -> PyResult<f64> {
        self.0.cost(&usage.0, None).ok_or_else(|| unmeasured(py, &self.0))
    }

    #[pyo3(signature = (input_tokens, service_tier=None, web_searches=0, cache_write=true, audio=false))]
    fn quote(
        &self,
        py: Python<'_>,
        input_tokens: u64,
        service_tier: Option<&Bound<'_, PyAny>>,
        web_searches: u64,
        cache_write: bool,
        audio: bool,
    ) -> PyResult<(f64, f64)> {
        let tier = lenient_tier(service_tier).unwrap_or_default();
        let request = Request { input_tokens, tier, web_searches, cache_write, audio, ..Request::default() };
        let quote = self.0.quote(&request, None).ok_or_else(|| unmeasured(py, &self.0))?;
        Ok((quote.fixed_usd, quote.usd_per_output_token))
    }

    #[getter]
    fn id(&self) -> &str {
        &self.0.id
    }

    #[getter]
    fn provider(&self) -> Option<&str> {
        self.0.provider.as_deref()
    }

    #[getter]
    fn registered(&self) -> bool {
        self.0.registered
    }

    #[getter]
    fn max_output_tokens(&self) -> Option<u64> {
        self.0.max_output_tokens
    }

    #[getter]
    fn context_window(&self) -> Option<u64> {
        self.0.context_window
    }
}

/// The cost of one call in US dollars. Raises `UnknownModelError` if the model has no known price.
///
/// `input_tokens` includes the cache counts, `cache_write_tokens` includes `cache_write_1h_tokens`, and
/// `output_tokens` includes `reasoning_tokens`. In place of counts, `usage` takes a provider's reply or its
/// usage. `at` is the time of the call, for prices that change with the date or the hour.
#[pyfunction]
#[pyo3(
    signature = (
        model, input_tokens=0, output_tokens=0, provider=None, *, cache_read_tokens=None, cache_write_tokens=None,
        cache_write_1h_tokens=None, reasoning_tokens=None, web_searches=None, service_tier=None, usage=None, at=None,
    ),
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
fn estimate_cost<'py>(
    py: Python<'py>,
    model: &str,
    #[pyo3(from_py_with = usage::input_tokens)] input_tokens: u64,
    #[pyo3(from_py_with = usage::output_tokens)] output_tokens: u64,
    provider: Option<&str>,
    cache_read_tokens: Given<'_, 'py>,
    cache_write_tokens: Given<'_, 'py>,
    cache_write_1h_tokens: Given<'_, 'py>,
    reasoning_tokens: Given<'_, 'py>,
    web_searches: Given<'_, 'py>,
    service_tier: Given<'_, 'py>,
    usage: Given<'_, 'py>,
    at: Given<'_, 'py>,
) -> PyResult<f64> {
    let parts =
        [cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, reasoning_tokens, web_searches];
    let mut used = from_counts(input_tokens, output_tokens, parts, service_tier)?;
    if let Some(usage) = usage {
        if used.tokens() > 0 {
            return Err(PyValueError::new_err("give either usage or token counts, not both"));
        }
        let tier = service_tier.map(|_| used.tier);
        used = Usage::parse(PyValue::of(usage), None, tier, used.totals().web_searches).ok_or_else(|| {
            PyValueError::new_err("usage holds no token counts that can be read; give the counts instead")
        })?;
    }
    if let Some(reported) = used.reported_cost_usd {
        return Ok(reported);
    }
    let model = require(py, model, provider, None)?;
    model.cost(&used, at.map(unix_time).transpose()?).ok_or_else(|| unmeasured(py, &model))
}

fn unix_time(at: &Bound<'_, PyAny>) -> PyResult<i64> {
    if !at.hasattr("utcoffset")? || at.call_method0("utcoffset")?.is_none() {
        return Err(PyValueError::new_err("at must be a datetime with a time zone, such as timezone.utc"));
    }
    Ok(at.call_method0("timestamp")?.extract::<f64>()?.floor() as i64)
}

#[pyfunction]
fn price_snapshot() -> (&'static str, &'static str) {
    (&prices::about().date, &prices::about().source)
}

#[pyfunction]
fn add_prices(models: Vec<Record>) -> PyResult<()> {
    prices::register(&models).map_err(PyValueError::new_err)
}

#[pyfunction]
fn forget_prices() {
    prices::forget();
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    prices::set_fallback(installed_price);
    module.add_class::<PyModel>()?;
    module.add_class::<PyUsage>()?;
    module.add_function(wrap_pyfunction!(estimate_cost, module)?)?;
    module.add_function(wrap_pyfunction!(price_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(add_prices, module)?)?;
    module.add_function(wrap_pyfunction!(forget_prices, module)?)
}
