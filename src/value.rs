//! One view of users' data, whether it is a live Python object or parsed JSON.

use std::borrow::Cow;
use std::ops::ControlFlow;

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
    /// Anything else: see [`Value::expand`] and [`Value::describe`].
    Object,
}

/// The inside of an object.
pub struct Expansion<V> {
    pub type_name: String,
    pub content: V,
    /// True for data that its author laid out (a dataclass, a model, a mapping), which is fit to show.
    /// False for private state, which serves only to tell objects apart.
    pub public: bool,
}

/// A value of any shape. It may contain itself, so whoever walks one must bound the walk.
pub trait Value: Clone {
    fn view(&self) -> View<'_>;

    /// Visits the items of a list or a set.
    fn items(&self, visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()>;

    /// Visits the keys and values of a map.
    fn entries(&self, visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()>;

    /// Opens an object, if it can be opened.
    fn expand(&self) -> Option<Expansion<Self>> {
        None
    }

    /// An object as text.
    fn describe(&self) -> String {
        String::new()
    }

    /// Tells live containers and objects apart.
    fn identity(&self) -> usize;
}

/// Parsed JSON as a [`Value`].
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Node(&'a serde_json::Value),
    Str(&'a str),
}

impl Value for Json<'_> {
    fn view(&self) -> View<'_> {
        use serde_json::Value as Node;
        match self {
            Json::Str(text) => View::Text(text.as_bytes().into()),
            Json::Node(Node::String(text)) => View::Text(text.as_bytes().into()),
            Json::Node(Node::Null) => View::Null,
            Json::Node(Node::Bool(flag)) => View::Bool(*flag),
            Json::Node(Node::Number(number)) => match (number.as_i64(), number.as_u64()) {
                (Some(small), _) => View::Int(small),
                (None, Some(large)) => View::BigInt(format!("{large:#x}")),
                (None, None) => View::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::Node(Node::Array(_)) => View::List,
            Json::Node(Node::Object(_)) => View::Map,
        }
    }

    fn items(&self, visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        match self {
            Json::Node(serde_json::Value::Array(items)) => items.iter().map(Json::Node).try_for_each(visit),
            _ => ControlFlow::Continue(()),
        }
    }

    fn entries(&self, mut visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()> {
        match self {
            Json::Node(serde_json::Value::Object(entries)) => {
                entries.iter().try_for_each(|(key, value)| visit(Json::Str(key), Json::Node(value)))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn identity(&self) -> usize {
        match self {
            Json::Node(node) => std::ptr::from_ref(*node).addr(),
            Json::Str(text) => text.as_ptr().addr(),
        }
    }
}
