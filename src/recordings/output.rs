//! What a format's reader is given: where its value stands, and where its runs and complaints go.

use std::collections::BTreeMap;

use super::entries::Sink;
use super::{Damages, Label, Place, ReadError, Transcript};
use crate::json::Node;

/// Finds the line of each part of a text. It is quick for parts that are asked about in order.
pub(super) struct Locator<'a> {
    pub file: &'a str,
    text: &'a str,
    offset: usize,
    line: u64,
}

impl<'a> Locator<'a> {
    pub fn new(file: &'a str, text: &'a str, line: u64) -> Self {
        Self { file, text, offset: 0, line }
    }

    /// Text from elsewhere gets the place that was last asked about.
    pub fn place(&mut self, part: &str) -> Place<'a> {
        let offset = part.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if let Some(between) = self.text.as_bytes().get(offset.min(self.offset)..offset.max(self.offset)) {
            let lines = memchr::memchr_iter(b'\n', between).count() as u64;
            self.line = if offset < self.offset { self.line - lines } else { self.line + lines };
            self.offset = offset;
        }
        Place { file: self.file, line: self.line }
    }
}

/// What lasts from one value to the next.
pub(super) struct Progress {
    /// How many runs were found in each format.
    pub formats: BTreeMap<&'static str, u64>,
    pub runs_begun: u64,
    /// The sink's first error, which ends the read.
    pub outcome: Result<(), ReadError>,
}

pub struct Output<'a> {
    pub(super) format: &'static str,
    pub(super) locator: Locator<'a>,
    pub(super) damages: &'a mut Damages,
    pub(super) sink: &'a mut dyn Sink,
    pub(super) progress: &'a mut Progress,
}

impl Output<'_> {
    /// The path of the file that is being read.
    pub fn file(&self) -> &str {
        self.locator.file
    }

    /// The same output, for a text from an earlier line of the file.
    pub(super) fn for_text<'a>(&'a mut self, text: &'a str, line: u64) -> Output<'a> {
        let locator = Locator::new(self.locator.file, text, line);
        Output {
            format: self.format,
            locator,
            damages: self.damages,
            sink: self.sink,
            progress: self.progress,
        }
    }

    /// A run that starts at this value. It is named by its file and line, and its source is the format's name.
    pub fn begin(&mut self, at: Node<'_>) -> Transcript {
        let Place { file, line } = self.locator.place(at.text());
        self.progress.runs_begun += 1;
        let (id, source, format) = (format!("{file}:{line}"), self.format.into(), self.format);
        let label = Label { id, source, format, file: file.into(), line, ..Label::default() };
        Transcript::new(self.progress.runs_begun, label)
    }

    /// Passes on the older part of a run, so that one of any length is read in constant memory. Totals can no
    /// longer be shared among its replies.
    pub fn flush(&mut self, run: &mut Transcript) {
        self.pass_on(run, false);
    }

    pub fn finish(&mut self, mut run: Transcript) {
        if !run.is_wanted() {
            return;
        }
        self.pass_on(&mut run, true);
        if !run.is_task_known() {
            run.label.task = run.label.key();
        }
        *self.progress.formats.entry(run.label.format).or_default() += 1;
        if self.progress.outcome.is_ok() {
            self.progress.outcome = self.sink.close(run.head());
        }
    }

    /// Names something that could not be read. `reason` says the cause and the fix, and quotes no content.
    pub fn damage(&mut self, at: Node<'_>, reason: impl Into<String>) {
        let Place { file, line } = self.locator.place(at.text());
        self.damages.note(file, line, reason);
    }

    /// Names something that could not be read at the place where its run begins.
    pub fn damage_in(&mut self, run: &Transcript, reason: impl Into<String>) {
        self.damages.note(&run.label.file, run.label.line, reason);
    }

    fn pass_on(&mut self, run: &mut Transcript, is_over: bool) {
        while let Some(entry) = run.take(is_over) {
            if self.progress.outcome.is_ok() {
                self.progress.outcome = self.sink.entry(run.head(), entry);
            }
        }
    }
}
