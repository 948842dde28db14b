//! `Run` as programs see it, and the narrow interface through which front ends report to it.

mod limits;
mod reports;
mod run_class;
mod run_steps;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    run_steps::register(module.py())?;
    limits::register(module)?;
    reports::register(module)
}
