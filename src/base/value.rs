//! One view of users' data, whether it is a live Python object or parsed JSON.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use jiter::JsonValue;

use super::code_points::CodePoints;

/// What a value is.
pub enum View<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// An integer outside `i64`, in signed hexadecimal (`-0x1f`), which takes linear time at any size.
    BigInt(String),
    Float(f64),
    /// UTF-8, except that lone surrogates keep their three-byte form.
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    /// Ordered items: see [`Value::items`].
    List,
    /// Unordered items: see [`Value::items`].
    Set,
    /// See [`Value::entries`].
    Map,
    /// Anything else: see [`Value::expand`] and [`Value::shown`].
    Object,
}

/// The inside of an object.
pub struct Expansion<V> {
    pub type_name: String,
    pub content: V,
    /// True for data that its author laid out (a dataclass, a model, a mapping).
    /// False for private state, which serves only to tell objects apart.
    pub public: bool,
}

/// A value of any shape. It may contain itself, so whoever walks one must bound the walk.
pub trait Value: Clone {
    fn view(&self) -> View<'_>;

    /// A string that can be read where it is stored, which spares [`Value::view`] from encoding it.
    #[inline(always)]
    fn code_points(&self) -> Option<CodePoints<'_>> {
        None
    }

    /// Visits the items of a list or a set.
    fn items(&self, visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()>;

    /// Visits the keys and values of a map.
    fn entries(&self, visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()>;

    /// All that tells an object from others, if it can be read. That may include secrets.
    fn expand(&self) -> Option<Expansion<Self>> {
        None
    }

    /// The part of an object that may be written down, if it has one.
    fn shown(&self) -> Option<Self> {
        None
    }

    /// A number that stands for an object that cannot be read. No other object ever gets it, even after this
    /// one is freed. `None` if there is no way to tell when that happens.
    fn serial(&self) -> Option<u64> {
        None
    }

    /// An object as text, without its private state.
    fn describe(&self) -> String {
        String::new()
    }

    /// Tells live containers and objects apart.
    fn identity(&self) -> usize;
}

/// A random number for [`Value::serial`]. Traces and snapshots carry it to other processes, so a count
/// would not do.
pub fn new_serial() -> u64 {
    // Each `RandomState` has new keys, but a forked child would go on with its parent's.
    RandomState::new().hash_one(std::process::id())
}

/// Parsed JSON, or one of its keys.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Value(&'a JsonValue<'a>),
    Key(&'a str),
}

/// Shows a test's JSON to `look`.
#[cfg(test)]
pub fn with_json<T>(value: &serde_json::Value, look: impl FnOnce(&Json<'_>) -> T) -> T {
    let text = value.to_string();
    look(&Json::Value(&JsonValue::parse(text.as_bytes(), false).unwrap()))
}

impl Value for Json<'_> {
    fn view(&self) -> View<'_> {
        match self {
            Json::Key(text) => View::Text(text.as_bytes().into()),
            Json::Value(JsonValue::Str(text)) => View::Text(text.as_bytes().into()),
            Json::Value(JsonValue::Null) => View::Null,
            Json::Value(JsonValue::Bool(flag)) => View::Bool(*flag),
            Json::Value(JsonValue::Int(number)) => View::Int(*number),
            // The parser gives up on `i64` a digit early.
            Json::Value(JsonValue::BigInt(number)) => {
                i64::try_from(number).map_or_else(|_| View::BigInt(format!("{number:#x}")), View::Int)
            }
            Json::Value(JsonValue::Float(number)) => View::Float(*number),
            Json::Value(JsonValue::Array(_)) => View::List,
            Json::Value(JsonValue::Object(_)) => View::Map,
        }
    }

    fn items(&self, visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        match *self {
            Json::Value(JsonValue::Array(items)) => items.iter().map(Json::Value).try_for_each(visit),
            _ => ControlFlow::Continue(()),
        }
    }

    fn entries(&self, mut visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()> {
        match *self {
            Json::Value(JsonValue::Object(entries)) => {
                entries.iter().try_for_each(|(key, value)| visit(Json::Key(key), Json::Value(value)))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn identity(&self) -> usize {
        match self {
            Json::Value(value) => std::ptr::from_ref(*value).addr(),
            Json::Key(text) => text.as_ptr().addr(),
        }
    }
}
