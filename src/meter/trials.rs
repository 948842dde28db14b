//! Learns how long a model's replies are, so that a budget under contention need not hold each call's maximum
//! output.
//!
//! A *trial* is an attempt with a smaller output cap. If its reply is cut there, it is wasted, and the request
//! is sent again with its whole hold.

use crate::collections::RecentMap;
use crate::wire::WorstCase;

/// The caps to choose from are this, twice this, and so on.
const SMALLEST_CAP: u64 = 1024;
const CAPS: usize = 7;
/// A cap is chosen that is expected to waste at most this share of a call's cost.
const EXPECTED_WASTE: f64 = 0.05;
/// There are no more trials while they have wasted more than this share of all that was spent.
const MOST_WASTE: f64 = 0.1;
/// Each reply multiplies the weight of the earlier ones by this, so that the latest few hundred decide.
const DECAY: f64 = 0.995;

/// The replies of one model at one server.
#[derive(Clone, Copy, Default)]
struct Lengths {
    replies: f64,
    tokens: f64,
    /// How many would have been cut at each cap.
    longer: [f64; CAPS],
    /// The server has rejected a cap of ours, or has written past one.
    takes_no_cap: bool,
}

/// How an attempt has ended.
pub struct Attempt {
    pub output_tokens: u64,
    /// Its dollars, or a stand-in where the model has no price.
    pub cost: f64,
    pub is_wasted: bool,
    pub shows_cap_is_useless: bool,
}

#[derive(Default)]
pub struct TrialPolicy {
    lengths: RecentMap<Lengths, 256>,
    spent: f64,
    wasted: f64,
}

/// What a call costs with so much output. Tokens stand in for the dollars of a model that has no price.
pub fn cost_of(worst: &WorstCase, output_tokens: f64) -> f64 {
    match worst.usd_per_output_token > 0.0 {
        true => worst.fixed_usd + output_tokens * worst.usd_per_output_token,
        false => (worst.input_tokens as f64 + output_tokens) * 1e-6,
    }
}

impl TrialPolicy {
    /// The output cap for a trial of a request, unless trials do not pay.
    pub fn trial_cap(&self, server: u64, worst: &WorstCase) -> Option<u64> {
        let lengths = self.lengths.get(server).copied().unwrap_or_default();
        if lengths.takes_no_cap || self.wasted > MOST_WASTE * self.spent {
            return None;
        }
        let replies = lengths.replies.max(1.0);
        let allowed = EXPECTED_WASTE * cost_of(worst, lengths.tokens / replies);
        let caps = (0..).map(|step| SMALLEST_CAP << step).zip(lengths.longer);
        // The least output allows for a thinking budget, and a trial leaves as much again for the answer.
        let mut caps = caps.filter(|(cap, _)| *cap >= 2 * worst.least_output_tokens);
        caps.find(|(cap, longer)| longer / replies * cost_of(worst, *cap as f64) <= allowed)
            .map(|(cap, _)| cap)
    }

    pub fn note(&mut self, server: u64, attempt: &Attempt) {
        self.spent += attempt.cost;
        self.wasted += if attempt.is_wasted { attempt.cost } else { 0.0 };
        let mut lengths = self.lengths.get(server).copied().unwrap_or_default();
        lengths.takes_no_cap |= attempt.shows_cap_is_useless;
        // A reply that was cut counts at once, since its second attempt may take minutes.
        if attempt.output_tokens > 0 {
            lengths.replies = lengths.replies * DECAY + 1.0;
            lengths.tokens = lengths.tokens * DECAY + attempt.output_tokens as f64;
            for (step, longer) in lengths.longer.iter_mut().enumerate() {
                *longer =
                    *longer * DECAY + f64::from(u8::from(attempt.output_tokens >= SMALLEST_CAP << step));
            }
        }
        self.lengths.insert(server, lengths);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst() -> WorstCase {
        WorstCase {
            fixed_usd: 1e-4,
            usd_per_output_token: 1e-5,
            least_output_tokens: 256,
            ..Default::default()
        }
    }

    fn after(lengths: impl IntoIterator<Item = u64>) -> TrialPolicy {
        let mut trials = TrialPolicy::default();
        for output_tokens in lengths {
            let cost = cost_of(&worst(), output_tokens as f64);
            trials.note(1, &Attempt { output_tokens, cost, is_wasted: false, shows_cap_is_useless: false });
        }
        trials
    }

    #[test]
    fn the_cap_is_above_nearly_all_replies_of_its_own_model() {
        assert_eq!(after([]).trial_cap(1, &worst()), Some(1024));
        assert_eq!(after([3000; 50]).trial_cap(1, &worst()), Some(4096));
        assert_eq!(after([3000; 50]).trial_cap(2, &worst()), Some(1024));
    }

    #[test]
    fn a_rare_long_reply_is_cheaper_to_send_again_than_to_allow_for() {
        let lengths = (1..=500).map(|reply| if reply % 50 == 0 { 20_000 } else { 300 });
        assert_eq!(after(lengths).trial_cap(1, &worst()), Some(1024));
    }

    #[test]
    fn old_replies_fade() {
        assert_eq!(after([[9000; 500], [100; 500], [100; 500]].concat()).trial_cap(1, &worst()), Some(1024));
    }
}
