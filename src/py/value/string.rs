//! Reads Python's strings.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

use crate::base::code_points::CodePoints;

/// A string where Python stores it. The stable ABI does not say where that is.
#[cfg(Py_LIMITED_API)]
#[inline(always)]
pub fn code_points<'a>(_text: &'a Bound<'_, PyString>) -> Option<CodePoints<'a>> {
    None
}

/// A string where Python stores it.
#[cfg(not(Py_LIMITED_API))]
#[inline(always)]
pub fn code_points<'a>(text: &'a Bound<'_, PyString>) -> Option<CodePoints<'a>> {
    use pyo3::types::string::PyStringData;

    #[inline(never)]
    fn in_any_layout<'a>(text: &'a Bound<'_, PyString>) -> Option<CodePoints<'a>> {
        // SAFETY: see `ascii`. A string that has been shared never changes.
        Some(match unsafe { text.data() }.ok()? {
            PyStringData::Ucs1(units) if units.is_ascii() => CodePoints::Ascii(units),
            PyStringData::Ucs1(units) => CodePoints::Latin1(units),
            PyStringData::Ucs2(units) => CodePoints::Ucs2(units),
            PyStringData::Ucs4(units) => CodePoints::Ucs4(units),
        })
    }
    match ascii(text) {
        Some(text) => Some(CodePoints::Ascii(text.as_bytes())),
        None => in_any_layout(text),
    }
}

#[cfg(Py_LIMITED_API)]
#[inline(always)]
fn ascii<'a>(_text: &'a Bound<'_, PyString>) -> Option<&'a str> {
    None
}

/// The text of an ordinary ASCII string. It is the only kind whose text comes right after the shortest header.
#[cfg(not(Py_LIMITED_API))]
#[inline(always)]
fn ascii<'a>(text: &'a Bound<'_, PyString>) -> Option<&'a str> {
    let header = text.as_ptr().cast::<ffi::PyASCIIObject>();
    // SAFETY: `text` is a live string, and its `length` characters last as long as it does. Before Python 3.14,
    // PyO3 reads C bit fields in the order that little-endian compilers give them, and it knows the other order
    // too. `tests/core/test_strings.py` checks every layout on each platform.
    unsafe {
        let start = ffi::PyUnicode_DATA(text.as_ptr()).cast::<u8>();
        (start == header.wrapping_add(1).cast()).then(|| {
            std::str::from_utf8_unchecked(std::slice::from_raw_parts(start, (*header).length as usize))
        })
    }
}

/// A string's UTF-8, borrowed unless it holds a lone surrogate.
#[inline(always)]
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> Cow<'a, [u8]> {
    #[cold]
    fn with_surrogates(text: &Bound<'_, PyString>) -> PyResult<Vec<u8>> {
        let py = text.py();
        py.get_type::<PyString>()
            .call_method1(intern!(py, "encode"), (text, "utf-8", "surrogatepass"))?
            .extract()
    }
    match valid_text(text) {
        Some(valid) => Cow::Borrowed(valid.as_bytes()),
        None => Cow::Owned(with_surrogates(text).unwrap_or_default()),
    }
}

/// A name, such as a tool's, with any lone surrogate replaced.
#[inline(always)]
pub fn name<'a>(text: &'a Bound<'_, PyString>) -> Cow<'a, str> {
    valid_text(text).map_or_else(|| text.to_string_lossy(), Cow::Borrowed)
}

/// As `to_str`, whose large error type keeps it from being inlined.
#[inline(always)]
pub fn valid_text<'a>(text: &'a Bound<'_, PyString>) -> Option<&'a str> {
    if let Some(text) = ascii(text) {
        return Some(text);
    }
    let mut length = 0;
    // SAFETY: the thread is attached and `text` is a live string. Python gives valid UTF-8 that lasts as
    // long as the string does, or null with an error set, which is cleared here.
    unsafe {
        let start = ffi::PyUnicode_AsUTF8AndSize(text.as_ptr(), &mut length);
        if start.is_null() {
            ffi::PyErr_Clear();
            return None;
        }
        Some(std::str::from_utf8_unchecked(std::slice::from_raw_parts(start.cast(), length as usize)))
    }
}
