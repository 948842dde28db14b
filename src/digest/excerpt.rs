//! The start and the end of a structured value's text, gathered on the stack.

use arrayvec::ArrayVec;

/// Bytes kept from each end.
const END: usize = 1024;

#[derive(Default)]
pub struct Excerpt {
    // The third part is slack, so that the tail is moved once per `END` bytes and not once per push.
    bytes: ArrayVec<u8, { 3 * END }>,
}

impl Excerpt {
    #[inline]
    pub(super) fn push_line(&mut self, text: &[u8]) {
        if !self.bytes.is_empty() {
            self.push(b"\n");
        }
        self.push(text);
    }

    #[inline]
    fn push(&mut self, text: &[u8]) {
        if self.bytes.try_extend_from_slice(text).is_err() {
            self.push_past_the_end(text);
        }
    }

    #[cold]
    fn push_past_the_end(&mut self, text: &[u8]) {
        let (head, rest) = text.split_at(END.saturating_sub(self.bytes.len()).min(text.len()));
        let tail = &rest[rest.len().saturating_sub(END)..];
        self.push(head);
        self.keep_tail(END - tail.len());
        self.push(tail);
    }

    fn keep_tail(&mut self, length: usize) {
        if self.bytes.len() > END + length {
            self.bytes.drain(END..self.bytes.len() - length);
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
    }

    /// The text; past 2 KiB, its first and last KiB, which may cut a character in two.
    #[inline]
    pub(super) fn finish(&mut self) -> &[u8] {
        self.keep_tail(END);
        &self.bytes
    }
}
