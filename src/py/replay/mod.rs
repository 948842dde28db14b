//! Bindings for replay.

mod reading;

use pyo3::prelude::*;
pub use reading::reading;

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}
