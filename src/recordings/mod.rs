//! The one reader of recordings: our traces, and the formats of other programs. It streams, and a damaged
//! line costs that line alone.

mod archive;
mod as_trace;
mod content;
mod dialects;
mod dispatch;
mod entries;
mod events;
mod formats;
mod input;
mod layout;
mod lines;
mod opening;
mod outcomes;
mod output;
mod record;
mod runs;
mod source;
mod spans;
mod splitter;
mod survey;
mod time;
mod traces;
mod transcript;
mod utf16;

use std::{fmt, io};

use crate::collections::sort;
pub use crate::json::{Raw, without_lone_surrogates};
use content::Content;
pub use content::start_of;
pub use dispatch::TRACE;
pub use events::{
    Digested, Label, Outcome, RecordedEvent, RecordedObservation, RecordedStep, RunVisitor, Spending,
};
pub use input::Input;
use lines::Lines;
pub use outcomes::{OutcomeMatches, Outcomes};
use output::Output;
use record::TRACE_VERSION;
pub use record::{Kind, Record};
pub use runs::{ReadSummary, read_runs};
pub use splitter::RunSplitter;
pub use survey::is_passed_over;
pub use traces::read_traces;
use transcript::Transcript;

/// What ends a read. Damage does not: see [`Damages`].
#[derive(Debug)]
pub enum ReadError {
    Io {
        file: String,
        error: io::Error,
    },
    Newer {
        file: String,
        line: u64,
        version: u64,
    },
    /// A file of outcomes that cannot be trusted.
    Refused(Damage),
    /// A [`ProgressListener`] or a visitor asked for it, and knows why.
    Interrupted,
}

impl fmt::Display for ReadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ReadError::Io { file, error } => write!(out, "cannot read {file}: {error}"),
            ReadError::Newer { file, line, version } => write!(
                out,
                "{file}:{line}: this trace has format version {version}, and this stepguard reads up to \
                 version {TRACE_VERSION}; upgrade stepguard"
            ),
            ReadError::Refused(Damage { file, line, reason }) => write!(out, "{file}:{line}: {reason}"),
            ReadError::Interrupted => write!(out, "interrupted"),
        }
    }
}

impl std::error::Error for ReadError {}

/// Is told of progress about once a MiB, and may end the read.
pub trait ProgressListener: Send {
    fn advanced(&mut self, input_bytes: u64) -> Result<(), ReadError>;

    /// A signal has broken into a wait for input.
    fn signalled(&mut self) -> Result<(), ReadError> {
        Ok(())
    }

    /// The inputs are about to be read again.
    fn rewound(&mut self) {}

    /// The inputs have been read, and settings are being fitted to their runs.
    fn fitted(&mut self, _done: u64, _total: u64) -> Result<(), ReadError> {
        self.signalled()
    }
}

impl ProgressListener for () {
    fn advanced(&mut self, _input_bytes: u64) -> Result<(), ReadError> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Damage {
    pub file: String,
    pub line: u64,
    /// Quotes nothing from the line.
    pub reason: String,
}

/// Damage is input that cannot be read. All of it is counted, and the first cases are listed.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Damages {
    pub count: u64,
    pub named: Vec<Damage>,
    #[serde(skip_serializing_if = "PassedOver::is_empty")]
    pub passed_over: PassedOver,
}

/// The files of folders and archives that are in no known format, which is not damage.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct PassedOver {
    pub count: u64,
    pub named: Vec<String>,
}

impl PassedOver {
    const MOST_NAMED: usize = 5;

    fn note(&mut self, file: &str) {
        self.count += 1;
        if self.named.len() < Self::MOST_NAMED {
            self.named.push(file.to_owned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl Damages {
    const MOST_NAMED: usize = 100;

    #[cold]
    fn note(&mut self, file: &str, line: u64, reason: impl Into<String>) {
        self.count += 1;
        if self.named.len() < Self::MOST_NAMED {
            self.named.push(Damage { file: file.to_owned(), line, reason: reason.into() });
        }
    }

    /// Adds the damage of a later stretch of one file.
    fn append(&mut self, mut later: Damages) {
        self.count += later.count;
        sort::by_key(&mut later.named, |damage| damage.line);
        self.named.extend(later.named.into_iter().take(Self::MOST_NAMED - self.named.len()));
    }
}

/// Where something was read.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub file: &'a str,
    pub line: u64,
}
