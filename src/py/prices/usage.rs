//! `Usage` as Python sees it.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::prices::{Tier, Totals, Usage};
use crate::py::value::{PyValue, utf8};

#[inline]
pub fn count(name: &str, given: i64) -> PyResult<u64> {
    #[cold]
    fn out_of_range(name: &str, given: i64) -> PyErr {
        PyValueError::new_err(format!("{name} must be between 0 and {}, not {given}", Totals::LIMIT))
    }
    u64::try_from(given).ok().filter(|&count| count <= Totals::LIMIT).ok_or_else(|| out_of_range(name, given))
}

/// A tier from a request or a reply, where it may be anything at all.
pub fn lenient_tier(name: Option<&Bound<'_, PyAny>>) -> Option<Tier> {
    Tier::named(&utf8(name?.cast().ok()?))
}

/// What one model call used.
#[pyclass(name = "Usage", module = "stepguard._core", frozen)]
pub struct PyUsage(pub Usage);

#[pymethods]
impl PyUsage {
    #[new]
    #[pyo3(signature = (
        input_tokens=0, output_tokens=0, *, cache_read_tokens=0, cache_write_tokens=0, cache_write_1h_tokens=0,
        reasoning_tokens=0, web_searches=0, service_tier=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    #[inline]
    pub fn new(
        input_tokens: i64,
        output_tokens: i64,
        cache_read_tokens: i64,
        cache_write_tokens: i64,
        cache_write_1h_tokens: i64,
        reasoning_tokens: i64,
        web_searches: i64,
        service_tier: Option<&str>,
    ) -> PyResult<Self> {
        let totals = Totals {
            input: count("input_tokens", input_tokens)?,
            cache_read: count("cache_read_tokens", cache_read_tokens)?,
            cache_write: count("cache_write_tokens", cache_write_tokens)?,
            cache_write_1h: count("cache_write_1h_tokens", cache_write_1h_tokens)?,
            output: count("output_tokens", output_tokens)?,
            reasoning: count("reasoning_tokens", reasoning_tokens)?,
            web_searches: count("web_searches", web_searches)?,
            ..Totals::default()
        };
        let counts = totals.split().ok_or_else(|| {
            PyValueError::new_err(
                "a part is larger than its total: input_tokens includes cache_read_tokens and \
                 cache_write_tokens, which includes cache_write_1h_tokens, and output_tokens includes \
                 reasoning_tokens",
            )
        })?;
        let tier = match service_tier {
            None => Tier::Standard,
            Some(name) => Tier::named(name.as_bytes()).ok_or_else(|| {
                PyValueError::new_err(format!(
                    "service_tier must be standard, flex, priority, fast, ultrafast or batch, not {name:?}"
                ))
            })?,
        };
        Ok(Self(Usage::new(counts, tier)))
    }

    #[staticmethod]
    #[pyo3(signature = (usage, earlier=None, service_tier=None, web_searches=0))]
    fn parse(
        usage: Bound<'_, PyAny>,
        earlier: Option<&Bound<'_, Self>>,
        service_tier: Option<&Bound<'_, PyAny>>,
        web_searches: u64,
    ) -> Option<Self> {
        let earlier = earlier.map(|earlier| &earlier.get().0);
        Usage::update(&PyValue(usage), earlier, lenient_tier(service_tier), web_searches).map(Self)
    }

    #[pyo3(signature = (model, provider=None, base_url=None))]
    fn cost(
        &self,
        py: Python<'_>,
        model: Option<&Bound<'_, PyString>>,
        provider: Option<&str>,
        base_url: Option<&str>,
    ) -> Option<f64> {
        let name = model.map(|name| name.to_string_lossy()).unwrap_or_default();
        super::cost_or_warn(py, &self.0, &name, provider, base_url)
    }

    fn as_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let fields = PyDict::new(py);
        self.0.fields().try_for_each(|(name, count)| fields.set_item(name, count))?;
        if self.0.tier != Tier::Standard {
            fields.set_item("service_tier", self.0.tier.name())?;
        }
        Ok(fields)
    }

    #[getter]
    fn tokens(&self) -> u64 {
        self.0.tokens()
    }

    #[getter]
    fn input_tokens(&self) -> u64 {
        self.0.totals().input
    }

    #[getter]
    fn output_tokens(&self) -> u64 {
        self.0.totals().output
    }

    #[getter]
    fn reported_cost_usd(&self) -> Option<f64> {
        self.0.reported_cost_usd
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<Usage {}>", self.as_dict(py)?))
    }
}
