//! A span's attributes by their dotted names, whether they were written as OTLP's list or as nested objects.

use std::borrow::Cow;

use crate::json::{Node, Outline};

const DEEPEST: u8 = 32;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub struct Attributes<'a>(Vec<(Cow<'a, str>, Node<'a>)>);

impl<'a> Attributes<'a> {
    pub fn of(attributes: Node<'a>) -> Self {
        let mut all = Self::default();
        all.extend(attributes);
        all
    }

    pub fn extend(&mut self, attributes: Node<'a>) {
        for [key, value] in attributes.items().map(|pair| pair.pick(["key", "value"])) {
            self.0.push((key.str().into(), scalar(value)));
        }
        attributes.members().for_each(|(key, value)| self.add(key.into(), value));
    }

    pub fn add(&mut self, name: Cow<'a, str>, value: Node<'a>) {
        let is_content = ["value", "arguments", "result", ".content"].iter().any(|end| name.ends_with(end));
        if !is_content && name.len() < LONGEST_NAME {
            value.members().for_each(|(key, inner)| self.add(format!("{name}.{key}").into(), inner));
            if value.is_array() && name.starts_with("llm.") && name.contains("_messages") {
                value
                    .items()
                    .enumerate()
                    .for_each(|(at, inner)| self.add(format!("{name}.{at}").into(), inner));
            }
        }
        self.0.push((name, value));
    }

    /// The first of these that is present.
    pub fn any(&self, names: &[&str]) -> Node<'a> {
        let named = |wanted: &&str| self.0.iter().find(|(name, value)| name == wanted && !value.is_null());
        names.iter().find_map(named).map_or(Node::NULL, |(_, value)| *value)
    }

    /// Those whose names have this start, by the rest of their names.
    pub fn under(&self, start: &'static str) -> impl Iterator<Item = (&str, Node<'a>)> {
        self.0.iter().filter_map(move |(name, value)| Some((name.strip_prefix(start)?, *value)))
    }
}

/// What an OTLP `AnyValue` holds. A list or a map stays as it is, for [`with_decoded`].
fn scalar(value: Node<'_>) -> Node<'_> {
    match value.members().next() {
        Some(_) if is_compound(value) => value,
        Some((_, inner)) => inner,
        None if value.is_object() => Node::NULL,
        None => value,
    }
}

fn is_compound(value: Node<'_>) -> bool {
    matches!(value.members().next(), Some(("arrayValue" | "array_value" | "kvlistValue" | "kvlist_value", _)))
}

/// Shows `read` the list or object that a value spells, as JSON in a string or in OTLP's types. Any other
/// value is shown as it is.
pub fn with_decoded<T>(value: Node<'_>, read: impl FnOnce(Node<'_>) -> T) -> T {
    if is_compound(value) {
        let mut json = String::new();
        write_plain(value, DEEPEST, &mut json);
        return read(Outline::parse(&json).as_ref().map_or(Node::NULL, Outline::root));
    }
    let text = Some(value.str().trim_ascii_start()).filter(|text| text.starts_with(['{', '[', '"']));
    match text.and_then(Outline::parse) {
        // Each level of quoting doubles the backslashes, so there cannot be many.
        Some(outline) if outline.root().as_str().is_some() => with_decoded(outline.root(), read),
        Some(outline) => read(outline.root()),
        None => read(value),
    }
}

fn write_plain(value: Node<'_>, depth: u8, json: &mut String) {
    let Some((kind, inner)) = value.members().next().filter(|_| depth > 0) else {
        return json.push_str("null");
    };
    if !is_compound(value) {
        let is_integer = kind.starts_with("int") && inner.plain_text().parse::<i64>().is_ok();
        return json.push_str(if is_integer { inner.plain_text() } else { inner.text() });
    }
    let is_list = kind.starts_with("array");
    json.push(if is_list { '[' } else { '{' });
    for (at, item) in inner.get("values").items().enumerate() {
        json.push_str(if at == 0 { "" } else { "," });
        if !is_list {
            json.extend([item.get("key").text(), ":"]);
        }
        write_plain(if is_list { item } else { item.get("value") }, depth - 1, json);
    }
    json.push(if is_list { ']' } else { '}' });
}
