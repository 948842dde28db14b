//! The formats that other programs record runs in, a file for each.
//!
//! A format is told by the keys of a *value*: a line of JSON Lines, a whole document, or an item of a list that
//! is either. Its reader fills a [`super::Transcript`] for each run.

mod coding;
mod conversation;
mod gemini_cli;
mod inspect;
mod langfuse;
mod langsmith;
mod opentelemetry;
mod steps;
mod strands;
mod tau2;
mod tau_bench;

use super::Output;
use crate::json::Node;

pub struct Format {
    /// As the commands print it.
    pub name: &'static str,
    /// True only for a value that is surely in this format. Every value is shown to it, so it must be quick.
    pub recognises: fn(Node<'_>) -> bool,
    /// One reader gets all the format's values, from every file.
    pub reader: fn() -> Box<dyn Reader>,
}

/// The first that recognises a value gets it, so the general ones come last.
pub const ALL: &[&Format] = &[
    // Spans.
    &opentelemetry::FORMAT,
    &langfuse::FORMAT,
    &langsmith::FORMAT,
    //
    // Coding agents.
    &coding::claude_code::FORMAT,
    &coding::codex_rollout::FORMAT,
    &coding::codex_exec::FORMAT,
    &coding::atif::FORMAT,
    &coding::harbor::FORMAT,
    &coding::swe_agent::FORMAT,
    &coding::mini_swe_agent::FORMAT,
    &coding::openhands::FORMAT,
    //
    // Benchmarks.
    &inspect::FORMAT,
    &tau_bench::FORMAT,
    &tau2::FORMAT,
    // Saved sessions.
    &gemini_cli::FORMAT,
    &strands::FORMAT,
    // General forms.
    &steps::FORMAT,
    &conversation::FORMAT,
];

pub trait Reader: Send {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>);

    /// Whether to read the value that follows one of this format's, even if another format recognises it.
    fn claims(&self, _value: Node<'_>) -> bool {
        false
    }

    /// Whether to read a value that no format recognises, in a file whose last known value was this format's.
    /// It is also asked about the values before a file's first known one, if that is this format's.
    fn takes_unknown(&self, _value: Node<'_>) -> bool {
        false
    }

    /// Called before and after each list, and at the end of each file and of all input.
    fn end(&mut self, _of: Boundary, _out: &mut Output<'_>) {}
}

/// Each implies those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    List,
    File,
    Input,
}

/// The reader of a format whose every value is read by itself.
pub struct Stateless(pub fn(Node<'_>, &mut Output<'_>));

impl Reader for Stateless {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        self.0(value, out);
    }
}

/// The whole input of a call, from a count that may leave the cached tokens out.
///
/// Anthropic's count leaves out both kinds, and that of some versions of LiteLLM leaves out the writes. A kind is
/// taken to be left out only if it cannot fit in the count.
pub fn input_with_cache(input: u64, cache_read: u64, cache_write: u64) -> u64 {
    let cached = cache_read.saturating_add(cache_write);
    match () {
        () if cache_read > input => input.saturating_add(cached),
        () if cached > input => input.saturating_add(cache_write),
        () => input,
    }
}

/// A count that was recorded, or zero.
pub fn count(value: Node<'_>) -> u64 {
    value.plain_text().parse::<f64>().map_or(0, |number| number as u64)
}

#[cfg(test)]
mod tests {
    use super::input_with_cache;

    #[test]
    fn cached_tokens_are_added_only_if_they_cannot_be_in_the_input() {
        assert_eq!(input_with_cache(1000, 700, 200), 1000);
        assert_eq!(input_with_cache(800, 700, 200), 1000);
        assert_eq!(input_with_cache(100, 700, 200), 1000);
    }
}
