//! Runs a read without the GIL, with Ctrl-C and a progress bar.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;

use super::progress_bar::ProgressBar;
use crate::recordings::{Input, ProgressListener, ReadError};

/// A read that is over sooner shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(300);
/// Looking for signals takes the GIL, which a busy thread may be slow to give up.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

struct TerminalListener {
    began: Instant,
    /// When the inputs were last begun, since some commands read them twice.
    pass_began: Instant,
    checked: Instant,
    read_bytes: u64,
    bar: Option<ProgressBar>,
    signal: Option<PyErr>,
}

impl ProgressListener for TerminalListener {
    fn advanced(&mut self, input_bytes: u64) -> Result<(), ReadError> {
        self.read_bytes += input_bytes;
        if self.checked.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.checked = Instant::now();
        if let Some(bar) = self.bar.as_mut().filter(|_| self.began.elapsed() > BAR_DELAY) {
            bar.show_reading(self.read_bytes, self.pass_began.elapsed());
        }
        self.signalled()
    }

    fn rewound(&mut self) {
        (self.read_bytes, self.pass_began) = (0, Instant::now());
    }

    fn fitted(&mut self, done: u64, total: u64) -> Result<(), ReadError> {
        if let Some(bar) = self.bar.as_mut().filter(|_| self.began.elapsed() > BAR_DELAY) {
            bar.show_fitting(done, total);
        }
        self.signalled()
    }

    fn signalled(&mut self) -> Result<(), ReadError> {
        // A daemon thread cannot attach once the interpreter is exiting, and then ends its read.
        self.signal = Python::try_attach(|py| py.check_signals().err()).ok_or(ReadError::Interrupted)?;
        if self.signal.is_some() { Err(ReadError::Interrupted) } else { Ok(()) }
    }
}

/// Calls `read` with the inputs that `paths` name, and gives its answer as JSON. A file that cannot be
/// read is an `OSError`, and a newer format a `ValueError`.
pub fn reading<T: Serialize>(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    progress: bool,
    read: impl FnOnce(&[Input], &mut dyn ProgressListener) -> Result<T, ReadError> + Send,
) -> PyResult<String> {
    read_to_json(
        py,
        paths,
        progress,
        Box::new(|inputs, listener| read(inputs, listener).map(|answer| serde_json::to_string(&answer))),
    )
}

type Read<'a> = dyn FnOnce(&[Input], &mut dyn ProgressListener) -> Result<serde_json::Result<String>, ReadError>
    + Send
    + 'a;

fn read_to_json(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    progress: bool,
    read: Box<Read<'_>>,
) -> PyResult<String> {
    let inputs = py.detach(|| Input::gather(paths));
    let (began, bar) =
        (Instant::now(), progress.then(|| ProgressBar::new(inputs.iter().map(Input::size).sum())).flatten());
    let mut listener =
        TerminalListener { began, pass_began: began, checked: began, read_bytes: 0, bar, signal: None };
    let answer = py.detach(|| read(&inputs, &mut listener));
    let json = answer.map_err(|problem| match (listener.signal.take(), &problem) {
        (Some(signal), _) => signal,
        (None, ReadError::Io { error, .. }) => std::io::Error::new(error.kind(), problem.to_string()).into(),
        (None, _) => PyValueError::new_err(problem.to_string()),
    })?;
    json.map_err(|problem| PyValueError::new_err(problem.to_string()))
}
