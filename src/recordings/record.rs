//! One line of a trace, ours or agentguard47's, borrowed from its text.

use std::borrow::Cow;

use super::{Damages, Outcome, Place, ReadError};
use crate::base::hash;
use crate::base::money::Money;
use crate::json::{ParseError, Raw, members, without_lone_surrogates};

/// The newest format that is understood.
pub const TRACE_VERSION: u64 = crate::trace::record::VERSION as u64;
/// The end of the year 9999. A later time is in milliseconds by mistake.
const LATEST_TS: f64 = 253_402_300_799.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Start,
    End,
    Event,
    /// A note from the writer, which belongs to no run.
    #[default]
    Meta,
}

/// The fields of `docs/trace-format.md`. Text that is absent is empty, and JSON that is absent is null.
#[derive(Clone, Debug, Default)]
pub struct Record<'a> {
    /// The line as it was written.
    pub text: &'a str,
    /// The whole record, for the fields that are not named here.
    pub json: Raw<'a>,
    /// 0 for agentguard47.
    pub version: u64,
    pub kind: Kind,
    pub service: Cow<'a, str>,
    pub trace_id: Cow<'a, str>,
    /// The trace's id, where there is no other.
    pub run_id: Cow<'a, str>,
    pub span_id: Cow<'a, str>,
    pub parent_id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub ts: Option<f64>,
    pub duration_ms: Option<f64>,
    pub data: Raw<'a>,
    pub error: Raw<'a>,
    /// What this record alone spent: over all records, each cost and each token occurs once.
    pub cost: Option<Money>,
    pub tokens: u64,
    pub usage: Raw<'a>,
    /// Only a model call has one.
    pub model: Option<Cow<'a, str>>,
    pub estimated: bool,
    pub step: Option<u64>,
    pub of_step: Option<u64>,
    pub conversation: u32,
    pub turn: Option<u64>,
    pub args_hash: Option<u64>,
    pub result: Raw<'a>,
    pub result_hash: Option<u64>,
    pub progress_score: Option<f64>,
    pub run: Raw<'a>,
    pub may_continue: bool,
    /// How long the run had lasted, where its span starts again or the record has no date.
    pub elapsed_ms: Option<f64>,
    /// On the start and the end of a run that another program recorded: which run that was.
    pub origin: Raw<'a>,
    /// The format that it has been made from in this read, if it was not read as a record.
    pub format: Option<&'static str>,
}

impl<'a> Record<'a> {
    /// The tool, if this record is a step. Each step has exactly one such record.
    #[inline]
    pub fn tool(&self) -> Option<&str> {
        let tool = self.name.strip_prefix("tool.");
        match self.kind {
            _ if self.version > 0 => self.step.map(|_| tool.unwrap_or(&self.name)),
            Kind::End => tool,
            Kind::Event => tool.filter(|tool| !matches!(*tool, "result" | "error" | "retry")),
            Kind::Start | Kind::Meta => None,
        }
    }

    /// True for an event that says how a step came out.
    #[inline]
    pub fn is_reply(&self) -> bool {
        self.kind == Kind::Event && matches!(&*self.name, "tool.result" | "tool.error")
    }

    /// True for the start of the span that opens the run.
    #[inline]
    pub fn opens_run(&self) -> bool {
        self.kind == Kind::Start
            && if self.version > 0 { self.span_id == self.run_id } else { self.parent_id.is_empty() }
    }

    /// True for the end of the span that opened the run.
    #[inline]
    pub fn ends_run(&self) -> bool {
        self.kind == Kind::End
            && if self.version > 0 { !self.run.is_null() } else { self.parent_id.is_empty() }
    }

    /// True for an end of the run's span after which the run may be opened again, or restored.
    #[inline]
    pub fn pauses_run(&self) -> bool {
        self.may_continue && self.ends_run()
    }

    /// True for an event that says that a step's first try failed. A result may still follow.
    #[inline]
    pub fn retries_step(&self) -> bool {
        self.of_step.is_some() && self.name == "tool.retry"
    }

    /// True for a model call whose tokens were not recorded, which does not mean that it used none.
    #[inline]
    pub fn lacks_usage(&self) -> bool {
        self.estimated && self.model.is_some() && self.usage.is_null()
    }

    /// Equal for the records of one run.
    #[inline]
    pub fn run_key(&self) -> u64 {
        hash::bytes(self.run_id.as_bytes())
    }

    /// Equal for a span's start, its events and its end. Ids are unique only within a trace.
    #[inline]
    pub fn span_key(&self) -> u64 {
        self.key_of(&self.span_id)
    }

    /// The [`Self::span_key`] of the span's parent.
    #[inline]
    pub fn parent_key(&self) -> u64 {
        self.key_of(&self.parent_id)
    }

    #[inline]
    fn key_of(&self, span_id: &str) -> u64 {
        hash::pair(hash::bytes(self.trace_id.as_bytes()), hash::bytes(span_id.as_bytes()))
    }

    /// The error's class, such as `LoopDetected`, if this record says that a guard stopped the run.
    pub fn stop_type(&self) -> Option<Cow<'a, str>> {
        match (self.kind, &*self.name) {
            (Kind::Event, "guard.stop") => {
                Some(self.data.get("type").as_str().unwrap_or("GuardError".into()))
            }
            (Kind::Event, "guard.loop_detected") => Some("LoopDetected".into()),
            (Kind::Event, "guard.budget_exceeded") => Some("BudgetExceeded".into()),
            (Kind::Event, "guard.retry_limit_exceeded") => Some("RetryLimitExceeded".into()),
            _ => None,
        }
    }

    /// How the run ended, if this record says.
    pub fn outcome(&self) -> Option<Outcome> {
        (self.name == "run.outcome").then(|| Outcome::named(&self.data.get("outcome").plain_text()))?
    }

    /// Also says what was wrong with a record that is usable all the same.
    #[inline(never)]
    pub(super) fn parse(text: &'a str, cleaned: &'a str) -> Result<(Self, Option<&'static str>), ParseError> {
        let mut record = Record { text, ..Record::default() };
        let [mut version, mut kind, mut phase, mut cost, mut ts, mut duration] = [Raw::NULL; 6];
        let hash = |value: Raw<'a>| u64::from_str_radix(&value.as_str()?, 16).ok();
        record.json = members(cleaned, |key, value| match key {
            "v" => version = value,
            "kind" => kind = value,
            "phase" => phase = value,
            "cost_usd" => cost = value,
            "ts" => ts = value,
            "duration_ms" => duration = value,
            "service" => record.service = value.plain_text(),
            "trace_id" => record.trace_id = value.plain_text(),
            "run_id" => record.run_id = value.plain_text(),
            "span_id" => record.span_id = value.plain_text(),
            "parent_id" => record.parent_id = value.plain_text(),
            "name" => record.name = value.plain_text(),
            "data" => record.data = value,
            "error" => record.error = value,
            "usage" => record.usage = value,
            "model" => record.model = value.as_str(),
            "estimated" => record.estimated = value.is_truthy(),
            "step" => record.step = value.as_u64(),
            "conversation" => record.conversation = value.as_u64().unwrap_or_default() as u32,
            "turn" => record.turn = value.as_u64(),
            "of_step" => record.of_step = value.as_u64(),
            "args_hash" => record.args_hash = hash(value),
            "result" => record.result = value,
            "result_hash" => record.result_hash = hash(value),
            "progress_score" => record.progress_score = value.as_f64().filter(|score| score.is_finite()),
            "run" => record.run = value,
            "origin" => record.origin = value,
            "may_continue" => record.may_continue = value.is_truthy(),
            "elapsed_ms" => record.elapsed_ms = value.as_f64().filter(|ms| ms.is_finite() && *ms >= 0.0),
            _ => {}
        })?;
        if let Some(version) = version.present() {
            record.version =
                version.as_u64().ok_or_else(|| ParseError::new("`v` is not a version number"))?;
        }
        if record.version > TRACE_VERSION {
            return Ok((record, None));
        }
        record.kind = match () {
            () if kind.is("event") => Kind::Event,
            () if kind.is("span") && phase.is("start") => Kind::Start,
            () if kind.is("span") && phase.is("end") => Kind::End,
            () if kind.is("meta") => return Ok((record, None)),
            () if kind.is("span") => return Err(ParseError::new("a span's `phase` must be start or end")),
            () => return Err(ParseError::new("not a trace record: `kind` must be span or event")),
        };
        if record.name.is_empty() && record.json.get("name").is_null() {
            return Err(ParseError::new("not a trace record: it has no `name`"));
        }
        if record.run_id.is_empty() {
            record.run_id = record.trace_id.clone();
        }
        if record.version == 0 {
            record.origin = Raw::NULL;
            cost = record.lift_spending(cost);
        }
        let time = |raw: Raw<'_>| raw.as_f64().filter(|time| time.is_finite() && *time >= 0.0);
        (record.ts, record.duration_ms) = (time(ts).filter(|ts| *ts <= LATEST_TS), time(duration));
        record.cost = cost.as_f64().and_then(Money::from_usd);
        let tokens = total_tokens(record.usage);
        record.tokens = tokens.unwrap_or(0);
        let field_error = match () {
            () if record.cost.is_none() && !cost.is_null() => Some("`cost_usd` must be a number, 0 or more"),
            () if tokens.is_none() => Some("token counts must be whole numbers, 0 or more"),
            () if record.ts.is_none() && !ts.is_null() => Some("`ts` must be the seconds since 1970"),
            () if record.duration_ms.is_none() && !duration.is_null() => {
                Some("`duration_ms` must be a number, 0 or more")
            }
            () if record.name == "run.outcome" && record.outcome().is_none() => Some(Outcome::EXPECTED),
            () => None,
        };
        Ok((record, field_error))
    }

    /// agentguard47 keeps a call's model, its usage and sometimes its cost in an event's `data`. A span
    /// has its `data` twice, and a guard's event repeats what the call that tripped it has said.
    #[inline]
    fn lift_spending(&mut self, cost: Raw<'a>) -> Raw<'a> {
        if self.kind == Kind::Start {
            return Raw::NULL;
        }
        if self.name.starts_with("guard.") {
            return cost;
        }
        let [model, usage, token_usage, inner_cost] =
            self.data.pick(["model", "usage", "token_usage", "cost_usd"]);
        let cost = cost.or(inner_cost);
        self.usage = self.usage.or(usage).or(token_usage);
        if !self.usage.is_object() {
            self.usage = Raw::NULL;
        }
        let reply = self.kind == Kind::Event && matches!(&*self.name, "llm.result" | "llm.end");
        if self.model.is_none() && (reply || !self.usage.is_null() || !cost.is_null()) {
            self.model = model.as_str().or(reply.then_some("unknown".into()));
        }
        cost
    }
}

/// `None` if a count is impossible.
#[inline]
fn total_tokens(usage: Raw<'_>) -> Option<u64> {
    if usage.is_null() {
        return Some(0);
    }
    let [total, input, output, prompt, completion] =
        usage.pick(["total_tokens", "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"]);
    let count = |raw: Raw<'_>| raw.present().map_or(Some(0), Raw::as_u64);
    let sum = count(input.or(prompt))?.saturating_add(count(output.or(completion))?);
    total.present().map_or(Some(sum), Raw::as_u64)
}

/// Whether a line is a record of a version that is understood.
pub(super) fn is_record(text: &str) -> bool {
    Record::parse(text, &without_lone_surrogates(text))
        .is_ok_and(|(record, _)| record.version <= TRACE_VERSION)
}

/// Parses a line, given as written and with its lone surrogates replaced. Returns the record if it is usable.
#[inline]
pub(super) fn read<'a>(
    text: &'a str,
    cleaned: &'a str,
    place: Place<'_>,
    damages: &mut Damages,
) -> Result<Option<Record<'a>>, ReadError> {
    let record = try_read(text, cleaned, place, damages)?;
    Ok(record.map_err(|problem| damages.note(place.file, place.line, problem.reason)).ok())
}

/// As [`read`], but leaves a line that is no record to the caller.
#[inline]
pub(super) fn try_read<'a>(
    text: &'a str,
    cleaned: &'a str,
    Place { file, line }: Place<'_>,
    damages: &mut Damages,
) -> Result<Result<Record<'a>, ParseError>, ReadError> {
    match Record::parse(text, cleaned) {
        Ok((Record { version, .. }, _)) if version > TRACE_VERSION => {
            Err(ReadError::Newer { file: file.to_owned(), line, version })
        }
        Ok((record, field_error)) => {
            if let Some(reason) = field_error {
                damages.note(file, line, reason);
            }
            Ok(Ok(record))
        }
        Err(problem) => Ok(Err(problem)),
    }
}
