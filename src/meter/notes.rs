//! Notes are the nudges that we have inserted in a conversation. The client's history lacks them, and some
//! providers reject a history that has changed, so each is inserted again at the same place in every later
//! request.

use std::sync::Arc;

use crate::collections::sort;

#[derive(Clone)]
struct Note {
    /// The hash of the message that it follows, and how many messages came before and after that one.
    after: u64,
    index: usize,
    from_end: usize,
    text: Arc<str>,
}

#[derive(Clone, Default)]
pub struct Notes(Vec<Note>);

impl Notes {
    /// The notes that a request with these messages was sent with.
    pub fn sent(hashes: &[u64], placed: &[(usize, String)]) -> Self {
        let note = |(index, text): &(usize, String)| {
            Some(Note {
                after: *hashes.get(*index)?,
                index: *index,
                from_end: hashes.len() - 1 - index,
                text: text[..].into(),
            })
        };
        Self(placed.iter().filter_map(note).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Their places in `earlier`, which is what a later request has kept of that request's messages. Clients
    /// drop messages at either end. A note goes with its message.
    pub fn placed_in(&self, earlier: &[u64]) -> Vec<(usize, String)> {
        let place = |note: &Note| {
            let places = [earlier.len().wrapping_sub(note.from_end + 1), note.index];
            let index = places.into_iter().find(|index| earlier.get(*index) == Some(&note.after))?;
            Some((index, note.text.to_string()))
        };
        let mut placed: Vec<_> = self.0.iter().filter_map(place).collect();
        sort::by_key(&mut placed, |(index, _)| *index);
        placed
    }

    /// Moves the notes of the last message to that message's longer successor.
    pub fn follow(&mut self, last: u64) {
        self.0.iter_mut().filter(|note| note.from_end == 0).for_each(|note| note.after = last);
    }
}

/// Encoders differ in how they escape, so the longest stretch that needs no escape stands for a text.
pub(super) fn longest_plain_stretch(text: &str) -> &str {
    let plain = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !" ,.:".contains(letter));
    plain.max_by_key(|stretch| stretch.len()).unwrap_or_default()
}
