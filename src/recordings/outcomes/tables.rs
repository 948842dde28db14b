//! Outcomes as people keep them: CSV, or JSON that maps ids to outcomes or lists records.

use super::{Rows, Verdict, swe_bench};
use crate::json::{Node, Outline, ParseError, Raw};
use crate::recordings::output::Locator;
use crate::recordings::{Damage, Outcome, ReadError, without_lone_surrogates};

/// The names of columns and keys, in lower case and without separators. The first that is present counts.
const IDS: &[&str] = &[
    "runid",
    "trialname",
    "trialid",
    "traceid",
    "sessionid",
    "conversationid",
    "instanceid",
    "id",
    "run",
    "sampleid",
    "taskid",
    "taskname",
    "task",
    "instance",
    "name",
    "file",
    "filename",
];
const OUTCOMES: &[&str] = &[
    "outcome",
    "resolved",
    "isresolved",
    "solved",
    "issolved",
    "success",
    "succeeded",
    "passed",
    "pass",
    "correct",
    "iscorrect",
    "reward",
    "verdict",
    "result",
    "label",
    "score",
    "status",
];
/// Those that can mean nothing else, and so must agree.
const PLAIN_OUTCOMES: &[&str] = OUTCOMES.split_at(12).0;
const SOLVED: &[&str] =
    &["success", "succeeded", "true", "yes", "y", "pass", "passed", "resolved", "solved", "correct"];
const UNSOLVED: &[&str] =
    &["failure", "false", "no", "n", "fail", "failed", "unresolved", "unsolved", "incorrect"];
const ERRORED: &[&str] = &["error", "errored"];
const UNKNOWN: &[&str] = &["", "null", "none", "nan", "na", "n/a", "unknown"];
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// How far down a header may stand, under a title.
const HEADER_ROWS: usize = 10;

pub fn read(file: &str, text: &str) -> Result<Rows, ReadError> {
    let mut table = Table(Rows::new(file));
    match text.trim_ascii_start().starts_with(['{', '[']) {
        true => table.json(&without_lone_surrogates(text))?,
        false => table.csv(text)?,
    }
    match table.0.count() {
        0 if !table.0.omits_unsolved => {
            Err(table.refuse(1, "it holds no outcomes; give an id and an outcome for each run"))
        }
        _ => Ok(table.0),
    }
}

/// The place of the name that comes first in `known`.
fn column<'a>(names: impl Iterator<Item = &'a str>, known: &[&str]) -> Option<usize> {
    let rank = |name: &str| {
        let plain = name.replace(['_', '-', ' ', '?'], "").to_lowercase();
        known.iter().position(|known| *known == plain)
    };
    names.enumerate().filter_map(|(place, name)| Some((rank(name)?, place))).min().map(|(_, place)| place)
}

/// `Ok(None)` for a value that says nothing.
fn verdict(value: &str) -> Result<Option<Verdict>, ()> {
    let word = value.trim().to_lowercase();
    let (word, number) = (word.as_str(), word.replace(',', ".").parse::<f64>().ok());
    Ok(Some(match () {
        () if SOLVED.contains(&word) || number == Some(1.0) => Some(Outcome::Success),
        () if UNSOLVED.contains(&word) || number == Some(0.0) => Some(Outcome::Failure),
        () if ERRORED.contains(&word) => None,
        () if UNKNOWN.contains(&word) => return Ok(None),
        () => Some(Outcome::named(word).ok_or(())?),
    }))
}

fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}

struct Table(Rows);

impl Table {
    fn refuse(&self, line: u64, reason: impl Into<String>) -> ReadError {
        ReadError::Refused(Damage { file: self.0.file.clone(), line, reason: reason.into() })
    }

    fn add(&mut self, id: &str, value: &str, line: u64) -> Result<(), ReadError> {
        let Ok(verdict) = verdict(value) else {
            let fix = "write true or false, 1 or 0, or pass or fail, or leave it empty";
            return Err(
                self.refuse(line, format!("{} does not say whether the run was solved; {fix}", shown(value)))
            );
        };
        let (Some(verdict), id) = (verdict, id.trim()) else { return Ok(()) };
        if id.is_empty() {
            return Err(self.refuse(line, "an outcome has no id; give it one, or remove the row"));
        }
        self.0.add(id, verdict, line).map_or(Ok(()), |first| {
            let fix = "keep one of them, or give each attempt the id of its run";
            Err(self.refuse(line, format!("{} has another outcome on line {first}; {fix}", shown(id))))
        })
    }

    fn csv(&mut self, text: &str) -> Result<(), ReadError> {
        let text = text.replace("\r\n", "\n");
        let records = |delimiter| {
            let mut reader = csv::ReaderBuilder::new();
            reader.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(delimiter);
            let records = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
            records.filter(|record| record.iter().any(|cell| !cell.is_empty()))
        };
        let headed = DELIMITERS.into_iter().find_map(|delimiter| {
            records(delimiter).take(HEADER_ROWS).enumerate().find_map(|(place, header)| {
                let columns = (column(header.iter(), IDS)?, column(header.iter(), OUTCOMES)?);
                let is_plain =
                    |(_, name): &(usize, &str)| column([*name].into_iter(), PLAIN_OUTCOMES).is_some();
                let others: Vec<_> =
                    header.iter().enumerate().filter(is_plain).map(|(place, _)| place).collect();
                Some((delimiter, place + 1, columns, header.len(), others))
            })
        });
        let bare = || {
            let is_pair = |row: csv::StringRecord| {
                row.iter().skip(2).all(str::is_empty) && row.get(1).is_some_and(|cell| verdict(cell).is_ok())
            };
            DELIMITERS.into_iter().find(|&delimiter| records(delimiter).next().is_some_and(is_pair))
        };
        let Some((delimiter, skipped, (id, outcome), width, others)) =
            headed.or_else(|| Some((bare()?, 0, (0, 1), 2, Vec::new())))
        else {
            return Err(self.refuse(
                1,
                "found no columns of ids and outcomes; name them `id` and `outcome` in a header",
            ));
        };
        for row in records(delimiter).skip(skipped) {
            // A record's position is that of the blank lines before it.
            let (line, byte) = row.position().map_or((1, 0), |at| (at.line(), at.byte() as usize));
            let line = line + text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count() as u64;
            if row.iter().skip(width).any(|cell| !cell.is_empty()) {
                return Err(self.refuse(
                    line,
                    format!("the row has more than {width} cells; quote any that holds the separator"),
                ));
            }
            let is_solved = |place: &usize| Some(verdict(row.get(*place)?).ok()??? == Outcome::Success);
            if others.iter().filter_map(is_solved).any(|other| is_solved(&outcome) == Some(!other)) {
                return Err(
                    self.refuse(line, "two columns disagree on whether the run was solved; remove one")
                );
            }
            self.add(row.get(id).unwrap_or_default(), row.get(outcome).unwrap_or_default(), line)?;
        }
        Ok(())
    }

    fn json(&mut self, text: &str) -> Result<(), ReadError> {
        let (mut locator, mut rest) = (Locator::new("", text, 1), text.trim_ascii_start());
        while !rest.is_empty() {
            let Some((outline, after)) = Outline::parse_first(rest) else {
                let problem = Raw::parse_first(rest).err().unwrap_or_else(|| ParseError::new("not JSON"));
                return Err(self
                    .refuse(locator.place(rest.get(problem.offset..).unwrap_or(rest)).line, problem.reason));
            };
            let is_all = after.is_empty() && self.0.count() == 0;
            if let Some(report) = is_all.then(|| swe_bench::read(&self.0.file, outline.root())).flatten() {
                self.0 = report;
                break;
            }
            outline.root().one_or_many().try_for_each(|value| self.value(value, &mut locator))?;
            rest = after;
        }
        Ok(())
    }

    /// A record with an id and an outcome, or an object that maps ids to outcomes or to records.
    fn value(&mut self, value: Node<'_>, locator: &mut Locator<'_>) -> Result<(), ReadError> {
        let line = locator.place(value.text()).line;
        match (member(value, IDS), member(value, OUTCOMES)) {
            (Some(id), Some(outcome)) => return self.add(id.plain_text(), outcome.plain_text(), line),
            (None, None) if value.is_object() => {}
            _ => return Err(self.refuse(line, "a record needs both an `id` and an `outcome`")),
        }
        value.members().try_for_each(|(id, said)| {
            self.add(id, member(said, OUTCOMES).unwrap_or(said).plain_text(), locator.place(said.text()).line)
        })
    }
}

fn member<'a>(record: Node<'a>, known: &[&str]) -> Option<Node<'a>> {
    record.members().nth(column(record.members().map(|(key, _)| key), known)?).map(|(_, value)| value)
}
