//! The totals of one run, or of a stretch of one.

use std::io::{self, Read};

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use super::label;
use super::marks::{self, Mark};
use super::occurrences::is_unpriced;
use crate::base::money::Money;
use crate::recordings::{Kind, Record, TRACE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Stopped,
    WouldStop,
    Error,
    Unfinished,
}

const OPENED: u64 = 1;
const ENDED: u64 = 2;
const FAILED: u64 = 4;
const STOPPED: u64 = 8;
const WOULD_STOP: u64 = 16;
const LOOP_RAISED: u64 = 32;
/// The latest of the ends that the run may continue after had an error.
const PAUSED_BY_ERROR: u64 = 64;
/// SIGTERM ended one of its calls, so it needs no span of its own to show that it did not finish.
const CUT_OFF: u64 = 128;
/// Another program recorded it, and may have left out times, tokens and costs.
const IMPORTED: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSummary {
    /// The hash of the whole id, which `id` may be too short for.
    pub key: u64,
    pub id: String,
    pub trace_id: String,
    pub name: String,
    pub service: String,
    pub session_id: String,
    /// Empty for a trace.
    format: String,
    /// What another program's recording calls the run, and its task's name or else the start of its prompt.
    pub source_id: String,
    pub task: String,
    outcome: String,
    /// The first to stop the run, or else the first that would have.
    pub guard: String,
    flags: u64,
    pub period: Option<(f64, f64)>,
    /// What the span that opened the run says, which a monotonic clock measured.
    span_ms: f64,
    /// When that span last started, and when it last ended in a way that the run may continue after.
    opened_ts: f64,
    paused_ts: f64,
    pub steps: u64,
    pub llm_calls: u64,
    pub unpriced_calls: u64,
    calls_without_usage: u64,
    pub errors: u64,
    pub tokens: u64,
    pub cost: Money,
    loop_events: u64,
    marks: u64,
    /// How many marks came before the guard's stop.
    stop_mark: u64,
    pub stop_ts: f64,
    /// The hash of the latest step's tool, for a `tool.error` that follows it.
    pub last_tool: u64,
}

impl RunSummary {
    pub fn new(key: u64, record: &Record<'_>) -> Self {
        // Looking for a member parses the line again, which most lines can be spared.
        let has_session = record.text.contains("\"session_id\"");
        let session_id = has_session.then(|| label(&record.json.get("session_id").plain_text()));
        // A run that is used without `with` has records in its own span, but no start that names it.
        let is_unnamed = record.version > 0 && record.kind == Kind::Event && record.span_id == record.run_id;
        Self {
            key,
            id: label(&record.run_id),
            trace_id: if record.trace_id == record.run_id { String::new() } else { label(&record.trace_id) },
            name: label(if is_unnamed { "agent.run" } else { &record.name }),
            service: label(&record.service),
            session_id: session_id.unwrap_or_default(),
            format: record.format.unwrap_or_default().into(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record<'_>, mark: Option<Mark>, error: Option<&str>) {
        self.period = marks::covering(self.period, marks::period(record));
        self.steps += u64::from(mark == Some(Mark::Step));
        self.llm_calls += u64::from(record.model.is_some());
        self.unpriced_calls += u64::from(is_unpriced(record));
        self.calls_without_usage += u64::from(record.lacks_usage());
        self.note_origin(record);
        if record.outcome().is_some() {
            self.outcome = record.data.get("outcome").plain_text().to_lowercase();
        }
        self.errors += u64::from(error.is_some());
        self.tokens = self.tokens.saturating_add(record.tokens);
        self.cost = self.cost.plus(record.cost.unwrap_or_default());
        if error.is_some_and(marks::is_loop) {
            self.flags |= LOOP_RAISED;
        }
        if error == Some("Terminated") && record.model.is_some() {
            self.flags |= CUT_OFF;
        }
        if let Some(mark @ (Mark::Stop | Mark::WouldStop)) = mark {
            self.loop_events +=
                u64::from(marks::verdict_type(record).is_some_and(|class| marks::is_loop(&class)));
            self.halt(if mark == Mark::Stop { STOPPED } else { WOULD_STOP }, &marks::guard(record), record);
        } else if let Some(guard) = marks::stopped_by(record) {
            self.halt(STOPPED, &guard, record);
        }
        self.marks += u64::from(mark.is_some());

        let (opens, ends) = (record.opens_run(), record.ends_run());
        if (opens || ends) && !self.has(OPENED | ENDED) && self.name != record.name {
            self.name = label(&record.name);
        }
        if opens {
            self.flags |= OPENED;
            self.opened_ts = self.opened_ts.max(record.ts.unwrap_or(0.0));
        } else if record.pauses_run() {
            self.flags |= ENDED;
            self.pause(record.ts.unwrap_or(self.opened_ts), error.is_some());
        } else if ends {
            self.flags |= if error.is_some() { ENDED | FAILED } else { ENDED };
            self.span_ms = self.span_ms.max(record.duration_ms.unwrap_or(0.0));
        }
    }

    /// The run's end may know more of it than its start did.
    #[inline]
    pub fn note_origin(&mut self, record: &Record<'_>) {
        if record.origin.is_object() {
            let [id, task, prompt] = record.origin.pick(["id", "task", "prompt"]);
            let task = if task.is_truthy() { task } else { prompt }.plain_text();
            self.task = label(&task.split_whitespace().collect::<Vec<_>>().join(" "));
            (self.source_id, self.service) = (label(&id.plain_text()), label(&record.service));
            self.format = record.format.unwrap_or_default().into();
            self.flags |= IMPORTED;
        }
    }

    /// Times decide which end is the last, since the files of several processes may come in any order.
    fn pause(&mut self, ts: f64, failed: bool) {
        if ts >= self.paused_ts {
            self.paused_ts = ts;
            self.flags = self.flags & !PAUSED_BY_ERROR | if failed { PAUSED_BY_ERROR } else { 0 };
        }
    }

    #[cold]
    fn halt(&mut self, how: u64, guard: &str, record: &Record<'_>) {
        if !self.has(STOPPED | how) {
            (self.guard, self.stop_mark) = (label(guard), self.marks);
            self.stop_ts = marks::period(record).map_or(0.0, |(_, ts)| ts);
        }
        self.flags |= how;
    }

    /// Adds a later stretch of the same run.
    pub fn merge(&mut self, later: RunSummary) {
        let halts_sooner = |how| later.has(how) && !self.has(STOPPED | how);
        if halts_sooner(STOPPED) || halts_sooner(WOULD_STOP) {
            self.guard.clone_from(&later.guard);
            (self.stop_mark, self.stop_ts) = (self.marks + later.stop_mark, later.stop_ts);
        }
        if later.has(ENDED) {
            self.pause(later.paused_ts, later.has(PAUSED_BY_ERROR));
        }
        if later.has(OPENED | ENDED) && !self.has(OPENED | ENDED) {
            self.name = later.name;
        }
        if later.flags & IMPORTED != 0 {
            (self.source_id, self.task) = (later.source_id, later.task);
            (self.service, self.format) = (later.service, later.format);
        }
        if !later.outcome.is_empty() {
            self.outcome = later.outcome;
        }
        self.flags |= later.flags & !PAUSED_BY_ERROR;
        self.opened_ts = self.opened_ts.max(later.opened_ts);
        self.period = marks::covering(self.period, later.period);
        self.span_ms = self.span_ms.max(later.span_ms);
        self.steps += later.steps;
        self.llm_calls += later.llm_calls;
        self.unpriced_calls += later.unpriced_calls;
        self.calls_without_usage += later.calls_without_usage;
        self.errors += later.errors;
        self.tokens = self.tokens.saturating_add(later.tokens);
        self.cost = self.cost.plus(later.cost);
        self.loop_events += later.loop_events;
        self.marks += later.marks;
    }

    fn has(&self, any_of: u64) -> bool {
        self.flags & any_of != 0
    }

    pub fn status(&self) -> Status {
        match () {
            () if self.has(STOPPED) => Status::Stopped,
            () if self.has(WOULD_STOP) => Status::WouldStop,
            () if self.has(FAILED) => Status::Error,
            () if self.is_unfinished() => Status::Unfinished,
            () if self.has(PAUSED_BY_ERROR) => Status::Error,
            () => Status::Ok,
        }
    }

    pub fn is_unfinished(&self) -> bool {
        let has_continued = self.paused_ts > 0.0 && self.opened_ts > self.paused_ts;
        self.has(OPENED | CUT_OFF) && (!self.has(ENDED) || has_continued)
    }

    pub fn is_halted(&self) -> bool {
        self.has(STOPPED | WOULD_STOP)
    }

    /// An exception is recorded by each span that it leaves, and often by an event as well.
    pub fn loop_detections(&self) -> u64 {
        self.loop_events.max(self.has(LOOP_RAISED).into())
    }

    /// `None` if it was not recorded.
    pub fn duration_ms(&self) -> Option<f64> {
        let by_clock = self.period.map(|(first, last)| ((last - first) * 1e6).round() / 1e3);
        let ms = if self.span_ms > 0.0 { Some(self.span_ms) } else { by_clock };
        ms.filter(|ms| *ms > 0.0 || !self.has(IMPORTED))
    }

    pub fn format(&self) -> &str {
        if self.format.is_empty() { TRACE } else { &self.format }
    }

    pub fn trace_id(&self) -> &str {
        if self.trace_id.is_empty() { &self.id } else { &self.trace_id }
    }

    /// Writes a length and then that many bytes, for [`RunSummary::read`] in this same process.
    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 2]);
        let (first, last) = self.period.unwrap_or((-1.0, -1.0));
        let wide = [self.key, first.to_bits(), last.to_bits()];
        wide.iter().for_each(|number| out.extend(number.to_le_bytes()));
        let counts = [self.steps, self.llm_calls, self.errors, self.tokens, self.cost.0, self.loop_events];
        let times = [self.stop_ts, self.span_ms, self.opened_ts, self.paused_ts].map(f64::to_bits);
        let others = [self.flags, self.marks, self.stop_mark, self.unpriced_calls, self.calls_without_usage];
        counts.into_iter().chain(others).chain(times).for_each(|number| put_varint(out, number));
        let names = [&self.id, &self.trace_id, &self.name, &self.service, &self.session_id, &self.guard];
        for text in names.into_iter().chain([&self.format, &self.source_id, &self.task, &self.outcome]) {
            put_varint(out, text.len() as u64);
            out.extend(text.as_bytes());
        }
        let length = (out.len() - start - 2) as u16;
        out[start..start + 2].copy_from_slice(&length.to_le_bytes());
    }

    pub fn read(source: &mut impl Read, scratch: &mut Vec<u8>) -> io::Result<Self> {
        let mut length = [0; 2];
        source.read_exact(&mut length)?;
        scratch.resize(u16::from_le_bytes(length).into(), 0);
        source.read_exact(scratch)?;
        Self::decode(scratch).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let mut wide = || Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let (key, first, last) = (wide()?, f64::from_bits(wide()?), f64::from_bits(wide()?));
        let text = |rest: &mut &[u8]| {
            let length = take_varint(rest)? as usize;
            String::from_utf8(rest.split_off(..length)?.to_vec()).ok()
        };
        Some(Self {
            key,
            period: (first >= 0.0).then_some((first, last)),
            steps: take_varint(rest)?,
            llm_calls: take_varint(rest)?,
            errors: take_varint(rest)?,
            tokens: take_varint(rest)?,
            cost: Money(take_varint(rest)?),
            loop_events: take_varint(rest)?,
            flags: take_varint(rest)?,
            marks: take_varint(rest)?,
            stop_mark: take_varint(rest)?,
            unpriced_calls: take_varint(rest)?,
            calls_without_usage: take_varint(rest)?,
            stop_ts: f64::from_bits(take_varint(rest)?),
            span_ms: f64::from_bits(take_varint(rest)?),
            opened_ts: f64::from_bits(take_varint(rest)?),
            paused_ts: f64::from_bits(take_varint(rest)?),
            id: text(rest)?,
            trace_id: text(rest)?,
            name: text(rest)?,
            service: text(rest)?,
            session_id: text(rest)?,
            guard: text(rest)?,
            format: text(rest)?,
            source_id: text(rest)?,
            task: text(rest)?,
            outcome: text(rest)?,
            last_tool: 0,
        })
    }
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

impl Serialize for RunSummary {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("trace_id", self.trace_id())?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("service", &self.service)?;
        for (key, text) in [
            ("session_id", &self.session_id),
            ("source_id", &self.source_id),
            ("task", &self.task),
            ("outcome", &self.outcome),
        ] {
            map.serialize_entry(key, &Some(text).filter(|text| !text.is_empty()))?;
        }
        map.serialize_entry("status", &self.status())?;
        map.serialize_entry("guard", &self.is_halted().then_some(&self.guard))?;
        map.serialize_entry("started", &self.period.map(|(first, _)| first))?;
        map.serialize_entry("duration_ms", &self.duration_ms())?;
        map.serialize_entry("steps", &self.steps)?;
        map.serialize_entry("llm_calls", &self.llm_calls)?;
        map.serialize_entry("errors", &self.errors)?;
        let is_known = |amount: u64| amount > 0 || !self.has(IMPORTED);
        map.serialize_entry("tokens", &is_known(self.tokens).then_some(self.tokens))?;
        map.serialize_entry("cost_usd", &is_known(self.cost.0).then_some(self.cost.usd()))?;
        map.serialize_entry("unpriced_calls", &self.unpriced_calls)?;
        map.serialize_entry("calls_without_usage", &self.calls_without_usage)?;
        // What a second pass needs to find the run's timeline, and the part of it that matters.
        let focus = if self.is_halted() { self.stop_mark } else { self.marks };
        map.serialize_entry("_locator", &(self.key, self.marks, focus))?;
        map.end()
    }
}
