//! The latest steps, indexed so that finding those with a given hash takes no scan.

use crate::text::Sketch;

/// One bit of a `u64` for each.
const STEPS: usize = 64;
const BUCKETS: usize = 256;

#[derive(Clone, Copy)]
pub struct Seen {
    pub step: u64,
    pub tool: u64,
    pub call: u64,
    /// The tool, and its arguments without the words that hold digits.
    pub template: u64,
    pub result: u64,
    /// The result without its volatile parts, where it was worth looking for them.
    pub outcome: u64,
    pub size: u32,
    pub failed: bool,
    /// The run's counts, this step included.
    pub changes: Changes,
}

impl Seen {
    fn buckets(&self) -> [usize; 4] {
        [self.call, self.template, self.result, self.outcome].map(bucket)
    }
}

fn bucket(hash: u64) -> usize {
    (hash >> 32) as usize % BUCKETS
}

/// Counts the steps that may have changed what a call returns. Only equality matters, so they wrap.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub any: u32,
    /// Those that were more than an earlier request with other numbers.
    pub real: u32,
}

pub struct Earlier<'a> {
    /// 1 for the last step.
    pub age: usize,
    pub seen: &'a Seen,
    pub request: &'a Sketch,
}

pub struct History {
    steps: Vec<Seen>,
    requests: Vec<Sketch>,
    /// Where the next step goes.
    next: usize,
    /// The places of the steps that have a hash in each bucket.
    index: [u64; BUCKETS],
}

impl History {
    pub fn new() -> Self {
        let (steps, requests) = (Vec::with_capacity(STEPS), Vec::with_capacity(STEPS));
        Self { steps, requests, next: 0, index: [0; BUCKETS] }
    }

    pub fn clear(&mut self) {
        self.steps.clear();
        self.requests.clear();
        self.next = 0;
        self.index.fill(0);
    }

    #[inline]
    pub fn push(&mut self, seen: Seen, request: &Sketch) {
        let (place, bit) = (self.next, 1 << self.next);
        if place < self.steps.len() {
            self.steps[place].buckets().into_iter().for_each(|bucket| self.index[bucket] &= !bit);
            (self.steps[place], self.requests[place]) = (seen, *request);
        } else {
            self.steps.push(seen);
            self.requests.push(*request);
        }
        seen.buckets().into_iter().for_each(|bucket| self.index[bucket] |= bit);
        self.next = (place + 1) % STEPS;
    }

    #[inline]
    fn at(&self, age: usize) -> Earlier<'_> {
        let place = (self.next + STEPS - age) % STEPS;
        Earlier { age, seen: &self.steps[place], request: &self.requests[place] }
    }

    /// Newest first.
    #[inline]
    pub fn latest(&self, count: usize) -> impl Iterator<Item = Earlier<'_>> {
        (1..count.min(self.steps.len()) + 1).map(|age| self.at(age))
    }

    /// The steps whose `field`, one of the four that are indexed, is `hash`. Newest first.
    #[inline]
    pub fn with(&self, field: impl Fn(&Seen) -> u64, hash: u64) -> impl Iterator<Item = Earlier<'_>> {
        let mut ages = self.index[bucket(hash)].rotate_right(self.next as u32);
        let candidates = std::iter::from_fn(move || {
            let age = (ages != 0).then(|| ages.leading_zeros() as usize + 1)?;
            ages ^= 1 << (STEPS - age);
            Some(self.at(age))
        });
        candidates.filter(move |earlier| field(earlier.seen) == hash)
    }
}
