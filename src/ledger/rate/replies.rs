//! How long each model's replies usually are, which is what a request without an output cap reserves.

use crate::collections::RecentMap;

/// Until a model has replied.
const FIRST_GUESS_TOKENS: u64 = 1000;
/// The mean follows about this many of the latest replies.
const RECENT_REPLIES: u64 = 16;
const MOST_MODELS: usize = 1024;

/// For each model, the mean and the number of replies that it stands for. The first guess counts as one.
#[derive(Default)]
pub struct ReplyLengths(RecentMap<(u64, u64), MOST_MODELS>);

impl ReplyLengths {
    pub fn typical(&self, model: u64) -> u64 {
        self.0.get(model).map_or(FIRST_GUESS_TOKENS, |(mean, _)| *mean)
    }

    pub fn note(&mut self, model: u64, tokens: u64) {
        let (mean, replies) = self.0.get(model).copied().unwrap_or((FIRST_GUESS_TOKENS, 1));
        let replies = (replies + 1).min(RECENT_REPLIES);
        self.0.insert(model, (mean.saturating_mul(replies - 1).saturating_add(tokens) / replies, replies));
    }
}
