//! The shapes that one message can have. Many formats hold messages, in whichever shape their producer used.

mod bedrock;
mod dialogue;
pub mod gemini;
pub mod hermes;
pub mod inspect;
mod langchain;
mod message;
mod providers;
mod pydantic_ai;
mod sharegpt;
pub mod unread;
mod vercel;

pub use dialogue::Dialogue;
pub use message::{Item, Message};
use unread::Unread;

use super::Transcript;
use crate::json::{Node, ParseError};

/// The name for messages that several dialects would write alike.
pub const PLAIN: &str = "messages";
/// What else a conversation's format can be called.
pub const NAMES: &str = "adk anthropic bedrock gemini hermes langchain openai-chat openai-responses pydantic-ai sharegpt vercel-ai";

pub struct Dialect {
    recognises: fn(Node<'_>) -> bool,
    parse: fn(Node<'_>) -> Result<Message<'_>, Unread>,
}

/// The first that recognises a message reads it.
const ALL: &[&Dialect] = &[
    &pydantic_ai::DIALECT,
    &langchain::DIALECT,
    &sharegpt::DIALECT,
    &vercel::DIALECT,
    &gemini::DIALECT,
    &gemini::ADK,
    &bedrock::DIALECT,
    &inspect::DIALECT,
    &providers::DIALECT,
];

pub fn of(message: Node<'_>) -> Option<&'static Dialect> {
    ALL.iter().copied().find(|dialect| (dialect.recognises)(message))
}

/// A message of any dialect. A plain string is the user's.
pub fn parse(message: Node<'_>) -> Result<Message<'_>, Unread> {
    match (of(message), message.as_str()) {
        (Some(dialect), _) => (dialect.parse)(message),
        (None, Some(text)) => Ok(Message::of(PLAIN, vec![Item::prompt(text)])),
        (None, None) => Err(Unread::unknown_role(message)),
    }
}

/// Adds a message of any dialect to a run. Where it fails for a call, it also rejects the run.
pub fn read(message: Node<'_>, run: &mut Transcript) -> Result<(), ParseError> {
    match parse(message) {
        Ok(message) => {
            message.add_to(run);
            Ok(())
        }
        Err(unread) => {
            if unread == Unread::Call {
                run.reject();
            }
            Err(ParseError::new(unread.reason()))
        }
    }
}
