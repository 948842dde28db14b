//! Gives each value of the inputs to the reader of its format.

use std::collections::BTreeMap;

use super::entries::Sink;
use super::formats::{self, Boundary, Reader};
use super::opening::{self, FileStart};
use super::output::{Locator, Output, Progress};
use super::survey::FormatSurvey;
use super::{Damages, Lines, Place, ReadError, Record, TRACE_VERSION, layout, outcomes, record};
use crate::json::{Node, Outline, ParseError, Raw};

/// How each line of our own traces begins.
const OWN_RECORD: &str = "{ \"v\":";
/// The name of our own format, and of agentguard47's.
pub const TRACE: &str = "trace";

/// One read, of any number of files.
pub struct Dispatch {
    readers: Readers,
    progress: Progress,
}

impl Dispatch {
    pub fn new() -> Self {
        let progress = Progress { formats: BTreeMap::new(), runs_begun: 0, outcome: Ok(()) };
        Self { readers: Readers::new(), progress }
    }

    pub fn file(
        &mut self,
        mut lines: Lines<'_>,
        sink: &mut dyn Sink,
        damages: &mut Damages,
    ) -> Result<(), ReadError> {
        let file = &lines.name.clone();
        if opening::of(&mut lines)? == FileStart::Csv && !lines.is_found {
            damages.note(file, 1, opening::CSV);
            return Ok(());
        }
        self.readers.survey = FormatSurvey::begin(damages);
        layout::each_text(&mut lines, damages, |text, line, damages| {
            self.text(text, Place { file, line }, sink, damages)
                .map(|()| self.readers.survey.is_worth_reading(damages))
        })?;
        std::mem::take(&mut self.readers.survey).conclude(&lines, damages);
        self.end_file(Place { file, line: lines.number }, sink, damages)
    }

    /// Reads a line or a document whose lone surrogates have been replaced.
    pub fn text(
        &mut self,
        text: &str,
        place: Place<'_>,
        sink: &mut dyn Sink,
        damages: &mut Damages,
    ) -> Result<(), ReadError> {
        let (locator, progress) = (Locator::new(place.file, text, place.line), &mut self.progress);
        self.readers.text(text, &mut Output { format: "", locator, damages, sink, progress })?;
        std::mem::replace(&mut self.progress.outcome, Ok(()))
    }

    pub fn end_file(
        &mut self,
        place: Place<'_>,
        sink: &mut dyn Sink,
        damages: &mut Damages,
    ) -> Result<(), ReadError> {
        self.end(Boundary::File, Locator::new(place.file, "", place.line), sink, damages)
    }

    /// Ends the runs that are still open. Gives the number of runs in each format but traces.
    pub fn finish(
        mut self,
        sink: &mut dyn Sink,
        damages: &mut Damages,
    ) -> Result<BTreeMap<&'static str, u64>, ReadError> {
        self.end(Boundary::Input, Locator::new("", "", 0), sink, damages).map(|()| self.progress.formats)
    }

    fn end(
        &mut self,
        edge: Boundary,
        locator: Locator<'_>,
        sink: &mut dyn Sink,
        damages: &mut Damages,
    ) -> Result<(), ReadError> {
        self.readers
            .end(edge, &mut Output { format: "", locator, damages, sink, progress: &mut self.progress });
        std::mem::replace(&mut self.progress.outcome, Ok(()))
    }
}

struct Readers {
    /// For each of [`formats::ALL`], once it has had a value.
    readers: Vec<Option<Box<dyn Reader>>>,
    /// The format of the file's latest known value.
    latest: Option<usize>,
    survey: FormatSurvey,
}

impl Readers {
    fn new() -> Self {
        Self {
            readers: formats::ALL.iter().map(|_| None).collect(),
            latest: None,
            survey: FormatSurvey::default(),
        }
    }

    /// Reads the values of a line or a document, up to the first flaw.
    fn text(&mut self, mut rest: &str, out: &mut Output<'_>) -> Result<(), ReadError> {
        if rest.starts_with(OWN_RECORD) {
            self.survey.is_known = true;
            // Nearly every such line is one valid record, which needs no outline.
            if let Ok((record @ Record { version: ..=TRACE_VERSION, .. }, None)) = Record::parse(rest, rest) {
                return out.sink.record(&record, out.locator.place(rest));
            }
        }
        while !rest.is_empty() {
            let parsed = rest.starts_with(['{', '[']).then(|| Outline::parse_first(rest)).flatten();
            let Some((outline, after)) = parsed else {
                let problem = Raw::parse_first(rest)
                    .err()
                    .unwrap_or_else(|| ParseError::new("not a JSON object or list"));
                let at = (0..=problem.offset.min(rest.len())).rev().find_map(|at| rest.get(at..));
                let place = out.locator.place(at.unwrap_or(rest));
                out.damages.note(place.file, place.line, problem.reason);
                break;
            };
            match rest.starts_with(OWN_RECORD) {
                true => self.trace_record(outline.root(), out)?,
                false => self.value(outline.root(), 0, out)?,
            }
            rest = after.trim_ascii_start().trim_start_matches('\u{feff}');
        }
        Ok(())
    }

    /// `depth` is the number of lists around the value. A list of conversations makes two.
    fn value(&mut self, value: Node<'_>, depth: u8, out: &mut Output<'_>) -> Result<(), ReadError> {
        if value.is_array() && depth < 2 {
            self.end(Boundary::List, out);
            value.items().try_for_each(|item| self.value(item, depth + 1, out))?;
            self.end(Boundary::List, out);
            return Ok(());
        }
        let claims_it =
            |format: &usize| self.readers[*format].as_ref().is_some_and(|reader| reader.claims(value));
        let known = (self.latest.filter(claims_it))
            .or_else(|| formats::ALL.iter().position(|format| (format.recognises)(value)));
        let takes_it =
            |format: &usize| self.readers[*format].as_ref().is_some_and(|reader| reader.takes_unknown(value));
        if let Some(format) = known.or_else(|| self.latest.filter(takes_it)) {
            (self.latest, out.format) = (Some(format), formats::ALL[format].name);
            let reader = self.readers[format].get_or_insert_with(formats::ALL[format].reader);
            // A program may begin its file with a kind of line that is newer than our reader.
            for (text, line) in self.survey.note_known() {
                if let Some((outline, _)) = Outline::parse_first(&text)
                    && reader.takes_unknown(outline.root())
                {
                    self.survey.withdraw(line, out.damages);
                    reader.read(outline.root(), &mut out.for_text(&text, line));
                }
            }
            reader.read(value, out);
        } else if !value.any(["kind", "v"]).is_null() {
            self.trace_record(value, out)?;
        } else if depth == 0 && outcomes::is_report(value) {
            self.survey.is_known = true;
        } else {
            self.survey.note_unknown(value.text(), out.locator.place(value.text()), out.damages);
        }
        Ok(())
    }

    /// Other JSON has a `kind` too, so it takes more to make the file a trace.
    fn trace_record(&mut self, value: Node<'_>, out: &mut Output<'_>) -> Result<(), ReadError> {
        let (text, place) = (value.text(), out.locator.place(value.text()));
        let record = record::read(text, text, place, out.damages)?;
        match record.is_some() || matches!(value.get("kind").str(), "span" | "event") {
            true => self.survey.is_known = true,
            false => self.survey.has_foreign_json = true,
        }
        record.map_or(Ok(()), |record| out.sink.record(&record, place))
    }

    fn end(&mut self, edge: Boundary, out: &mut Output<'_>) {
        for (format, reader) in formats::ALL.iter().zip(&mut self.readers) {
            out.format = format.name;
            reader.iter_mut().for_each(|reader| reader.end(edge, out));
        }
        self.latest = self.latest.filter(|_| edge == Boundary::List);
    }
}
