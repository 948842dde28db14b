//! The arguments or the result of a recorded call, as the recording has them.

use jiter::JsonValue;

use crate::json::{Node, Raw, without_lone_surrogates};

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    /// The text of any other JSON value.
    Json(String),
}

impl Content {
    /// A value as it stands.
    pub fn exact(value: Node<'_>) -> Self {
        match value.as_str() {
            Some(text) => Self::Text(text.into()),
            None if value.is_null() => Self::Json("null".into()),
            None => Self::Json(value.text().into()),
        }
    }

    /// Arguments, which many formats give as JSON inside a string. A model may have got that JSON wrong.
    pub fn arguments(value: Node<'_>) -> Self {
        value.as_str().map_or_else(|| Self::exact(value), Self::parsed)
    }

    /// The value that a text spells, or else the text.
    pub fn parsed(text: &str) -> Self {
        match Raw::parse(&without_lone_surrogates(text)) {
            Ok(value) => value.as_str().map_or_else(|| Self::Json(value.text().into()), Self::text),
            Err(_) => Self::text(text),
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// A result as its tool would have returned it: plain text, unless there is more to it than that.
    pub fn result(content: Node<'_>) -> Option<Self> {
        if content.is_array() && content.items().all(|block| block.get("text").as_str().is_some()) {
            return Some(Self::Text(message_text(content)));
        }
        (!content.is_null()).then(|| Self::exact(content))
    }

    /// Stands for a value that was left out. It is neither equal to nor like one of another `identity`.
    pub fn unknown(identity: u64) -> Self {
        Self::Text(format!("[cut] {}", String::from_utf8_lossy(&super::events::placeholder_words(identity))))
    }

    pub fn tree(&self) -> JsonValue<'_> {
        match matches!(self, Self::Json(_)).then(|| Raw::parse(self.as_str())) {
            Some(Ok(value)) => value.tree(),
            _ => JsonValue::Str(self.as_str().into()),
        }
    }

    pub fn as_str(&self) -> &str {
        let (Self::Text(text) | Self::Json(text)) = self;
        text
    }
}

/// As much of a text as fits in so many bytes.
pub fn start_of(text: &str, bytes: usize) -> &str {
    &text[..(0..=text.len().min(bytes)).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0)]
}

/// The text of a message's content, which is a string or a list of blocks.
pub fn message_text(content: Node<'_>) -> String {
    match content.as_str() {
        Some(text) => text.into(),
        None => content.items().filter_map(|block| block.get("text").as_str()).collect::<Vec<_>>().join("\n"),
    }
}
