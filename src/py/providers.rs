//! Bindings for the SDK patches.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::value::PyValue;
use crate::prompt::{MAX_DEPTH, PromptSize};

/// The tokens of a request's text, generously; the numbers of its images and other files; and whether any
/// part asks to be cached.
#[pyfunction]
#[pyo3(signature = (body, /))]
fn prompt_size(body: Bound<'_, PyAny>) -> PyResult<(u64, u64, u64, bool)> {
    let size = PromptSize::of(&PyValue(body)).ok_or_else(|| {
        PyValueError::new_err(format!(
            "the request contains itself or is nested more than {MAX_DEPTH} levels deep, so its cost cannot \
             be estimated; flatten it"
        ))
    })?;
    Ok((size.tokens(), size.images, size.files, size.caches))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(prompt_size, module)?)
}
