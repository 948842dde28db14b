mod conversations;
mod holds;
mod jobs;
mod outcomes;
mod properties;
mod seeded;

use serde_json::{Value, json};

use self::properties::{no_headers, read};
use super::*;

const CHAT: &str = "https://api.openai.com/v1/chat/completions";
const RESPONSES: &str = "https://api.openai.com/v1/responses";
const MESSAGES: &str = "https://api.anthropic.com/v1/messages?beta=true";
const GEMINI: &str =
    "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent";
const CONVERSE: &str =
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-pro-v1%3A0/converse";

fn post(url: &str, body: &Value) -> Request {
    read_request("POST", url, &no_headers, body.to_string().as_bytes()).expect("a model call")
}

fn edited(url: &str, body: &Value, edits: &Edits) -> Value {
    serde_json::from_slice(&post(url, body).edit(body.to_string().as_bytes(), edits)).unwrap()
}

fn capped_at(tokens: u64) -> Edits {
    Edits { output_cap: Some(tokens), ..Edits::default() }
}

/// A stream of server-sent events. A string, such as `[DONE]`, is sent without quotes.
fn events(events: &[Value]) -> Vec<u8> {
    let data = |event: &Value| event.as_str().map_or_else(|| event.to_string(), Into::into);
    events.iter().flat_map(|event| format!("data: {}\n\n", data(event)).into_bytes()).collect()
}

/// A frame of an AWS event stream. Its checksums are zero, as only the client checks them.
fn aws_frame(event: &str, payload: &Value) -> Vec<u8> {
    let headers = [
        b"\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00",
        &[event.len() as u8][..],
        event.as_bytes(),
    ]
    .concat();
    let payload = payload.to_string().into_bytes();
    let lengths =
        [16 + headers.len() + payload.len(), headers.len(), 0].map(|length| (length as u32).to_be_bytes());
    [lengths.concat(), headers, payload, vec![0; 4]].concat()
}

/// The frame in which Bedrock's `InvokeModel` wraps one of the model's own events.
fn bedrock_chunk(event: &Value) -> Vec<u8> {
    aws_frame("chunk", &json!({"bytes": base64(event.to_string().as_bytes())}))
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let letters = bytes.chunks(3).flat_map(|group| {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | usize::from(*group.get(at).unwrap_or(&0)));
        (0..4).map(move |at| if at > group.len() { '=' } else { DIGITS[bits >> (18 - 6 * at) & 63].into() })
    });
    letters.collect()
}

fn form(fields: &[(&str, &[u8])]) -> Vec<u8> {
    let field = |&(name, content): &(&str, &[u8])| {
        let head =
            format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"; filename=\"a\"\r\n\r\n");
        [head.as_bytes(), content, b"\r\n"].concat()
    };
    fields.iter().flat_map(field).chain(*b"--edge--\r\n").collect()
}

/// Registers a model with these rates, and returns its name.
fn register_model<'a>(name: &'a str, rates: &[(&str, f64)]) -> &'a str {
    let rates: Value = rates.iter().map(|&(unit, price)| (unit, json!([[0, price]]))).collect();
    crate::prices::register(&[(name.into(), None, json!({"periods": [{"rates": rates}]}).to_string())])
        .unwrap();
    name
}

fn claude_in_regions() -> &'static str {
    register_model("claude-in-regions", &[("input", 5.0), ("output", 25.0)])
}

fn hold_usd(request: &Request) -> f64 {
    let worst = request.worst_case(0);
    assert_eq!(worst.unpriced, None);
    worst.fixed_usd + (worst.output_tokens * worst.outputs) as f64 * worst.usd_per_output_token
}

#[track_caller]
fn assert_near(dollars: f64, expected: f64) {
    assert!((dollars - expected).abs() <= expected * 0.01, "{dollars} is not {expected}");
}

fn reply_to(request: &Request, body: impl AsRef<[u8]>) -> Reply {
    read(request.reader(200, &no_headers, &Edits::default()), [body.as_ref()]).0
}

fn tokens(reply: &Reply) -> (u64, u64) {
    let totals = reply.usage.as_ref().expect("usage").totals();
    (totals.input, totals.output)
}

fn hi() -> Value {
    json!([{"role": "user", "content": "Hi"}])
}

/// `body` with the members of `more` added or replaced.
fn with(body: &Value, more: Value) -> Value {
    let mut body = body.clone();
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}
