//! The messages of one run, which is left out if it has signs of calls and none that was understood.

use super::unread::{self, Sign, Unread};
use super::{Item, Message, PLAIN, hermes};
use crate::json::Node;
use crate::recordings::{Output, Transcript};

const CALLS_UNREAD: &str = "this run seems to have tool calls, in its text or in a form that is not read, so it \
                            is left out; convert them to OpenAI's `tool_calls`, or write the run as `steps`";
/// A run that seems to have unread calls is held back for this many messages, in case a readable call comes.
const MOST_HELD: u32 = 1000;

pub struct Dialogue {
    pub run: Transcript,
    /// The most specific of its messages' dialects.
    pub dialect: &'static str,
    calls: Calls,
    /// That of the latest reply.
    sign: Sign,
    has_likely_call: bool,
    /// The number of messages since the first sign of a call that was not read.
    suspected_for: Option<u32>,
    is_rejected: bool,
}

/// How a run has written its calls so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Calls {
    None,
    Tagged,
    Structured,
}

impl Dialogue {
    pub fn new(run: Transcript) -> Self {
        let (calls, sign) = (Calls::None, Sign::None);
        Self {
            run,
            dialect: PLAIN,
            calls,
            sign,
            has_likely_call: false,
            suspected_for: None,
            is_rejected: false,
        }
    }

    /// Adds a message of any dialect.
    pub fn read(&mut self, message: Node<'_>, out: &mut Output<'_>) {
        self.add(super::parse(message), message, out);
    }

    /// Adds the message that was parsed from `at`, or names what is wrong with it.
    pub fn add(&mut self, parsed: Result<Message<'_>, Unread>, at: Node<'_>, out: &mut Output<'_>) {
        match parsed {
            _ if self.is_rejected => {}
            Ok(message) => self.take(message),
            Err(unread) => {
                out.damage(at, unread.reason());
                match unread {
                    Unread::Role => {}
                    Unread::Nameless => self.suspect(),
                    Unread::Call => self.reject(),
                }
            }
        }
    }

    /// Notes a sign of calls that were not read.
    pub fn suspect(&mut self) {
        self.suspected_for.get_or_insert(0);
    }

    /// Passes on the older part of a run whose messages come one by one.
    pub fn flush(&mut self, out: &mut Output<'_>) {
        if self.calls == Calls::None && self.suspected_for.is_some_and(|messages| messages < MOST_HELD) {
            return;
        }
        self.judge(out);
        if !self.is_rejected {
            out.flush(&mut self.run);
        }
    }

    pub fn finish(mut self, out: &mut Output<'_>) {
        self.judge(out);
        out.finish(self.run);
    }

    fn take(&mut self, mut message: Message<'_>) {
        if message.items.iter().any(Item::is_call) {
            self.calls = Calls::Structured;
        } else if self.calls != Calls::Structured && hermes::untag(&mut message, self.calls == Calls::Tagged)
        {
            self.calls = Calls::Tagged;
        }
        if self.calls == Calls::None {
            self.watch(&message);
        }
        // A message that has a call tells the dialect best.
        if message.dialect != PLAIN && (self.dialect == PLAIN || message.items.iter().any(Item::is_call)) {
            self.dialect = message.dialect;
        }
        message.add_to(&mut self.run);
    }

    fn watch(&mut self, message: &Message<'_>) {
        self.suspected_for = self.suspected_for.map(|messages| messages.saturating_add(1));
        let mut is_suspect = message.hints_at_call;
        for item in &message.items {
            is_suspect |= match item {
                Item::Text(text) => {
                    self.sign = unread::sign_in(text);
                    let is_again =
                        self.sign == Sign::Likely && std::mem::replace(&mut self.has_likely_call, true);
                    self.sign == Sign::Sure || is_again
                }
                Item::Prompt(Some(answer)) => {
                    std::mem::take(&mut self.sign) != Sign::None && unread::is_output(answer.as_str())
                }
                // A history that was trimmed may begin with results.
                Item::Result { .. } => self.run.latest_reply().is_some(),
                _ => false,
            };
        }
        if is_suspect {
            self.suspect();
        }
    }

    fn judge(&mut self, out: &mut Output<'_>) {
        if self.calls == Calls::None && self.suspected_for.is_some() && !self.is_rejected {
            out.damage_in(&self.run, CALLS_UNREAD);
            self.reject();
        }
    }

    fn reject(&mut self) {
        self.is_rejected = true;
        self.run.reject();
    }
}
