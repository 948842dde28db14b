//! The fields of a span that replay needs.

use super::messages::{ModelInput, Reply};
use crate::prices::Totals;
use crate::recordings::Content;
use crate::recordings::formats::input_with_cache;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SpanKind {
    /// An update of a span need not say.
    #[default]
    Unknown,
    Model,
    Tool,
    /// An agent, a chain or the like, which may repeat the usage of what it holds.
    Group,
}

/// Ids are hashes, and zero where absent.
#[derive(Default)]
pub struct Span {
    pub id: u64,
    pub parent: u64,
    pub work: SpanKind,
    /// For a tool, the tool's name if `names_tool`, and otherwise a label that may hold it.
    pub name: String,
    pub names_tool: bool,
    pub started: Option<f64>,
    pub ended: Option<f64>,
    pub failed: bool,
    /// The id of the tool call, or of the model's response.
    pub call_id: u64,
    pub args: Option<Content>,
    pub result: Option<Content>,
    pub model: String,
    pub tokens: Option<Totals>,
    pub cost_usd: Option<f64>,
    pub input: ModelInput,
    pub reply: Reply,
}

impl Span {
    /// Takes what this span lacks from another record of the same work.
    pub fn fill(&mut self, other: Self) {
        if self.work == SpanKind::Unknown {
            self.work = other.work;
        }
        if self.name.is_empty() || (other.names_tool && !self.names_tool) {
            (self.name, self.names_tool) = (other.name, other.names_tool);
        }
        if self.model.is_empty() {
            self.model = other.model;
        }
        if self.call_id == 0 {
            self.call_id = other.call_id;
        }
        if self.input.is_empty() {
            self.input = other.input;
        }
        self.reply.fill(other.reply);
        (self.started, self.ended) = (self.started.or(other.started), self.ended.or(other.ended));
        (self.args, self.result) = (self.args.take().or(other.args), self.result.take().or(other.result));
        (self.tokens, self.cost_usd) = (self.tokens.or(other.tokens), self.cost_usd.or(other.cost_usd));
        self.failed |= other.failed;
    }

    /// The message stands for the result of a tool that gave none.
    pub fn fail(&mut self, message: &str) {
        self.failed = true;
        if self.work != SpanKind::Group && self.result.is_none() {
            self.result = recorded(Content::text(message));
        }
    }

    /// Zeros mean that nothing was recorded.
    pub fn set_usage(&mut self, mut tokens: Totals, cost_usd: Option<f64>) {
        tokens.input = input_with_cache(tokens.input, tokens.cache_read, tokens.cache_write);
        self.tokens = (tokens.input > 0 || tokens.output > 0).then_some(tokens);
        self.cost_usd = cost_usd.filter(|usd| *usd > 0.0);
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let texts =
            self.name.len() + self.model.len() + size(self.args.as_ref()) + size(self.result.as_ref());
        size_of::<Self>() + texts + self.input.bytes() + self.reply.bytes()
    }
}

pub(super) fn size(content: Option<&Content>) -> usize {
    content.map_or(0, |content| content.as_str().len())
}

/// `None` for what producers write in place of content that they leave out.
pub fn recorded(content: Content) -> Option<Content> {
    (!is_left_out(content.as_str())).then_some(content)
}

pub(super) fn is_left_out(text: &str) -> bool {
    ["", "null", "__REDACTED__", "[REDACTED]", "<redacted>", "<not specified>", "redacted-by-litellm"]
        .iter()
        .any(|mark| mark.eq_ignore_ascii_case(text))
}
