//! A request to a model, whichever API it is for.

use super::apis::{self, Api, HttpRequest};
use super::cost::{CostFactors, WorstCase};
use super::history::{History, Part, ToolResult};
use super::reader::Reader;
use super::reply::Reply;
use super::splice::Splices;
use super::target::Target;
use super::{MOST_TOKENS, as_text};
use crate::base::value::Value;
use crate::json::{Node, Outline};
use crate::prices;
use crate::prompt::PromptSize;

/// Gives a header by its name in lower case.
pub type Headers<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Generation,
    Embedding,
    /// Images, sound, video, ranking and whatever else is paid for and has no conversation.
    Media,
    /// A batch's input file. It is free, but its reply names a file whose worst case this request gives.
    Upload,
    /// A batch or a background response. `file` is the upload that holds its requests, if one does.
    StartJob {
        file: Option<String>,
    },
    /// Polling, cancelling or fetching results, all of which are free.
    ReadJob {
        id: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edits {
    pub output_cap: Option<u64>,
    pub ask_for_usage: bool,
    /// Each goes after the message with this index in [`History::hashes`]. The indexes ascend.
    pub notes: Vec<(usize, String)>,
}

#[derive(Clone)]
pub struct Request {
    pub api: &'static str,
    pub provider: &'static str,
    /// As asked for.
    pub model: String,
    pub kind: Kind,
    pub stream: bool,
    pub history: History,
    /// The API takes an output cap.
    pub can_cap: bool,
    /// Sending it twice does no more than cost twice.
    can_repeat: bool,
    /// A note may follow the last message, and losing it later would not make the provider reject the rest.
    pub can_note: bool,
    /// The stream reports usage only if it is asked to, and the server is not known to reject the option.
    pub lacks_usage_option: bool,
    /// It has `"stream_options": null`, which says nothing, and which those servers reject too.
    pub has_null_usage_option: bool,
    pub(super) codec: &'static dyn Api,
    pub(super) factors: CostFactors,
}

/// Judges by the method and URL alone. False means that the request is surely not for a model.
pub fn may_be_model_call(method: &str, url: &str) -> bool {
    let target = Target::new(method, url);
    (target.is_post || target.is_get) && apis::ALL.iter().any(|api| api.serves(&target))
}

/// `None` for anything that is neither a paid call nor the reading of a job.
pub fn read_request(method: &str, url: &str, headers: Headers<'_>, body: &[u8]) -> Option<Request> {
    let target = Target::new(method, url);
    let text = if body.starts_with(b"--") { "".into() } else { as_text(body) };
    let outline = Outline::parse(&text);
    let sent = HttpRequest {
        target,
        headers,
        bytes: body,
        body: outline.as_ref().map_or(Node::NULL, Outline::root),
    };
    apis::read_request(&sent)
}

impl Request {
    /// What is the same for every API. The caller adds the rest.
    pub(super) fn new(
        codec: &'static dyn Api,
        (provider, api): (&'static str, &'static str),
        model: &str,
        sent: &HttpRequest<'_>,
    ) -> Self {
        let prompt =
            PromptSize::of(&sent.body).unwrap_or_else(|| PromptSize::of_text(sent.body.text().as_bytes()));
        let factors = CostFactors {
            seller: Some(provider.into()),
            url: sent.target.url.into(),
            regional: prices::is_regional(sent.target.url),
            deployment: sent.target.after("/deployments/").map(Into::into),
            prompt,
            ..CostFactors::default()
        };
        let mut request = Self {
            history: History::read(codec, codec.messages(sent.body)),
            stream: sent.body.get("stream").is_true(),
            can_repeat: !super::effects::has_effects(sent.body),
            ..Self::bare(codec, (provider, api), model, factors)
        };
        if apis::is_at_ollama(sent) {
            request.run_at_ollama(&sent.target);
        }
        request
    }

    fn bare(
        codec: &'static dyn Api,
        names: (&'static str, &'static str),
        model: &str,
        factors: CostFactors,
    ) -> Self {
        Self {
            provider: names.0,
            api: names.1,
            model: model.into(),
            kind: Kind::Generation,
            stream: false,
            history: History::default(),
            can_cap: true,
            can_repeat: false,
            can_note: false,
            lacks_usage_option: false,
            has_null_usage_option: false,
            codec,
            factors: CostFactors { writes_cache: true, ..factors },
        }
    }

    /// A call that a framework's adapter describes. `None` if the prompt is nested too deeply.
    pub fn declared(
        model: &str,
        provider: Option<&str>,
        prompt: &impl Value,
        max_output_tokens: Option<u64>,
    ) -> Option<Self> {
        let factors = CostFactors {
            seller: provider.map(Into::into),
            is_local: provider.is_some_and(|name| name.starts_with("ollama")) && !model.ends_with("cloud"),
            prompt: PromptSize::of(prompt)?,
            cap: max_output_tokens.map(|cap| cap.min(MOST_TOKENS)),
            ..CostFactors::default()
        };
        Some(Self::bare(apis::ALL[0], ("call", "chat"), model, factors))
    }

    /// Makes it a request that has no output to pay for.
    pub(super) fn into_embedding(self) -> Self {
        Self { kind: Kind::Embedding, ..self.into_media(0) }
    }

    /// Makes it a request without a conversation, whose output cannot be capped.
    pub(super) fn into_media(mut self, output_tokens: u64) -> Self {
        (self.kind, self.stream, self.history) = (Kind::Media, false, History::default());
        (self.can_cap, self.factors.cap) = (false, Some(output_tokens.min(MOST_TOKENS)));
        self
    }

    /// A request that reads the job `id`.
    pub(super) fn reading(
        codec: &'static dyn Api,
        names: (&'static str, &'static str),
        id: &str,
        sent: &HttpRequest<'_>,
    ) -> Self {
        // Prices are looked up and cached by the URL.
        let url = sent.target.url.rsplit_once(id).map_or("", |(before, _)| before);
        let mut request =
            Self::new(codec, names, "", &HttpRequest { target: Target { url, ..sent.target }, ..*sent });
        (request.kind, request.can_cap) = (Kind::ReadJob { id: id.into() }, false);
        request.factors.known = Some(WorstCase { outputs: 1, ..WorstCase::default() });
        request
    }

    /// Ollama's server passes on models whose names end in `cloud`, and runs the others itself.
    pub(super) fn run_at_ollama(&mut self, target: &Target<'_>) {
        (self.provider, self.factors.seller) = ("ollama", Some("ollama".into()));
        self.factors.is_local = !target.is_at("ollama.com") && !self.model.ends_with("cloud");
    }

    /// The result of a call, wherever it lies in `body`. [`History::results`] lacks those of a reply's earlier
    /// calls if the client puts each result straight after its call, as some do in the Responses API.
    pub fn result_of(&self, body: &[u8], call_id: &str) -> Option<ToolResult> {
        let (text, mut found) = (as_text(body), None);
        let outline = Outline::parse(&text)?;
        for message in self.codec.messages(outline.root()).items() {
            self.codec.read_message(message, &mut |part| match part {
                Part::Result { id, content, failed, .. } if id == call_id => found = Some((content, failed)),
                _ => {}
            });
        }
        found.map(|(content, failed)| ToolResult {
            call_id: call_id.into(),
            content: content.text().into(),
            failed,
        })
    }

    /// The output cap that the request has.
    pub fn output_cap(&self) -> Option<u64> {
        self.factors.cap
    }

    /// Whether it can be sent again with no effect on its caller or its provider, other than the cost.
    pub fn can_be_resent(&self) -> bool {
        let uses_server_tools = self.factors.tool_uses + self.factors.searches > 0;
        self.can_repeat && !uses_server_tools && !self.stream && matches!(self.kind, Kind::Generation)
    }

    /// `stored_history_tokens` is the size of what the provider keeps under `history.stored_under`.
    pub fn worst_case(&self, stored_history_tokens: u64) -> WorstCase {
        let mut worst = self.factors.worst_case(&self.model, stored_history_tokens);
        if self.kind == Kind::Media && worst.usd_per_output_token == 0.0 {
            worst.output_tokens = 0;
        }
        if !self.can_cap {
            worst.least_output_tokens = worst.output_tokens;
        }
        worst
    }

    /// `body` must be the one that was read. An edit that the API cannot take is left out.
    pub fn edit(&self, body: &[u8], edits: &Edits) -> Vec<u8> {
        let text = as_text(body);
        let Some(outline) = Outline::parse(&text) else { return body.into() };
        let (root, mut splices) = (outline.root(), Splices::default());
        if let Some(cap) = edits.output_cap.filter(|_| self.can_cap) {
            self.codec.cap(self, root, cap, &mut splices);
        }
        if edits.ask_for_usage && self.lacks_usage_option {
            splices.set(root, &["stream_options", "include_usage"], "true");
        } else if self.has_null_usage_option {
            splices.remove(root, "stream_options");
        }
        let mut notes = edits.notes.chunk_by(|one, other| one.0 == other.0).peekable();
        let messages = Some(self.codec.messages(root)).filter(|all| all.is_array() || all.as_str().is_some());
        for (index, message) in messages.into_iter().flat_map(Node::one_or_many).enumerate() {
            if let Some(notes) = notes.next_if(|notes| notes[0].0 == index) {
                let notes: Vec<_> = notes.iter().map(|(_, note)| note.as_str()).collect();
                self.codec.note(self, message, &notes.join("\n\n"), &mut splices);
            }
        }
        splices.apply(body)
    }

    /// `edits` are those that the request was sent with.
    pub fn reader(&self, status: u16, headers: Headers<'_>, edits: &Edits) -> Reader {
        Reader::new(self, status, headers, edits)
    }

    /// The model whose price [`Self::cost`] goes by.
    pub fn billed_model<'a>(&'a self, reply: &'a Reply) -> &'a str {
        self.factors.billed_as(&self.model, reply.served_model.as_deref()).0
    }

    /// The dollars for `reply.usage`. `None` if there is none, or its price is unknown.
    pub fn cost(&self, reply: &Reply) -> Option<f64> {
        self.factors.cost(&self.model, reply.served_model.as_deref(), reply.usage.as_ref()?)
    }
}
