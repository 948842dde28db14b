//! Changes to a JSON text that leave every other byte as it is.

use std::ops::Range;

use crate::collections::sort;
use crate::json::Node;

#[derive(Default)]
pub struct Splices(Vec<(Range<usize>, String)>);

/// `text` as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Splices {
    pub fn replace(&mut self, value: Node<'_>, json: String) {
        if !value.is_absent() {
            self.0.push((value.span(), json));
        }
    }

    fn insert(&mut self, at: usize, json: String) {
        self.0.push((at..at, json));
    }

    /// Gives the member at `path` this value, and makes the objects on the way that are missing.
    pub fn set(&mut self, object: Node<'_>, path: &[&str], json: &str) {
        let Some((key, rest)) = path.split_first().filter(|_| object.is_object()) else { return };
        let nested = || rest.iter().rfold(json.to_owned(), |inner, key| format!("{{\"{key}\":{inner}}}"));
        match object.get(key) {
            member if member.is_absent() => self.append(object, &format!("\"{key}\":{}", nested())),
            member if member.is_object() && !rest.is_empty() => self.set(member, rest, json),
            member => self.replace(member, nested()),
        }
    }

    /// Takes a member out of an object that has others too.
    pub fn remove(&mut self, object: Node<'_>, key: &str) {
        let (start, end) = (object.span().start, object.get(key).span().end);
        let before =
            object.members().map(|(_, value)| value.span().end).take_while(|other| *other < end).last();
        let to_comma = || Some(start + 1..end + object.text().get(end.checked_sub(start)?..)?.find(',')? + 1);
        self.0.extend(before.map(|before| before..end).or_else(to_comma).map(|range| (range, String::new())));
    }

    /// Adds a last item to an array, or a last member to an object.
    pub fn append(&mut self, container: Node<'_>, json: &str) {
        let end = container.span().end - 1;
        let follows = container.is_truthy() || self.0.last().is_some_and(|(range, _)| *range == (end..end));
        self.insert(end, format!("{}{json}", if follows { "," } else { "" }));
    }

    /// Adds an item to an array, after `item`.
    pub fn follow(&mut self, item: Node<'_>, json: &str) {
        self.insert(item.span().end, format!(",{json}"));
    }

    /// Adds a paragraph to a string.
    pub fn extend(&mut self, string: Node<'_>, paragraph: &str) {
        let quoted = quoted(paragraph);
        self.insert(string.span().end - 1, format!("\\n\\n{}", &quoted[1..quoted.len() - 1]));
    }

    pub fn apply(mut self, body: &[u8]) -> Vec<u8> {
        sort::by_key(&mut self.0, |(range, _)| range.start);
        let added: usize = self.0.iter().map(|(_, json)| json.len()).sum();
        let (mut edited, mut copied) = (Vec::with_capacity(body.len() + added), 0);
        for (range, json) in &self.0 {
            if let Some(kept) = body.get(copied..range.start) {
                edited.extend_from_slice(kept);
                edited.extend_from_slice(json.as_bytes());
                copied = range.end;
            }
        }
        edited.extend_from_slice(&body[copied..]);
        edited
    }
}
