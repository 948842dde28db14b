//! The `stepguard._core` module: conversions and classes, and no guard logic.

mod analysis;
mod errors;
mod governance;
mod prices;
mod replay;
mod stream;
mod tracing;
mod value;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    stream::register(module)?;
    prices::register(module)?;
    tracing::register(module)?;
    replay::register(module)?;
    analysis::register(module)?;
    governance::register(module)
}
