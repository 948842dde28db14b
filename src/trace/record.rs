//! One line of a trace, as `docs/trace-format.md` describes it.

use super::encode::{self, NAME_BYTES};
use super::escape::hex_digits;
use super::ids::{self, Ids};
use crate::base::money::Money;
use crate::base::value::Value;
use crate::digest::fingerprint;
use crate::prices::{Tier, Usage};

pub const VERSION: u32 = 1;

/// How every line begins. The space is room for [`super::file`] to repair a torn line.
pub const OPENING: &[u8; 2] = b"{ ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Start,
    End,
    Event,
}

/// What all the records of one tracer share, encoded once.
#[derive(Clone)]
pub struct RecordSettings {
    head: Vec<u8>,
    tail: Vec<u8>,
    /// False leaves out arguments, results and the text of errors.
    pub content: bool,
    pub max_value_bytes: usize,
}

impl RecordSettings {
    pub fn new<V: Value>(
        service: &[u8],
        session_id: Option<&[u8]>,
        metadata: Option<&V>,
        content: bool,
        max_value_bytes: usize,
    ) -> Self {
        let mut head = [OPENING, format!("\"v\":{VERSION},\"service\":").as_bytes()].concat();
        encode::text(&mut head, service, NAME_BYTES);
        let mut tail = Fields(Vec::new());
        if let Some(session_id) = session_id {
            tail.name("session_id", session_id);
        }
        if let Some(metadata) = metadata {
            encode::object(tail.key("metadata"), metadata, max_value_bytes);
        }
        Self { head, tail: tail.0, content, max_value_bytes }
    }
}

/// Why a span or a step failed.
#[derive(Clone)]
pub struct Failure {
    pub type_name: String,
    pub message: Vec<u8>,
    /// The guard's name and code, if a guard raised it.
    pub guard: Option<(Option<String>, String)>,
}

/// What a model call or a step used.
#[derive(Clone, Default)]
pub struct Spending {
    pub model: Option<String>,
    pub provider: Option<String>,
    /// A JSON object.
    pub usage: Option<Vec<u8>>,
    /// `None` if the price is unknown.
    pub cost: Option<Money>,
    pub estimated: bool,
}

/// [`Spending::usage`] of a call that used nothing.
pub const NO_USAGE: &[u8] = br#"{"total_tokens":0}"#;

/// A usage as the JSON object of [`Spending::usage`].
pub fn usage(usage: &Usage) -> Vec<u8> {
    let mut json = Fields(Vec::with_capacity(128));
    json.braced(|fields| {
        usage.fields().for_each(|(key, count)| fields.count(key, count));
        if usage.tier != Tier::Standard {
            fields.name("service_tier", usage.tier.name().as_bytes());
        }
        fields.count("total_tokens", usage.tokens());
    });
    json.0
}

/// The members of a JSON object, each written after a comma.
pub struct Fields(Vec<u8>);

impl Fields {
    /// Starts a member, whose value the caller appends.
    #[inline]
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
        &mut self.0
    }

    pub fn name(&mut self, key: &str, name: &[u8]) {
        encode::text(self.key(key), name, NAME_BYTES);
    }

    pub fn count(&mut self, key: &str, count: u64) {
        encode::integer(self.key(key), count);
    }

    pub fn number(&mut self, key: &str, number: Option<f64>) {
        match number {
            Some(number) => encode::float(self.key(key), number),
            None => self.null(key),
        }
    }

    /// A member that is `true`, and absent otherwise.
    pub fn flag(&mut self, key: &str) {
        self.key(key).extend_from_slice(b"true");
    }

    #[inline]
    pub fn null(&mut self, key: &str) {
        self.key(key).extend_from_slice(b"null");
    }

    #[inline]
    fn hex<const N: usize>(&mut self, key: &str, bytes: [u8; N]) {
        let out = self.key(key);
        out.push(b'"');
        for word in bytes.as_chunks().0 {
            out.extend_from_slice(&hex_digits(u32::from_be_bytes(*word)));
        }
        out.push(b'"');
    }

    /// A member that is an object, of at least one member.
    pub fn object(&mut self, key: &str, members: impl FnOnce(&mut Fields)) {
        self.key(key);
        self.braced(members);
    }

    fn end_line(mut self, settings: &RecordSettings) -> Vec<u8> {
        self.0.extend_from_slice(&settings.tail);
        self.0.extend_from_slice(b"}\n");
        self.0
    }

    fn braced(&mut self, members: impl FnOnce(&mut Fields)) {
        let first_comma = self.0.len();
        members(self);
        self.0[first_comma] = b'{';
        self.0.push(b'}');
    }
}

/// What differs from one record to the next, apart from its data and optional fields.
pub struct Record<'a> {
    pub phase: Phase,
    pub ids: &'a Ids,
    pub name: &'a [u8],
    pub duration_ms: Option<f64>,
    pub failure: Option<&'a Failure>,
    pub spending: Option<&'a Spending>,
}

impl<'a> Record<'a> {
    pub fn new(phase: Phase, ids: &'a Ids, name: &'a [u8]) -> Self {
        Self { phase, ids, name, duration_ms: None, failure: None, spending: None }
    }

    /// The line, with its line break. `more` adds fields.
    pub fn line<V: Value>(
        &self,
        settings: &RecordSettings,
        data: Option<&V>,
        more: impl FnOnce(&mut Fields),
    ) -> Vec<u8> {
        let mut fields = self.common_fields(settings, data);
        more(&mut fields);
        fields.end_line(settings)
    }

    /// Apart from [`Self::line`], so that it is not compiled again for each caller's closure.
    #[inline(never)]
    fn common_fields<V: Value>(&self, settings: &RecordSettings, data: Option<&V>) -> Fields {
        let mut fields = Fields(Vec::with_capacity(768));
        fields.0.extend_from_slice(&settings.head);
        fields.0.extend_from_slice(match self.phase {
            Phase::Start => br#","kind":"span","phase":"start""#,
            Phase::End => br#","kind":"span","phase":"end""#,
            Phase::Event => br#","kind":"event","phase":"emit""#,
        });
        fields.hex("trace_id", self.ids.trace.to_be_bytes());
        fields.hex("run_id", self.ids.run.to_be_bytes());
        fields.hex("span_id", self.ids.span.to_be_bytes());
        match self.ids.parent {
            Some(parent) => fields.hex("parent_id", parent.to_be_bytes()),
            None => fields.null("parent_id"),
        }
        fields.name("name", self.name);
        fields.number("ts", Some(ids::now_us() as f64 / 1e6));
        fields.number("duration_ms", self.duration_ms);
        match data {
            Some(data) => encode::object(fields.key("data"), data, settings.max_value_bytes),
            None => fields.key("data").extend_from_slice(b"{}"),
        }
        match self.failure {
            Some(failure) => fields.object("error", |error| failure.write(error, settings)),
            None => fields.null("error"),
        }
        fields.number("cost_usd", self.spending.and_then(|spending| spending.cost).map(Money::usd));
        if let Some(spending) = self.spending {
            spending.write(&mut fields);
        }
        fields
    }
}

impl Failure {
    /// What guards are shown of a failed step that has no other result.
    pub fn as_result(&self) -> String {
        format!("{}: {}", self.type_name, String::from_utf8_lossy(&self.message))
    }

    fn write(&self, error: &mut Fields, settings: &RecordSettings) {
        error.name("type", self.type_name.as_bytes());
        let message = if settings.content || self.guard.is_some() { &self.message[..] } else { b"" };
        encode::text(error.key("message"), message, settings.max_value_bytes);
        if let Some((guard, code)) = &self.guard {
            match guard {
                Some(guard) => error.name("guard", guard.as_bytes()),
                None => error.null("guard"),
            }
            error.name("code", code.as_bytes());
        }
    }
}

impl Spending {
    /// What a step has reported by itself, if anything.
    pub fn of(tokens: u64, cost: Money) -> Option<Self> {
        let usage = (tokens > 0).then(|| format!("{{\"total_tokens\":{tokens}}}").into_bytes());
        let cost = Some(cost).filter(|cost| *cost > Money::ZERO);
        (usage.is_some() || cost.is_some()).then(|| Self { usage, cost, ..Self::default() })
    }

    fn write(&self, fields: &mut Fields) {
        for (key, name) in [("model", &self.model), ("provider", &self.provider)] {
            if let Some(name) = name {
                fields.name(key, name.as_bytes());
            }
        }
        if let Some(usage) = &self.usage {
            fields.key("usage").extend_from_slice(usage);
        }
        if self.estimated {
            fields.flag("estimated");
        }
    }
}

/// What a record says of a tool call, besides its arguments.
pub struct StepFields<'a, V> {
    /// `step` in a step's own record, and `of_step` in a later one.
    pub number: Option<(&'static str, u64)>,
    pub args: Option<&'a V>,
    pub result: Option<&'a V>,
}

impl<V: Value> StepFields<'_, V> {
    pub fn write(&self, fields: &mut Fields, settings: &RecordSettings) {
        if let Some((key, number)) = self.number {
            fields.count(key, number);
        }
        if let Some(args) = self.args {
            fields.hex("args_hash", fingerprint(args).to_be_bytes());
        }
        if let Some(result) = self.result {
            if settings.content {
                encode::value(fields.key("result"), result, settings.max_value_bytes);
            }
            fields.hex("result_hash", fingerprint(result).to_be_bytes());
        }
    }
}
