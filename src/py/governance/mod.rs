//! Bindings for governance. All file work is done detached from the interpreter.

mod audit;
mod workspace;

use std::io;
use std::path::Path;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::governance::command;

type Word = (String, Vec<Option<String>>);
type Command = (Vec<Word>, Option<u8>, Option<u8>);

/// The pipelines of a line that only reads, as far as its text can tell.
#[pyfunction]
fn parse_reading_line(line: &Bound<'_, PyString>) -> Option<Vec<(Option<bool>, Vec<Command>)>> {
    let convert = |command::syntax::Command { words, outputs: [stdout, stderr] }| {
        (words.into_iter().map(|word| (word.text, word.patterns)).collect(), stdout, stderr)
    };
    let pipelines = command::reading_line(line.to_str().ok()?)?.into_iter();
    Some(
        pipelines
            .map(|each| (each.after_success, each.commands.into_iter().map(convert).collect()))
            .collect(),
    )
}

/// The arguments to run and the paths among them, if the command of these words only reads.
#[pyfunction]
fn plan_inspection(words: &Bound<'_, PyAny>) -> Option<(Vec<String>, Vec<String>)> {
    command::inspection(&words.extract::<Vec<String>>().ok()?).map(|plan| (plan.argv, plan.paths))
}

/// The words of a line, if it is one simple command.
#[pyfunction]
fn simple_command(line: &Bound<'_, PyString>) -> Option<Vec<String>> {
    command::syntax::plain_words(line.to_str().ok()?)
}

/// The error as Python's own file functions would raise it, with the file's name.
fn file_error(error: io::Error, path: &Path) -> PyErr {
    let message = error.to_string();
    match error.raw_os_error() {
        Some(number) if cfg!(unix) => {
            let reason = message.split(" (os error").next().unwrap_or_default().to_owned();
            PyOSError::new_err((number, reason, path.as_os_str().to_owned()))
        }
        _ if error.kind() == io::ErrorKind::InvalidData => {
            PyValueError::new_err(format!("{}: {message}", path.display()))
        }
        _ => io::Error::new(error.kind(), format!("{}: {message}", path.display())).into(),
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<audit::AuditChain>()?;
    module.add_class::<workspace::ConfinedDirectory>()?;
    module.add_function(wrap_pyfunction!(simple_command, module)?)?;
    module.add_function(wrap_pyfunction!(audit::verify_audit_chain, module)?)?;
    module.add_function(wrap_pyfunction!(parse_reading_line, module)?)?;
    module.add_function(wrap_pyfunction!(plan_inspection, module)?)
}
