//! Distinguishes a file in no known format from a damaged recording.

use std::path::PathBuf;

use super::dispatch::TRACE;
use super::{Damages, Input, Lines, Place, ReadError, formats, read_traces};
use crate::collections::sort;

/// A file is given up once it has had this much damage and no known value.
const MOST_DAMAGE: u64 = 10_000;
/// How much text is kept of the unknown values that a file begins with.
const MOST_KEPT_BYTES: usize = 16 << 20;
const UNKNOWN: &str = "not a trace record, nor in another format that stepguard reads";

/// What one file has shown so far.
#[derive(Default)]
pub struct FormatSurvey {
    /// A value was in a known format.
    pub is_known: bool,
    /// A valid value was in none.
    pub has_foreign_json: bool,
    /// The count of damage before this file, and how much of it was named.
    before: (u64, usize),
    /// The values before the first known one, and their lines. Its format may have a use for them.
    unknown: Vec<(String, u64)>,
    /// How many more bytes of those may be kept.
    room: usize,
}

impl FormatSurvey {
    pub fn begin(damages: &Damages) -> Self {
        Self { before: (damages.count, damages.named.len()), room: MOST_KEPT_BYTES, ..Self::default() }
    }

    /// Notes a valid value in no known format as damage.
    pub fn note_unknown(&mut self, text: &str, place: Place<'_>, damages: &mut Damages) {
        self.has_foreign_json = true;
        damages.note(place.file, place.line, UNKNOWN);
        if !self.is_known && text.len() <= self.room {
            self.room -= text.len();
            self.unknown.push((text.to_owned(), place.line));
        }
    }

    /// Notes a value in a known format. For the file's first, it gives the unknown values that came before.
    pub fn note_known(&mut self) -> Vec<(String, u64)> {
        let unknown = std::mem::take(&mut self.unknown);
        if std::mem::replace(&mut self.is_known, true) { Vec::new() } else { unknown }
    }

    /// Takes back the damage of a value that [`Self::note_known`] gave.
    pub fn withdraw(&self, line: u64, damages: &mut Damages) {
        damages.count -= 1;
        let mut named = damages.named.iter().enumerate().skip(self.before.1);
        if let Some((place, _)) = named.find(|(_, damage)| damage.line == line && damage.reason == UNKNOWN) {
            damages.named.remove(place);
        }
    }

    pub fn is_worth_reading(&self, damages: &Damages) -> bool {
        self.is_known || damages.count - self.before.0 < MOST_DAMAGE
    }

    /// Replaces the many errors of a file in no known format with a single one. A file whose JSON is merely
    /// broken may have been a recording, so its errors stay.
    pub fn conclude(&self, lines: &Lines<'_>, damages: &mut Damages) {
        let is_blank = damages.count == self.before.0;
        if self.is_known || !(lines.is_prose || self.has_foreign_json || (is_blank && lines.is_found)) {
            return;
        }
        damages.count = self.before.0;
        let first = damages.named.drain(self.before.1..).next();
        if lines.is_found {
            return damages.passed_over.note(&lines.name);
        }
        let (line, cause) = match first {
            Some(first) if !self.has_foreign_json => (first.line, first.reason),
            first => (first.map_or(1, |first| first.line), "its JSON has the keys of none".to_owned()),
        };
        let mut names: Vec<_> =
            formats::ALL.iter().map(|format| format.name).chain([TRACE, "openinference"]).collect();
        names.extend(super::dialects::NAMES.split(' '));
        sort::by(&mut names, Ord::cmp);
        names.dedup();
        let reason = format!("the file is in no known format: {cause}. The formats are {}", names.join(", "));
        damages.note(&lines.name, line, reason);
    }
}

/// Whether a file in a folder is neither a recording nor a result file.
pub fn is_passed_over(path: PathBuf) -> bool {
    let inputs = super::archive::expand(Input::Found(path));
    let read = read_traces(&inputs, &mut (), |_, _| Err(ReadError::Interrupted));
    read.is_ok_and(|damages| damages.passed_over.count == inputs.len() as u64)
}
