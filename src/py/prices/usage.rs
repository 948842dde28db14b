//! `Usage` as Python sees it.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::prices::{Tier, Totals, Usage};
use crate::py::numbers;
use crate::py::value::{PyValue, utf8};

/// An optional argument, which is read only if it is there.
pub type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[inline]
fn count(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    match numbers::count(name, value)? {
        count @ ..=Totals::LIMIT => Ok(count),
        count => Err(numbers::impossible(name, "at most 2**48", count)),
    }
}

/// For `from_py_with`.
#[inline]
pub fn input_tokens(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    count("input_tokens", value)
}

/// For `from_py_with`.
#[inline]
pub fn output_tokens(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    count("output_tokens", value)
}

/// `parts` are in the order of `Usage`'s keywords.
pub fn from_counts(
    input: u64,
    output: u64,
    parts: [Given<'_, '_>; 5],
    tier: Given<'_, '_>,
) -> PyResult<Usage> {
    let part = |position: usize, name| parts[position].map_or(Ok(0), |value| count(name, value));
    let totals = Totals {
        input,
        output,
        cache_read: part(0, "cache_read_tokens")?,
        cache_write: part(1, "cache_write_tokens")?,
        cache_write_1h: part(2, "cache_write_1h_tokens")?,
        reasoning: part(3, "reasoning_tokens")?,
        web_searches: part(4, "web_searches")?,
        ..Totals::default()
    };
    let counts = totals.split().ok_or_else(|| {
        PyValueError::new_err(
            "a part is larger than its total: input_tokens includes cache_read_tokens and cache_write_tokens, \
             which includes cache_write_1h_tokens, and output_tokens includes reasoning_tokens",
        )
    })?;
    match (tier, lenient_tier(tier)) {
        (Some(name), None) => Err(numbers::impossible(
            "service_tier",
            "standard, flex, priority, fast, ultrafast or batch",
            name.repr()?,
        )),
        (_, tier) => Ok(Usage::new(counts, tier.unwrap_or_default())),
    }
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
        input_tokens=0, output_tokens=0, *, cache_read_tokens=None, cache_write_tokens=None,
        cache_write_1h_tokens=None, reasoning_tokens=None, web_searches=None, service_tier=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new<'py>(
        #[pyo3(from_py_with = self::input_tokens)] input_tokens: u64,
        #[pyo3(from_py_with = self::output_tokens)] output_tokens: u64,
        cache_read_tokens: Given<'_, 'py>,
        cache_write_tokens: Given<'_, 'py>,
        cache_write_1h_tokens: Given<'_, 'py>,
        reasoning_tokens: Given<'_, 'py>,
        web_searches: Given<'_, 'py>,
        service_tier: Given<'_, 'py>,
    ) -> PyResult<Self> {
        let parts =
            [cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, reasoning_tokens, web_searches];
        from_counts(input_tokens, output_tokens, parts, service_tier).map(Self)
    }

    #[staticmethod]
    #[pyo3(signature = (usage, earlier=None, service_tier=None, web_searches=0))]
    fn parse(
        usage: &Bound<'_, PyAny>,
        earlier: Option<&Bound<'_, Self>>,
        service_tier: Option<&Bound<'_, PyAny>>,
        web_searches: u64,
    ) -> Option<Self> {
        let earlier = earlier.map(|earlier| &earlier.get().0);
        Usage::parse(PyValue::of(usage), earlier, lenient_tier(service_tier), web_searches).map(Self)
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
