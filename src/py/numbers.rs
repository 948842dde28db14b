//! Checks the numbers that users give, and names the argument when one is impossible.

use std::fmt::Display;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use super::value::plain_count;
use crate::base::clock::to_ns;
use crate::base::money::Money;
use crate::guards::settings::{self, Impossible};
pub use crate::guards::settings::{positive_ns, share};

impl From<Impossible> for PyErr {
    fn from(Impossible(message): Impossible) -> Self {
        PyValueError::new_err(message)
    }
}

#[cold]
pub fn impossible(name: &str, wanted: &str, given: impl Display) -> PyErr {
    settings::impossible(name, wanted, given).into()
}

#[cold]
pub fn wrong_type(name: &str, wanted: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(kind) => PyTypeError::new_err(format!("{name} must be {wanted}, not {kind}")),
        Err(error) => error,
    }
}

#[inline(always)]
pub fn real(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    #[inline(never)]
    fn converted(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
        value.extract().map_err(|error: PyErr| match error.is_instance_of::<PyTypeError>(value.py()) {
            true => wrong_type(name, "a number", value),
            false => error,
        })
    }
    value.cast_exact::<PyFloat>().map_or_else(|_| converted(name, value), |number| Ok(number.value()))
}

#[inline]
pub fn dollars(name: &str, usd: f64) -> PyResult<Money> {
    if usd == 0.0 {
        return Ok(Money::ZERO);
    }
    Money::from_usd(usd).ok_or_else(|| impossible(name, "a finite amount of 0 or more", usd))
}

/// A whole number of 0 or more, which may be written as a float, as `1e6` is.
#[inline]
pub fn count(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    #[cold]
    fn from_float(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        let wanted = "a whole number of 0 or more";
        match value.extract::<f64>() {
            Ok(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as u64),
            Ok(number) => Err(impossible(name, wanted, number)),
            Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
                Err(wrong_type(name, wanted, value))
            }
            Err(_) => Err(impossible(name, wanted, "a number this large")),
        }
    }
    plain_count(value).map_or_else(|| value.extract().or_else(|_| from_float(name, value)), Ok)
}

/// For `from_py_with`.
#[inline]
pub fn tokens(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    count("tokens", value)
}

/// For `from_py_with`.
#[inline]
pub fn calls(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    count("calls", value)
}

pub fn duration_ns(name: &str, seconds: f64) -> PyResult<u64> {
    let fits = seconds >= 0.0 && seconds.is_finite();
    fits.then(|| to_ns(seconds))
        .ok_or_else(|| impossible(name, "a finite number of seconds, 0 or more", seconds))
}
