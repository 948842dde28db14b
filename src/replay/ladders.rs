//! The settings that tuning chooses among.

use std::sync::Arc;

use super::work::RunTotals;
use crate::guards::pipeline::Plan;

/// What a limit is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Steps,
    /// In nanoseconds.
    Time,
    Tokens,
    /// In billionths of a dollar.
    Cost,
}

impl Measure {
    pub fn is_known(self, run: &RunTotals) -> bool {
        match self {
            Self::Steps => true,
            Self::Time => run.has_times(),
            Self::Tokens => run.has_tokens(),
            Self::Cost => run.has_cost(),
        }
    }

    pub fn of(self, run: &RunTotals) -> u64 {
        match self {
            Self::Steps => run.work.steps,
            Self::Time => run.elapsed_ns,
            Self::Tokens => run.work.tokens,
            Self::Cost => run.work.cost.0,
        }
    }
}

pub enum Rungs {
    Detectors(Vec<Arc<Plan>>),
    Limits(Measure, Vec<u64>),
}

/// The settings of one guard, from the most lenient to the strictest. Each is a *rung*.
pub struct Ladder {
    pub rungs: Rungs,
    /// The factor by which its expected gain is discounted.
    pub weight: f64,
    /// The rung that is worth having even where it saves nothing on these runs.
    pub default: Option<usize>,
    /// The limit that the config has now.
    pub current: Option<usize>,
}

impl Ladder {
    pub fn height(&self) -> usize {
        match &self.rungs {
            Rungs::Detectors(plans) => plans.len(),
            Rungs::Limits(_, limits) => limits.len(),
        }
    }

    /// About as far as it is from one long solved run to the next: a tenth of a limit, or of a detector's rungs.
    pub fn stride_from(&self, rung: usize) -> usize {
        let further = match &self.rungs {
            Rungs::Detectors(plans) => rung + plans.len() / 10,
            Rungs::Limits(_, limits) => {
                limits.partition_point(|limit| *limit > limits[rung] - limits[rung] / 10)
            }
        };
        further.max(rung + 1)
    }

    pub fn measure(&self) -> Option<Measure> {
        match self.rungs {
            Rungs::Detectors(_) => None,
            Rungs::Limits(measure, _) => Some(measure),
        }
    }
}

/// All plans have the same tool policies.
pub struct SearchSpace {
    /// The detectors in use.
    pub current: Arc<Plan>,
    /// The settings in use are the user's own, and not the default ones.
    pub is_current_chosen: bool,
    /// What every choice has: the tool policies, and the detectors that a profile adds.
    pub fixed: Arc<Plan>,
    pub ladders: Vec<Ladder>,
}

/// A guard list.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Choice {
    /// It has [`SearchSpace::current`] in place of [`SearchSpace::fixed`].
    pub has_current_detectors: bool,
    /// For each ladder.
    pub rungs: Vec<Option<usize>>,
}

impl SearchSpace {
    pub fn current_choice(&self) -> Choice {
        Choice {
            has_current_detectors: true,
            rungs: self.ladders.iter().map(|ladder| ladder.current).collect(),
        }
    }
}
