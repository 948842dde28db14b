//! A shortcut into `estimate_cost` for calls that give only a model, two counts and a provider.
//!
//! Sorting out twelve parameters took pyo3 longer than the price takes to compute. Whatever the shortcut is
//! not sure of, every error included, goes to pyo3's function with the arguments as they came.

use std::ffi::CString;
use std::sync::OnceLock;
use std::{mem, panic, ptr};

use pyo3::ffi::{self, PyCFunctionFastWithKeywords, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::prices::{self, Totals};
use crate::py::value::{plain_count, valid_text};

const CONVENTION: i32 = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;
const PARAMETERS: [&str; 4] = ["model", "input_tokens", "output_tokens", "provider"];

static COMPLETE: OnceLock<PyCFunctionFastWithKeywords> = OnceLock::new();

/// A function that behaves as `complete` does, which must be pyo3's `estimate_cost`.
pub fn around(complete: Bound<'_, PyCFunction>) -> PyResult<Bound<'_, PyAny>> {
    let function = complete.as_ptr();
    // SAFETY: `function` is a live built-in function.
    let (flags, entry) =
        unsafe { (ffi::PyCFunction_GetFlags(function), ffi::PyCFunction_GetFunction(function)) };
    let Some(entry) = entry.filter(|_| flags & !ffi::METH_STATIC == CONVENTION) else {
        return Ok(complete.into_any());
    };
    // SAFETY: the flags say that this is the pointer's real type.
    COMPLETE
        .get_or_init(|| unsafe { mem::transmute::<ffi::PyCFunction, PyCFunctionFastWithKeywords>(entry) });

    let (signature, text) = (complete.getattr("__text_signature__")?, complete.getattr("__doc__")?);
    // Python keeps these two pointers for as long as the function lives, so they are never freed.
    let definition = Box::into_raw(Box::new(ffi::PyMethodDef {
        ml_name: c"estimate_cost".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: enter },
        ml_flags: CONVENTION,
        ml_doc: CString::new(format!("estimate_cost{signature}\n--\n\n{text}"))?.into_raw(),
    }));
    let module = complete.getattr("__module__")?;
    // SAFETY: the thread is attached, the definition lives for ever, and the result is a new reference.
    unsafe {
        let made = ffi::PyCFunction_NewEx(definition, ffi::PyCFunction_GetSelf(function), module.as_ptr());
        Bound::from_owned_ptr_or_err(complete.py(), made)
    }
}

/// # Safety
/// To be called by Python only, by the convention [`CONVENTION`].
unsafe extern "C" fn enter(
    module: *mut PyObject,
    args: *const *mut PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: these are the arguments that Python passed, and its thread is attached.
    unsafe {
        if let Ok(Some(cost)) = panic::catch_unwind(|| plain_cost(args, positional as usize, keywords)) {
            return ffi::PyFloat_FromDouble(cost);
        }
        COMPLETE.get().map_or(ptr::null_mut(), |complete| complete(module, args, positional, keywords))
    }
}

/// # Safety
/// As for [`enter`]: `keywords` is null or a tuple of strings, and `args` holds `positional` live objects
/// followed by one for each keyword.
#[inline]
unsafe fn plain_cost(args: *const *mut PyObject, positional: usize, keywords: *mut PyObject) -> Option<f64> {
    // SAFETY: the caller's promise covers each read of `args` and `keywords`; the objects outlive the call.
    let [model, input_tokens, output_tokens, provider] = unsafe {
        let py = Python::assume_attached();
        let mut given = [None; PARAMETERS.len()];
        for position in 0..positional {
            *given.get_mut(position)? = Borrowed::from_ptr_or_opt(py, *args.add(position));
        }
        for index in 0..if keywords.is_null() { 0 } else { ffi::PyTuple_Size(keywords) } {
            let keyword = Borrowed::from_ptr_or_opt(py, ffi::PyTuple_GetItem(keywords, index))?;
            let keyword = text(&keyword)?;
            let slot = &mut given[PARAMETERS.iter().position(|name| *name == keyword)?];
            if slot.replace(Borrowed::from_ptr_or_opt(py, *args.add(positional + index as usize))?).is_some()
            {
                return None;
            }
        }
        given
    };
    let count = |number: Option<Borrowed<'_, '_, PyAny>>| {
        number.map_or(Some(0), |number| plain_count(&number).filter(|count| *count <= Totals::LIMIT))
    };
    let provider = match provider.as_deref().filter(|provider| !provider.is_none()) {
        Some(provider) => Some(text(provider)?),
        None => None,
    };
    prices::plain_cost(text(model.as_deref()?)?, provider, count(input_tokens)?, count(output_tokens)?)
}

#[inline]
fn text<'a>(object: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    valid_text(object.cast_exact().ok()?)
}
