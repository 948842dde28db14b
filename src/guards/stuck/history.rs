//! The latest steps, indexed so that finding those with a given hash takes no scan.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::waiting::{BackOff, Clues};
use crate::text::lexicon::Tone;
use crate::text::{LazySketch, Sketch};

/// It divides 256, at which the numbers of steps wrap.
pub const STEPS: usize = 64;
const BUCKETS: usize = 256;
/// How many of the latest steps are searched for a result of some size.
pub const RECENT: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StepSummary {
    pub step: u64,
    pub elapsed_ns: u64,
    pub tool: u64,
    pub call: u64,
    /// The tool, and its arguments with every digit made the same.
    pub shape: u64,
    pub result: u64,
    /// The result without its volatile parts, where it was worth looking for them.
    pub outcome: u64,
    pub size: u32,
    pub request_size: u32,
    /// The call had been made before.
    pub called: bool,
    pub failed: bool,
    pub kind: Kind,
    /// The run's counts, this step included.
    pub counts: Counts,
    pub series: Series,
    /// Whether the step has counted against the run.
    pub suspect: bool,
}

/// What a step passes on to the next one that has its outcome.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Series {
    /// How often the outcome has come again with nothing to excuse it.
    pub repeats: u8,
    /// How many steps ago it came last.
    pub period: u8,
    /// These are read once, when they are first needed.
    pub tone: Option<Tone>,
    pub clues: Option<Clues>,
    pub back_off: BackOff,
}

/// The hashes by which a step can be found.
#[derive(Clone, Copy)]
pub enum Key {
    Call,
    Shape,
    Result,
    Outcome,
}

const KEYS: usize = 4;

impl StepSummary {
    /// In the order of [`Key`].
    #[inline(always)]
    fn hashes(&self) -> [u64; KEYS] {
        [self.call, self.shape, self.result, self.outcome]
    }
}

fn bucket(hash: u64) -> usize {
    (hash >> 32) as usize % BUCKETS
}

/// Counts what may explain why a call is made again; see the features `AFTER_WRITE` and so on.
/// Only equality matters, so the counts wrap.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    /// Calls that have altered something, and were more than an earlier one with other numbers.
    pub writes: u16,
    /// Those, and calls that have begun to give another result.
    pub changes: u16,
    /// Those, and all other new calls that may have had an effect.
    pub actions: u16,
    /// New results.
    pub news: u16,
    pub sleeps: u16,
}

impl Counts {
    #[inline(always)]
    pub fn note_action(&mut self) {
        self.actions = self.actions.wrapping_add(1);
    }

    #[inline(always)]
    pub fn note_change(&mut self) {
        self.note_action();
        self.changes = self.changes.wrapping_add(1);
    }

    #[inline(always)]
    pub fn note_write(&mut self) {
        self.note_change();
        self.writes = self.writes.wrapping_add(1);
    }
}

#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    /// 1 for the last step.
    pub age: usize,
    pub seen: &'a StepSummary,
    pub request: &'a LazySketch,
}

pub struct History {
    /// Each with its arguments.
    steps: ArrayVec<(StepSummary, LazySketch), STEPS>,
    /// Half of the tool's hash and the size of each recent step again, laid out to be compared all at once.
    tools: [u32; RECENT],
    sizes: [u32; RECENT],
    /// The number of the latest step. Numbers wrap, and a step's place is its number less one, modulo `STEPS`.
    latest: u8,
    /// Hash chains, one set for each key: the number of the latest step in each bucket, and for each place, how
    /// many steps lie between it and the one before it in its bucket. Nothing is removed from them. A stale entry
    /// leads past the oldest step, or to steps with other hashes.
    heads: [[u8; BUCKETS]; KEYS],
    gaps: [[u8; KEYS]; STEPS],
}

impl Default for History {
    #[inline(always)]
    fn default() -> Self {
        Self {
            steps: ArrayVec::new(),
            tools: [0; _],
            sizes: [0; _],
            latest: 0,
            heads: [[0; _]; _],
            gaps: [[0; _]; _],
        }
    }
}

impl History {
    pub fn clear(&mut self) {
        self.steps.clear();
        (self.tools, self.latest) = ([0; _], 0);
    }

    /// Oldest first, and with no text of the user's.
    pub fn save(&self) -> Vec<(StepSummary, Sketch)> {
        (1..=self.steps.len())
            .rev()
            .map(|age| self.at(age))
            .map(|step| (*step.seen, *step.request.sketch()))
            .collect()
    }

    /// The index is not saved, since pushing the steps again rebuilds it.
    pub fn load(&mut self, steps: Vec<(StepSummary, Sketch)>) {
        for (seen, sketch) in steps {
            *self.push(&seen) = LazySketch::made(sketch);
        }
    }

    /// Notes that a step has counted against the run, if it is the latest here.
    #[inline(always)]
    pub fn mark_suspect(&mut self, step: u64) {
        let place = self.place(1);
        if let Some((seen, _)) = self.steps.get_mut(place) {
            seen.suspect |= seen.step == step;
        }
    }

    /// Gives the place for the step's arguments, which the caller must fill.
    #[inline(always)]
    pub fn push(&mut self, seen: &StepSummary) -> &mut LazySketch {
        let (place, number) = (self.place(0), self.latest.wrapping_add(1));
        (self.tools[place % RECENT], self.sizes[place % RECENT]) = (seen.tool as u32, seen.size);
        for (key, hash) in seen.hashes().into_iter().enumerate() {
            let before = std::mem::replace(&mut self.heads[key][bucket(hash)], number);
            self.gaps[place][key] = self.latest.wrapping_sub(before);
        }
        self.latest = number;
        if place < self.steps.len() {
            self.steps[place].0 = *seen;
            return &mut self.steps[place].1;
        }
        self.steps.push((*seen, LazySketch::default()));
        &mut self.steps.last_mut().expect("one has just been pushed").1
    }

    /// Where the step of some age is. The next one has the age of zero.
    #[inline(always)]
    fn place(&self, age: usize) -> usize {
        usize::from(self.latest).wrapping_sub(age) % STEPS
    }

    #[inline(always)]
    fn at(&self, age: usize) -> Earlier<'_> {
        let (seen, request) = &self.steps[self.place(age)];
        Earlier { age, seen, request }
    }

    /// Whether the tool and the size of any recent step pass a test.
    #[inline(always)]
    pub fn any_recent(&self, test: impl Fn(u32, u32) -> bool) -> bool {
        self.tools.iter().zip(self.sizes).fold(false, |any, (tool, size)| any | test(*tool, size))
    }

    /// The steps from one age to another, both included.
    #[inline(always)]
    pub fn between(&self, newest: usize, oldest: usize) -> impl Iterator<Item = Earlier<'_>> {
        (newest..oldest.min(self.steps.len()) + 1).map(|age| self.at(age))
    }

    /// The steps that have `hash` for `key`. Newest first.
    #[inline(always)]
    pub fn with(&self, key: Key, hash: u64) -> impl Iterator<Item = Earlier<'_>> {
        let mut age = usize::from(self.latest.wrapping_sub(self.heads[key as usize][bucket(hash)])) + 1;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while age <= self.steps.len() {
                    let earlier = self.at(age);
                    age += usize::from(self.gaps[self.place(age)][key as usize]) + 1;
                    if earlier.seen.hashes()[key as usize] == hash {
                        return Some(earlier);
                    }
                }
                None
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::hash;

    fn summary([call, shape, result, outcome]: [u64; KEYS]) -> StepSummary {
        StepSummary {
            step: 0,
            elapsed_ns: 0,
            tool: 0,
            call,
            shape,
            result,
            outcome,
            size: 0,
            request_size: 0,
            called: false,
            failed: false,
            kind: Kind::Other,
            counts: Counts::default(),
            series: Series::default(),
            suspect: false,
        }
    }

    #[test]
    fn the_index_finds_the_steps_that_a_plain_scan_does() {
        let (mut history, mut state) = (History::default(), 1);
        for step in 1..20_000 {
            // Some keys repeat all the time, and others only after their numbers have wrapped.
            let hashes = [3, 40, 300, 2000].map(|choices| {
                state = hash::pair(state, 1);
                hash::pair(state % choices, 2)
            });
            for key in [Key::Call, Key::Shape, Key::Result, Key::Outcome] {
                let hash = hashes[key as usize];
                let plain = history.between(1, STEPS).filter(|it| it.seen.hashes()[key as usize] == hash);
                assert!(history.with(key, hash).map(|it| it.age).eq(plain.map(|it| it.age)), "step {step}");
            }
            history.push(&summary(hashes));
            if step % 1777 == 0 {
                history.clear();
            }
        }
    }
}
