//! Picks the guards that save most, among those that keep to a rate of false stops.

use std::cmp::Reverse;

use super::conformal::{ConformalSearch, allowance};
use super::ladders::{Choice, Measure, SearchSpace};
use super::scoring::ScoredRun;
use crate::collections::sort;
use crate::recordings::Outcome;

/// One more guard must save at least one in this many steps of unsolved runs to be worth having.
const LEAST_GAIN: u64 = 200;

/// The runs that a choice may learn from.
pub struct TrainingSet<'a> {
    pub space: &'a SearchSpace,
    pub solved: Vec<&'a ScoredRun>,
    unsolved: Vec<&'a ScoredRun>,
    /// For each ladder, the solved runs that it stops, each after the first rung that does.
    pub false_stops: Vec<Vec<(usize, usize)>>,
    /// For each ladder, how many solved runs did not record the quantity that it limits. A live run would
    /// have it, so even one such run rules the ladder out.
    pub lacking: Vec<usize>,
    pub unsolved_steps: u64,
}

impl<'a> TrainingSet<'a> {
    pub fn new(space: &'a SearchSpace, scored_runs: impl Iterator<Item = &'a ScoredRun>) -> Self {
        let (mut solved, unsolved): (Vec<_>, Vec<_>) =
            scored_runs.partition(|scored| scored.label.outcome == Some(Outcome::Success));
        // Ties are then broken alike, whatever the order of the inputs.
        sort::by_key(&mut solved, |scored| scored.label.key());
        let false_stops = |ladder| {
            let stopped =
                solved.iter().enumerate().filter_map(|(run, scored)| Some((scored.first_rung(ladder)?, run)));
            let mut false_stops: Vec<_> = stopped.collect();
            false_stops.sort_unstable();
            false_stops
        };
        let lacking =
            |measure: Measure| solved.iter().filter(|scored| !measure.is_known(&scored.extent)).count();
        Self {
            space,
            false_stops: (0..space.ladders.len()).map(false_stops).collect(),
            lacking: space.ladders.iter().map(|ladder| ladder.measure().map_or(0, lacking)).collect(),
            unsolved_steps: unsolved.iter().map(|scored| scored.extent.work.steps).sum(),
            solved,
            unsolved,
        }
    }

    /// The solved runs that a choice stops, if only at their last step.
    pub fn stopped(&self, choice: &Choice) -> usize {
        self.solved.iter().filter(|scored| scored.is_stopped(choice)).count()
    }

    /// The settings to use: the calibrated ones, unless the current ones keep to the rate and do as well.
    pub fn choose(&self, calibrated: Option<&Choice>, rate: f64) -> Choice {
        let current = self.space.current_choice();
        let merit = |choice: &Choice| {
            let saved = self.unsolved.iter().filter_map(|scored| scored.score(choice).cut);
            (saved.map(|cut| cut.steps).sum::<u64>(), Reverse(self.stopped(choice)))
        };
        let is_within_rate = self.stopped(&current) as f64 <= rate * self.solved.len() as f64 + 1e-9;
        // A guarantee and a step limit are worth more than settings that nobody has chosen, or that nothing tests.
        let wins_ties = !self.space.is_current_chosen || self.unsolved.is_empty();
        let is_better =
            |choice: &&Choice| !is_within_rate || (merit(choice), wins_ties) > (merit(&current), false);
        calibrated.filter(is_better).unwrap_or(&current).clone()
    }

    /// `None` if there are too few solved runs, or what cannot be changed already stops too many. With the choice
    /// comes whether the bound holds for it.
    pub fn calibrate(&self, rate: f64) -> Option<(Choice, bool)> {
        let mut search = ConformalSearch::new(self, allowance(rate, self.solved.len()))?;
        search.take_first_turns();
        let floors = search.rungs.clone();
        search.take_other_turns();
        let (mut rungs, mut is_bounded) = (self.trim(search.rungs, &floors), true);
        // A limit from the user's config is kept even if its ladder got no turn. It is then set from all
        // solved runs, which voids the guarantee.
        for ((ladder, rung), false_stops) in self.space.ladders.iter().zip(&mut rungs).zip(&self.false_stops)
        {
            if let (Some(current), None) = (ladder.current, *rung) {
                let last_safe_rung =
                    false_stops.first().map_or(current, |(first, _)| first.saturating_sub(1));
                (*rung, is_bounded) = (Some(current.min(last_safe_rung)), false);
            }
        }
        Some((Choice { has_current_detectors: false, rungs }, is_bounded))
    }

    /// Drops what adds little, and loosens the rest as far as that costs nothing. Fewer runs are stopped for it,
    /// so the bound still holds. A step limit that saves anything stays, for the long runs that are yet to come.
    fn trim(&self, mut rungs: Vec<Option<usize>>, floors: &[Option<usize>]) -> Vec<Option<usize>> {
        // The guards that are trusted least are the first to go.
        let mut order: Vec<_> = (0..rungs.len()).rev().collect();
        sort::by(&mut order, |a, b| self.space.ladders[*a].weight.total_cmp(&self.space.ladders[*b].weight));
        for ladder in order {
            let Some(rung) = rungs[ladder].filter(|rung| Some(*rung) > floors[ladder]) else { continue };
            rungs[ladder] = floors[ladder];
            let without = self.saved_in_each(&rungs);
            let gain = self.gain(&without, ladder, rung);
            if gain > 0 && self.space.ladders[ladder].measure() == Some(Measure::Steps) {
                rungs[ladder] = Some(rung);
            } else if gain * LEAST_GAIN >= self.unsolved_steps.max(1) {
                let looser: Vec<_> = (0..rung).collect();
                rungs[ladder] =
                    Some(looser.partition_point(|looser| self.gain(&without, ladder, *looser) < gain));
            }
        }
        rungs
    }

    /// The steps that these rungs save in each unsolved run.
    pub fn saved_in_each(&self, rungs: &[Option<usize>]) -> Vec<u64> {
        let choice = Choice { has_current_detectors: false, rungs: rungs.into() };
        self.unsolved.iter().map(|scored| scored.score(&choice).cut.map_or(0, |cut| cut.steps)).collect()
    }

    /// The steps that a rung saves besides those.
    pub fn gain(&self, saved: &[u64], ladder: usize, rung: usize) -> u64 {
        self.unsolved
            .iter()
            .zip(saved)
            .map(|(scored, saved)| scored.saved_by(ladder, rung).saturating_sub(*saved))
            .sum()
    }
}
