//! The bundled prices, which `scripts/update_prices.py` writes and describes.
//!
//! They are sorted lines, searched where they lie, so a process parses only the models that it uses.

use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;

use super::model::Model;

static LINES: &str = include_str!("snapshot.tsv");

#[derive(Default, Deserialize)]
pub struct About {
    pub date: String,
    pub source: String,
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
struct Provider {
    id: String,
    url: String,
    alias: String,
}

pub fn about() -> &'static About {
    static ABOUT: LazyLock<About> = LazyLock::new(|| {
        row(&["about"]).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    });
    &ABOUT
}

/// The rest of the line that begins with these fields.
fn row(fields: &[&str]) -> Option<&'static str> {
    let key = fields.join("\t") + "\t";
    let mut range = LINES;
    while !range.is_empty() {
        let start = memchr::memrchr(b'\n', &range.as_bytes()[..range.len() / 2]).map_or(0, |end| end + 1);
        let (line, after) = range[start..].split_once('\n')?;
        if let Some(rest) = line.strip_prefix(&key) {
            // Git on Windows may have changed the line ends.
            return Some(rest.trim_end());
        }
        range = if line < key.as_str() { after } else { &range[..start] };
    }
    None
}

/// The outer `None`: the name is not listed. The inner one: it is, without a price.
pub fn model(provider: Option<&str>, name: &str) -> Option<Option<Model>> {
    let (seller, id) = row(&["name", provider.unwrap_or("*"), name])?.split_once('\t')?;
    Some(row(&["model", seller, id]).and_then(|record| Model::from_json(id, Some(seller), record).ok()))
}

/// The provider that goes by `name`, which is in lower case.
pub fn provider_named(name: &str) -> Option<&'static str> {
    static ALIASES: LazyLock<RegexSet> = LazyLock::new(|| patterns(|provider| &provider.alias));
    let exact = about().providers.iter().find(|provider| provider.id == name);
    exact.map(|provider| provider.id.as_str()).or_else(|| first_match(&ALIASES, name))
}

pub fn provider_at(url: &str) -> Option<&'static str> {
    static URLS: LazyLock<RegexSet> = LazyLock::new(|| patterns(|provider| &provider.url));
    if url.is_empty() { None } else { first_match(&URLS, url) }
}

fn patterns(pattern: fn(&Provider) -> &String) -> RegexSet {
    RegexSet::new(about().providers.iter().map(pattern)).unwrap_or_default()
}

fn first_match(patterns: &RegexSet, text: &str) -> Option<&'static str> {
    patterns.matches(text).iter().next().map(|index| about().providers[index].id.as_str())
}
