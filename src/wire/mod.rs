//! Reads and edits what model APIs send and receive, as bytes. Nothing here does I/O.
//!
//! Each API has a file in `apis`, which says where its bodies keep things. The rest is shared.

mod apis;
mod cost;
mod effects;
mod framing;
mod history;
mod multipart;
mod reader;
mod reply;
mod request;
mod retry;
mod splice;
mod streamed;
mod target;
#[cfg(test)]
mod tests;

pub use apis::{read_recorded, read_recorded_chat, read_recorded_converse, read_recorded_gemini};
pub use cost::WorstCase;
pub use history::{History, Part, Role, ToolResult};
pub use reader::Reader;
pub use reply::{Billing, Choice, Reply, ToolCall};
pub use request::{Edits, Headers, Kind, Request, may_be_model_call, read_request};
pub use streamed::{Channel, Streamed};

use std::borrow::Cow;

use crate::json::Node;

/// Larger counts in a request are read as this one, which keeps their products in range.
const MOST_TOKENS: u64 = 1_000_000_000;

/// A request's number. Servers that coerce types take `"100"` and `100.0` too.
fn count(value: Node<'_>) -> Option<u64> {
    let number: f64 = value.plain_text().trim().parse().ok()?;
    (number >= 0.0).then(|| (number.ceil() as u64).min(MOST_TOKENS))
}

/// A string that is not empty.
fn name(value: Node<'_>) -> Option<String> {
    value.as_str().filter(|name| !name.is_empty()).map(Into::into)
}

/// `bytes` with a question mark for each one that is not UTF-8, so that offsets stay true.
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect()
    })
}
