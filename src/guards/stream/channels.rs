//! The texts of one reply, such as each choice's reasoning and each call's arguments, which are judged apart.

use super::{Stream, StreamSettings};
use crate::base::verdict::Stop;
use crate::text::Escapes;

/// This bounds the memory. A further text waits until one of these has fallen silent.
const MOST_CHANNELS: usize = 32;
/// A text is silent once the others have had this many pieces, which is two for each choice that an API gives.
const SILENCE: u64 = 256;

struct Channel<K> {
    key: K,
    stream: Stream,
    escapes: Escapes,
    last_piece: u64,
}

pub struct Channels<K> {
    settings: StreamSettings,
    channels: Vec<Channel<K>>,
    pieces: u64,
}

impl<K: PartialEq> Channels<K> {
    pub fn new(settings: StreamSettings) -> Self {
        Self { settings, channels: Vec::new(), pieces: 0 }
    }

    /// Takes the next piece of the text `key`, which a stop calls `subject`. After a stop, that text starts afresh.
    pub fn feed(&mut self, key: K, subject: &'static str, is_json: bool, piece: &[u8]) -> Option<Box<Stop>> {
        self.pieces += 1;
        let place = self.channels.iter().position(|channel| channel.key == key);
        let place = place.or_else(|| self.open(key, subject))?;
        let channel = &mut self.channels[place];
        channel.last_piece = self.pieces;
        let plain = is_json.then(|| channel.escapes.undo(piece));
        let stop = channel.stream.feed(plain.as_deref().unwrap_or(piece))?;
        self.channels.swap_remove(place);
        Some(stop)
    }

    fn open(&mut self, key: K, subject: &'static str) -> Option<usize> {
        if self.channels.len() == MOST_CHANNELS {
            let silent =
                self.channels.iter().position(|channel| self.pieces - channel.last_piece > SILENCE)?;
            self.channels.swap_remove(silent);
        }
        let stream = Stream { subject, ..Stream::new(self.settings) };
        self.channels.push(Channel { key, stream, escapes: Escapes::default(), last_piece: 0 });
        Some(self.channels.len() - 1)
    }
}
