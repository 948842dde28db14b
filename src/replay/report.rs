//! `stepguard replay`: which runs stop, where, why, and what that saves.

use std::collections::BTreeMap;

use serde::Serialize;

use super::detail::Detail;
use super::tally::{Score, Tally};
use super::{Player, Replayed};
use crate::ledger::Period;
use crate::recordings::{Input, Outcome, Outcomes, ProgressListener, ReadError, ReadSummary, read_runs};
use crate::run::RunConfig;

#[derive(Serialize)]
pub(super) struct Stopped {
    #[serde(skip)]
    pub key: u64,
    #[serde(skip)]
    pub serial: u64,
    id: String,
    source: String,
    file: String,
    line: u64,
    /// Its name if the recording has one, or else the start of the user's first message.
    task: String,
    pub outcome: Option<Outcome>,
    pub steps: u64,
    /// The step that brought the stop on, or the last one before the spending that did.
    pub step: u64,
    tool: Option<String>,
    refused: bool,
    nudged_at: Option<u64>,
    error: &'static str,
    guard: &'static str,
    code: &'static str,
    message: String,
    pub evidence: Vec<(u64, f32)>,
    /// False if the recording ends at the stop anyway.
    pub counts: bool,
    pub saved_steps: u64,
    saved_tokens: u64,
    pub saved_cost_usd: f64,
}

impl Stopped {
    fn of(run: Replayed) -> Option<Self> {
        let Replayed { label, serial, extent, halt, nudged_at, saved, .. } = run;
        let halt = halt?;
        Some(Self {
            key: label.key(),
            serial,
            id: label.id,
            source: label.source,
            file: label.file,
            line: label.line,
            task: if label.task_name.is_empty() { label.prompt } else { label.task_name },
            outcome: label.outcome,
            steps: extent.work.steps,
            step: halt.steps + u64::from(halt.refused),
            tool: halt.tool,
            refused: halt.refused,
            nudged_at,
            error: halt.stop.cause.error_name(),
            guard: halt.stop.guard,
            code: halt.stop.code,
            evidence: halt.stop.evidence.iter().map(|item| (item.step, item.similarity)).collect(),
            message: halt.stop.message,
            counts: !saved.is_empty(),
            saved_steps: saved.steps,
            saved_tokens: saved.tokens,
            saved_cost_usd: saved.cost.usd(),
        })
    }
}

#[derive(Default, Serialize)]
struct Total {
    #[serde(flatten)]
    tally: Tally,
    /// The number of steps of each tool.
    tools: BTreeMap<String, u64>,
}

#[derive(Default, Serialize)]
pub struct Report {
    total: Total,
    sources: BTreeMap<String, Tally>,
    pub(super) stops: Vec<Stopped>,
    steps_without_result: u64,
    steps_without_text: u64,
    idle_policies: Vec<String>,
    #[serde(flatten)]
    pub(super) reading: ReadSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) detail: Option<Detail>,
}

impl Report {
    fn count(&mut self, source: String, score: Score) {
        self.total.tally.add(score);
        self.sources.entry(source).or_default().add(score);
    }
}

/// `periods` has the position in the guard list of each budget that has one.
pub fn replay(
    inputs: &[Input],
    outcomes: &Outcomes,
    listener: &mut dyn ProgressListener,
    guards: &RunConfig,
    periods: &[(usize, Period)],
) -> Result<Report, ReadError> {
    let (mut report, mut unmarked) = (Report::default(), Vec::new());
    let mut player = Player::new(guards, |run: Replayed| {
        report.steps_without_result += run.steps_without_result;
        report.steps_without_text += run.steps_without_text;
        let score = Score { outcome: run.label.outcome, extent: run.extent, cut: run.cut() };
        // A trace may give an outcome after its run, which cannot be counted until everything has been read.
        match run.label.is_traced() && score.outcome.is_none() {
            true => unmarked.push((run.label.source.clone(), run.label.key(), score)),
            false => report.count(run.label.source.clone(), score),
        }
        report.stops.extend(Stopped::of(run));
    });
    player.tools = Some(BTreeMap::new());
    player.set_periods(periods);
    let (player, reading) = read_runs(inputs, outcomes, listener, player)?;
    let mut tools = { player }.tools.unwrap_or_default();
    for (source, key, score) in unmarked {
        report.count(source, Score { outcome: reading.marked(key), ..score });
    }
    for stop in &mut report.stops {
        stop.outcome = stop.outcome.or(reading.marked(stop.key));
    }
    report.idle_policies =
        guards.plan.tools().filter(|tool| !tools.contains_key(*tool)).map(Into::into).collect();
    tools.retain(|_, steps| *steps > 0);
    (report.total.tools, report.reading) = (tools, reading);
    Ok(report)
}
