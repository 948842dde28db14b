//! Reads a response's body as it passes.

use super::apis::Api;
use super::as_text;
use super::framing::Framing;
use super::reply::{Billing, Reply, ReplyBuilder};
use super::request::{Edits, Headers, Request};
use super::retry;
use super::streamed::{Channel, Streamed};
use crate::json::Outline;
use crate::prices::Tier;

/// Statuses of a proxy or client that timed out. The model may have gone on, and been billed.
const TIMEOUT_STATUSES: [u16; 4] = [408, 499, 504, 524];
/// An error's cause is near its start.
const LONGEST_ERROR: usize = 1 << 16;

enum Body {
    /// Nothing but spaces has come. True if a stream is expected.
    Unknown(bool),
    Whole,
    Stream(Framing),
    Error(u16),
    /// Sound, or anything else that says nothing of its cost.
    Opaque,
}

pub struct Reader {
    api: &'static dyn Api,
    body: Body,
    draft: ReplyBuilder,
    /// The bytes that are yet to be read, and how far a frame's end has been looked for in them.
    pending: Vec<u8>,
    searched: usize,
    capped: bool,
    asked_for_usage: bool,
    noted: bool,
}

impl Reader {
    pub(super) fn new(request: &Request, status: u16, headers: Headers<'_>, edits: &Edits) -> Self {
        let mut draft = ReplyBuilder::default();
        let body = if (200..300).contains(&status) {
            let factors = &request.factors;
            // A provider may ignore a request for a cheaper tier, so only its reply earns the discount.
            draft.tier = Some(factors.tier).filter(|&tier| tier != Tier::Flex);
            (draft.regional, draft.media) = (factors.regional, factors.media);
            request.codec.prepare(request, headers, &mut draft);
            let is_stream = |kind: String| {
                ["event-stream", "eventstream", "ndjson"].iter().any(|name| kind.contains(name))
            };
            Body::Unknown(request.stream || headers("content-type").is_some_and(is_stream))
        } else {
            if !TIMEOUT_STATUSES.contains(&status) {
                draft.reply.billing = Billing::Nothing;
            }
            if retry::STATUSES.contains(&status) {
                draft.reply.retry_after_ns = retry::in_headers(headers);
            }
            Body::Error(status)
        };
        Self {
            api: request.codec,
            body,
            draft,
            pending: Vec::new(),
            searched: 0,
            capped: edits.output_cap.is_some(),
            asked_for_usage: edits.ask_for_usage && request.lacks_usage_option,
            noted: !edits.notes.is_empty(),
        }
    }

    /// Takes the next bytes of the decompressed body, and appends to `out` what the caller is to see: the whole
    /// events of a stream, without a usage event that only we asked for, and any other body as it comes.
    /// Calls `text` with each piece of text that the model streams.
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<u8>, text: &mut dyn FnMut(Channel, &str)) {
        if let Body::Unknown(streams) = self.body {
            let rest = bytes.trim_ascii_start();
            out.extend_from_slice(&bytes[..bytes.len() - rest.len()]);
            bytes = rest;
            self.body = match rest.first() {
                None => return,
                Some(&byte) if streams => {
                    self.draft.streamed = Some(Streamed::default());
                    Body::Stream(Framing::starting_with(byte))
                }
                Some(b'{' | b'[' | 0xef) => Body::Whole,
                Some(_) => Body::Opaque,
            };
        }
        match self.body {
            Body::Stream(_) => return self.feed_stream(bytes, out, text),
            Body::Whole => self.pending.extend_from_slice(bytes),
            Body::Error(_) => self.pending.extend(bytes.iter().take(LONGEST_ERROR - self.pending.len())),
            Body::Unknown(_) | Body::Opaque => {}
        }
        out.extend_from_slice(bytes);
    }

    fn feed_stream(&mut self, bytes: &[u8], out: &mut Vec<u8>, text: &mut dyn FnMut(Channel, &str)) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(bytes);
        let mut rest = &pending[..];
        while let Body::Stream(framing) = &mut self.body
            && let Some(length) = framing.frame(rest, &mut self.searched)
        {
            self.read_frame(&rest[..length], out);
            rest = &rest[length..];
            if let Some(streamed) = &mut self.draft.streamed {
                streamed.pieces().for_each(|(channel, piece)| text(channel, piece));
                streamed.clear();
            }
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
    }

    fn read_frame(&mut self, frame: &[u8], out: &mut Vec<u8>) {
        let Body::Stream(framing) = &self.body else { return };
        let mut hidden = None;
        let is_sound = framing.payloads(frame, |payload| {
            let was_read = read(self.api, payload, &mut self.draft);
            let only_usage = std::mem::take(&mut self.draft.only_usage);
            hidden = Some(hidden.unwrap_or(self.asked_for_usage) && only_usage);
            was_read
        });
        self.draft.has_unreadable_part |= !is_sound;
        self.draft.conclude(self.api);
        if hidden != Some(true) {
            out.extend_from_slice(frame);
        }
    }

    /// The body has ended.
    pub fn end(&mut self, out: &mut Vec<u8>) {
        let pending = std::mem::take(&mut self.pending);
        match self.body {
            Body::Error(status) => self.read_error(status, &as_text(&pending).to_ascii_lowercase()),
            Body::Stream(Framing::Aws) => {
                self.draft.has_unreadable_part |= !pending.is_empty();
                out.extend_from_slice(&pending);
            }
            Body::Stream(_) => self.read_frame(&pending, out),
            Body::Whole if read(self.api, &pending, &mut self.draft) => self.draft.finish(),
            _ => {}
        }
        self.draft.end_of_body();
        if !matches!(self.body, Body::Error(_)) {
            if matches!(self.body, Body::Stream(_)) {
                self.api.end(&mut self.draft);
            }
            self.draft.conclude(self.api);
            self.body = Body::Opaque;
        }
    }

    fn read_error(&mut self, status: u16, error: &str) {
        let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
        let reply = &mut self.draft.reply;
        if retry::STATUSES.contains(&status) {
            reply.retry_after_ns = reply.retry_after_ns.or_else(|| retry::in_error(error));
        } else if status == 400 && says(&["\"content_filter\"", "responsibleaipolicyviolation"]) {
            reply.billing = Billing::InputAtMost;
        } else if matches!(status, 400 | 413 | 422) {
            let is_strict =
                says(&["extra", "unknown", "unrecognized", "unsupported", "unexpected", "additional prop"]);
            reply.blames_edit |= self.noted
                || (self.capped && (is_strict || says(&["token", "context", "length", "num_predict"])))
                || (self.asked_for_usage && (is_strict || says(&["stream_options", "include_usage"])));
            let of_size =
                ["context length", "context window", "context size", "too large", "less than or equal"];
            reply.cap_is_too_large |= self.capped && says(&of_size);
        }
    }

    /// The reply so far.
    pub fn reply(&self) -> &Reply {
        &self.draft.reply
    }
}

/// False if `json` is not JSON.
fn read(api: &dyn Api, json: &[u8], draft: &mut ReplyBuilder) -> bool {
    if json == b"[DONE]" {
        draft.finish();
        return true;
    }
    let text = as_text(json);
    let Some(outline) = Outline::parse(&text) else {
        return false;
    };
    for event in outline.root().one_or_many() {
        draft.failed |= event.get("error").is_truthy();
        api.read_reply(event, draft);
    }
    true
}
