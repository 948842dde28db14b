//! The start and the end of a structured value's text, gathered on the stack.

use arrayvec::ArrayVec;

use crate::base::code_points::CodePoints;
use crate::base::hash;
use crate::base::value::{Value, View};
use crate::text::lexicon::Caption;

/// Bytes kept from each end.
const END: usize = 1024;

/// A hash as a word. Digits would be taken for an id, which fuzzy comparisons ignore.
pub fn letters(hash: u64) -> [u8; 16] {
    std::array::from_fn(|index| b'g' + (hash >> (4 * index) & 15) as u8)
}

#[derive(Default)]
pub struct Excerpt {
    // The third part is slack, so that the tail is moved once per `END` bytes and not once per push.
    bytes: ArrayVec<u8, { 3 * END }>,
    /// A hash of the scalars, apart from short ids and times.
    steady: u64,
    captioned: bool,
    cut: bool,
}

impl Excerpt {
    #[inline]
    pub(super) fn push_scalar(&mut self, hash: u64, text: &[u8]) {
        self.note_hash(hash, || text.len());
        self.push_line(text);
    }

    /// The same for a string that has yet to be encoded.
    pub(super) fn push_code_points(&mut self, hash: u64, points: CodePoints<'_>) {
        self.note_hash(hash, || points.utf8_len());
        self.push_line(b"");
        // One more than is kept, so that a missing middle is noticed.
        points.write_ends(END + 1, &mut |piece| self.push(piece));
    }

    #[inline(always)]
    fn note_hash(&mut self, hash: u64, length: impl FnOnce() -> usize) {
        if !std::mem::take(&mut self.captioned) || length() > 64 {
            self.steady = hash::pair(self.steady, hash);
        }
    }

    /// Says what the value that comes next is.
    #[inline(always)]
    pub(super) fn push_caption(&mut self, caption: Caption, value: &impl Value) {
        let words: &[u8] = match caption {
            Caption::Command => return,
            Caption::Id => b"id",
            Caption::Time => b"time",
            Caption::Done => b"done:",
            Caption::Running => b"running:",
        };
        let view = if value.code_points().is_some() { View::Text(Default::default()) } else { value.view() };
        if matches!(caption, Caption::Id | Caption::Time) {
            self.push_line(words);
            self.captioned = matches!(view, View::Text(_) | View::Int(_) | View::Float(_));
        } else if let View::Bool(_) = view {
            self.push_line(words);
            self.captioned = false;
        }
    }

    #[inline(always)]
    fn push_line(&mut self, text: &[u8]) {
        if !self.bytes.is_empty() && self.bytes.try_push(b'\n').is_err() {
            self.push_past_the_end(b"\n");
        }
        self.push(text);
    }

    #[inline(always)]
    fn push(&mut self, text: &[u8]) {
        if self.bytes.try_extend_from_slice(text).is_err() {
            self.push_past_the_end(text);
        }
    }

    #[cold]
    fn push_past_the_end(&mut self, text: &[u8]) {
        self.cut = true;
        let (head, rest) = text.split_at(END.saturating_sub(self.bytes.len()).min(text.len()));
        let tail = &rest[rest.len().saturating_sub(END)..];
        self.push(head);
        self.keep_tail(END - tail.len());
        self.push(tail);
    }

    fn keep_tail(&mut self, length: usize) {
        if self.bytes.len() > END + length {
            self.cut = true;
            self.bytes.drain(END..self.bytes.len() - length);
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        (self.steady, self.captioned, self.cut) = (0, false, false);
    }

    /// The text; past 2 KiB, its first and last KiB, which may cut a character in two. Sixteen letters
    /// before the cut then stand for what is missing, so that a change there changes the text.
    #[inline]
    pub(super) fn finish(&mut self) -> &[u8] {
        self.keep_tail(END);
        if self.cut {
            self.bytes[END - 16..END].copy_from_slice(&letters(self.steady));
        }
        &self.bytes
    }
}
