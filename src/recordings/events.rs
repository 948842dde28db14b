//! The common form of all recordings: runs, and the events of each.

use std::sync::LazyLock;

use regex::bytes::{NoExpand, Regex};

use super::Content;
use crate::base::hash;
use crate::base::money::Money;
use crate::base::value::Json;
use crate::digest::{Excerpt, digest, fingerprint};
use crate::guards::step::{Call, Observation, Step};
use crate::json::Raw;
use crate::ledger::Amount;
use crate::text::Text;
use crate::trace::encode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Success,
    Failure,
    /// Ended by a step or context limit.
    Exhausted,
}

impl Outcome {
    pub(super) const EXPECTED: &str = "`outcome` must be success, failure or exhausted";

    pub(super) fn named(name: &str) -> Option<Self> {
        let names = [("success", Self::Success), ("failure", Self::Failure), ("exhausted", Self::Exhausted)];
        names.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, outcome)| outcome)
    }

    /// A run that was solved is a success even if a limit ended it.
    pub(super) fn of(is_solved: bool, reached_limit: bool) -> Self {
        match (is_solved, reached_limit) {
            (true, _) => Self::Success,
            (false, true) => Self::Exhausted,
            (false, false) => Self::Failure,
        }
    }
}

/// Which run this is, and where it begins.
#[derive(Clone, Debug, Default)]
pub struct Label {
    pub id: String,
    pub source: String,
    pub format: &'static str,
    pub file: String,
    pub line: u64,
    /// Equal for attempts at one task.
    pub task: u64,
    /// Empty unless the recording names the task.
    pub task_name: String,
    /// It worked for another run of its file, whose outcome is not its own.
    pub is_sub_agent: bool,
    /// The start of the user's first message.
    pub prompt: String,
    /// A trace tells it separately: see [`super::ReadSummary::marked`].
    pub outcome: Option<Outcome>,
    /// Where a trace has given a run an id other than its own, the key of that id.
    pub run_key: Option<u64>,
    /// A limit on steps, cost, time or context ended it. If it proves unsolved, it is [`Outcome::Exhausted`].
    pub reached_limit: bool,
}

impl Label {
    /// The [`super::Record::run_key`] of a traced run.
    pub fn key(&self) -> u64 {
        self.run_key.unwrap_or_else(|| hash::bytes(self.id.as_bytes()))
    }

    /// Whether it is a run even if it did nothing. Many spans of a trace open a run that never takes a step.
    pub fn counts_if_empty(&self) -> bool {
        !self.is_traced() || self.outcome.is_some()
    }

    /// Whether it is from a trace, which may give its outcome after its end.
    pub fn is_traced(&self) -> bool {
        self.format == super::dispatch::TRACE
    }
}

/// Arguments or a result, digested. Its hash is compared only with those of the same recording, and need not be
/// the one that a live run would have.
#[derive(Clone, Debug)]
pub struct Digested {
    hash: u64,
    bytes: Vec<u8>,
    is_string: bool,
}

impl Digested {
    pub(super) fn of_content(content: Content, ignored: &[u64]) -> Self {
        match content {
            Content::Text(text) => Self::of_text(text),
            Content::Json(json) => match Raw::parse(&json) {
                Ok(value) => Self::of(value, ignored),
                Err(_) => Self::of_text(json),
            },
        }
    }

    /// With the same hash as [`Self::of_content`], and text that may be shown.
    pub(super) fn quoting(content: Content, ignored: &[u64]) -> Self {
        const QUOTED_BYTES: usize = 1024;
        let mut json = Vec::new();
        encode::value(&mut json, &Json::Value(&content.tree()), QUOTED_BYTES);
        let json = String::from_utf8_lossy(&json);
        let bytes = Raw::parse(&json).map_or_else(|_| Vec::new(), |value| value.to_text().as_bytes().into());
        Self { bytes, ..Self::of_content(content, ignored) }
    }

    fn of_text(text: String) -> Self {
        Self { hash: hash::bytes(text.as_bytes()), bytes: text.into_bytes(), is_string: true }
    }

    /// `ignored` is as for [`digest`].
    pub(super) fn of(value: Raw<'_>, ignored: &[u64]) -> Self {
        match value.as_str() {
            Some(text) => Self::of_text(text.into_owned()),
            None => Self::of_structure(Json::Value(&value.tree()), ignored),
        }
    }

    fn of_structure(value: Json<'_>, ignored: &[u64]) -> Self {
        let mut excerpt = Excerpt::default();
        let text = digest(&value, ignored, &mut excerpt);
        Self { hash: text.hash(), bytes: text.bytes().to_vec(), is_string: false }
    }

    /// As [`Self::of`], and whether the value has this fingerprint.
    fn checked(value: Raw<'_>, stored: u64, ignored: &[u64]) -> (Self, bool) {
        if let Some(text) = value.as_str() {
            let digested = Self::of_text(text.into_owned());
            let is_whole = digested.hash == stored;
            return (digested, is_whole);
        }
        let tree = value.tree();
        let digested = Self::of_structure(Json::Value(&tree), ignored);
        // Another record may show the same value cut, and then only the fingerprint is known.
        let hash = if ignored.is_empty() { stored } else { digested.hash };
        (Self { hash, ..digested }, fingerprint(&Json::Value(&tree)) == stored)
    }

    /// A value that a trace shows as `shown`, and whose fingerprint was `stored` before it was cut,
    /// redacted or left out. Words made from that fingerprint fill the gaps, so that the gaps of two
    /// different values are neither equal nor alike.
    pub(super) fn of_trace(shown: Raw<'_>, stored: u64, ignored: &[u64]) -> Self {
        static GAP: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\[REDACTED\]|\[cut\]|\[[0-9]+ bytes cut\]").expect("the pattern is valid")
        });
        let (mut digested, is_whole) = Self::checked(shown, stored, ignored);
        if is_whole {
            return digested;
        }
        let unwrapped = shown.get("value").present().map(|value| Self::checked(value, stored, ignored));
        if let Some((unwrapped, true)) = unwrapped {
            return unwrapped;
        }
        let filler = placeholder_words(stored);
        digested.bytes = match shown.is_truthy() {
            true => GAP.replace_all(&digested.bytes, NoExpand(&filler)).into_owned(),
            false if Self::checked(Raw::NULL, stored, ignored).1 => Vec::new(),
            false => filler,
        };
        Self { hash: stored, ..digested }
    }

    /// A value of which nothing is known, except that `identity` tells it from others.
    pub(super) fn unknown(identity: u64) -> Self {
        Self { hash: identity, bytes: placeholder_words(identity), is_string: false }
    }

    /// The text that guards compare, with a mark in place of the words that fill its gaps.
    pub fn shown(&self) -> String {
        String::from_utf8_lossy(&self.bytes)
            .replace(&*String::from_utf8_lossy(&placeholder_words(self.hash)), "[left out]")
    }

    /// Whether none of the value's text is known.
    pub fn is_left_out(&self) -> bool {
        self.bytes.len() == PLACEHOLDER_LENGTH && self.bytes == placeholder_words(self.hash)
    }

    fn text(&self) -> Text<'_> {
        (if self.is_string { Text::string } else { Text::structure })(self.hash, &self.bytes)
    }
}

const PLACEHOLDER_LENGTH: usize = 19;

/// Spells a hash as four words of letters past `f`, since guards ignore numbers and hexadecimal ids.
pub(super) fn placeholder_words(hash: u64) -> Vec<u8> {
    let letter = |place: u64| b'g' + (hash >> (4 * (place - place / 5)) & 15) as u8;
    (0..PLACEHOLDER_LENGTH as u64).map(|place| if place % 5 == 4 { b' ' } else { letter(place) }).collect()
}

/// A tool call.
#[derive(Clone, Debug)]
pub struct RecordedStep {
    pub tool: String,
    pub args: Digested,
    pub result: Option<Digested>,
    pub error: bool,
    pub progress: Option<f64>,
    /// A guard refused it, so it never ran and is no step.
    pub refused: bool,
    /// Which of its run's conversations asked for it, or zero.
    pub conversation: u32,
    /// Equal for the calls that one reply asked for. Without it, the step is a turn of its own.
    pub turn: Option<u64>,
}

impl RecordedStep {
    pub(super) fn new(tool: String, args: Digested) -> Self {
        Self {
            tool,
            args,
            result: None,
            error: false,
            progress: None,
            refused: false,
            conversation: 0,
            turn: None,
        }
    }

    pub fn for_guards(&self) -> Step<'_> {
        Step {
            call: Call::new(&self.tool, self.args.text()),
            result: self.result.as_ref().map(Digested::text),
            error: self.error,
            progress: self.progress,
        }
    }
}

/// What guards were told besides steps.
#[derive(Clone, Debug)]
pub enum RecordedObservation {
    Attempt { tool: String, failed: bool },
    Score(f64),
}

impl RecordedObservation {
    pub fn for_guards(&self) -> Observation<'_> {
        match self {
            Self::Attempt { tool, failed: true } => Observation::FailedAttempt { tool },
            Self::Attempt { tool, failed: false } => Observation::Success { tool },
            Self::Score(score) => Observation::Score(*score),
        }
    }
}

/// What model calls have spent, and how much of that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spending {
    /// What guards are shown.
    pub spent: Amount,
    /// A guess at the rest, from the size of the text. No guard is judged by it.
    pub estimated: Amount,
    pub calls_without_tokens: u64,
    pub calls_without_cost: u64,
}

impl Spending {
    pub(super) fn of_call(tokens: Option<u64>, cost: Option<Money>) -> Self {
        Self {
            spent: Amount { tokens: tokens.unwrap_or(0), calls: 1, cost: cost.unwrap_or_default() },
            estimated: Amount::ZERO,
            calls_without_tokens: tokens.is_none().into(),
            calls_without_cost: cost.is_none().into(),
        }
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            spent: self.spent.plus(other.spent),
            estimated: self.estimated.plus(other.estimated),
            calls_without_tokens: self.calls_without_tokens + other.calls_without_tokens,
            calls_without_cost: self.calls_without_cost + other.calls_without_cost,
        }
    }
}

/// A tool call or an observation, some spending, or both.
#[derive(Clone, Debug, Default)]
pub struct RecordedEvent {
    pub step: Option<RecordedStep>,
    pub observation: Option<RecordedObservation>,
    pub spending: Spending,
    /// Since the run began; zero throughout where a recording has no times.
    pub elapsed_ns: u64,
    /// In seconds since 1970.
    pub ts: Option<f64>,
}

/// Receives recorded runs, several of which may be open at once.
pub trait RunVisitor {
    /// What it keeps of an open run.
    type Run;

    /// It shows steps to people and not to guards, so their text is to be short, readable and redacted.
    const QUOTES_STEPS: bool = false;

    /// The fingerprints of the argument names that make no difference for a tool.
    fn ignored(&self, tool: &str) -> &[u64];

    fn open(&mut self, parent: Option<&mut Self::Run>) -> Self::Run;

    fn event(&mut self, run: &mut Self::Run, event: RecordedEvent);

    fn close(&mut self, run: Self::Run, label: Label);
}
