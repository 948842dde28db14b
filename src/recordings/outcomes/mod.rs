//! Outcomes that are kept apart from the runs that they belong to.

mod nearby;
mod rows;
mod swe_bench;
mod tables;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use nearby::NearbyReports;
use rows::Rows;
pub use swe_bench::is_report;

use super::input::stem;
use super::{Damages, Input, Label, Lines, Outcome, ReadError, without_lone_surrogates};
use crate::json::Outline;

/// What a file says of a run. `None` if its evaluation failed.
type Verdict = Option<Outcome>;

#[derive(Default)]
pub struct Outcomes {
    given: Option<Rows>,
    nearby: NearbyReports,
    disputed: AtomicU64,
}

/// How well the outcomes fitted the runs that have been read.
#[derive(Clone, Debug, serde::Serialize)]
pub struct OutcomeMatches {
    pub files: u64,
    pub rows: u64,
    /// The rows that matched a run.
    pub matched: u64,
    /// The ids of the first few that did not.
    pub unmatched: Vec<String>,
    /// Runs that have no outcome, since result files that are equally near disagree.
    pub disputed: u64,
}

impl Outcomes {
    const MOST_NAMED: usize = 5;

    /// Reads `file`, and the SWE-bench reports among the inputs.
    pub fn load(file: Option<&Path>, inputs: &[Input]) -> Result<Self, ReadError> {
        let given = file.map(|path| {
            let (input, unwatched) = (Input::File(path.to_owned()), &mut ());
            tables::read(&input.name(), &text_of(Lines::open(&input, unwatched)?)?)
        });
        let is_other = |input: &&Input| file.is_none_or(|file| !is_same(input, file));
        let reports = inputs.iter().filter(is_other).filter_map(report).collect();
        Ok(Self { given: given.transpose()?, nearby: NearbyReports::new(reports, inputs), ..Self::default() })
    }

    /// Whether an input is the file of outcomes, which may lie among the recordings.
    pub fn came_from(&self, input: &Input) -> bool {
        self.given.as_ref().is_some_and(|rows| is_same(input, Path::new(&rows.file)))
    }

    /// A run's outcome, given all that is known of it.
    pub fn of(&self, label: &Label) -> Option<Outcome> {
        let name = Path::new(&label.file).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let keys = [label.id.as_str(), &label.task_name, stem(&label.file), name];
        let keys = &keys[..if label.is_sub_agent { 1 } else { keys.len() }];
        let nearby = self.nearby.verdicts(Path::new(&label.file), keys);
        let verdict = match (self.given.as_ref().and_then(|rows| rows.find(keys)), nearby.first()) {
            (Some(verdict), _) => verdict,
            (None, None) => return label.outcome,
            (None, Some(first)) if nearby.iter().all(|other| other == first) => *first,
            (None, Some(_)) => {
                self.disputed.fetch_add(1, Ordering::Relaxed);
                None
            }
        };
        match verdict? {
            Outcome::Failure => {
                Some(Outcome::of(false, label.reached_limit || label.outcome == Some(Outcome::Exhausted)))
            }
            other => Some(other),
        }
    }

    /// `None` if there was no file to join.
    pub fn joined(&self) -> Option<OutcomeMatches> {
        // The file that was given is judged alone, so that no other hides that it matched nothing.
        let files = self.given.as_ref().map_or(&self.nearby.reports[..], std::slice::from_ref);
        let unmatched: Vec<_> = files.iter().flat_map(Rows::unmatched).collect();
        let rows = files.iter().map(Rows::count).sum();
        (!files.is_empty()).then(|| OutcomeMatches {
            files: files.len() as u64,
            rows,
            matched: rows - unmatched.len() as u64,
            unmatched: unmatched.into_iter().take(Self::MOST_NAMED).map(str::to_owned).collect(),
            disputed: self.disputed.load(Ordering::Relaxed),
        })
    }
}

fn is_same(input: &Input, file: &Path) -> bool {
    let path = input.path().filter(|path| path.file_name() == file.file_name());
    path.is_some_and(|path| path.canonicalize().ok() == file.canonicalize().ok())
}

fn text_of(mut lines: Lines<'_>) -> Result<String, ReadError> {
    let mut damages = Damages::default();
    let text = lines.rest(String::new(), 1, &mut damages)?;
    damages.named.pop().map_or(Ok(text.unwrap_or_default()), |damage| Err(ReadError::Refused(damage)))
}

/// Whatever is wrong with an input is said when its runs are read.
fn report(input: &Input) -> Option<Rows> {
    let (name, unwatched) = (input.name(), &mut ());
    let is_candidate = name.trim_end_matches(".gz").ends_with(".json") && input.size().is_some();
    let mut lines = is_candidate.then(|| Lines::open(input, unwatched))?.ok()?;
    let text = swe_bench::may_begin(lines.peek()).then(|| text_of(lines))?.ok()?;
    swe_bench::read(&name, Outline::parse(&without_lone_surrogates(&text))?.root())
}
