//! Plays events to real runs, on a clock that follows the recording.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::period::Periodic;
use super::work::{RunTotals, Work};
use crate::base::clock::Clock;
use crate::base::verdict::{Nudge, Stop};
use crate::guards::step::{RESPOND, Step};
use crate::ledger::{Budget, HostError, Period};
use crate::recordings::{Label, RecordedEvent, RecordedStep, RunVisitor};
use crate::run::{Host, Options, Origin, Report, Run, RunConfig};

/// The host of replayed runs. Their errors are the stops themselves, and their warnings are dropped.
pub struct Replay;

impl Host for Replay {
    type Ref = Arc<Run<Self>>;
    type Error = Arc<Stop>;
    type Data = ();
    type Guards = ();

    fn error(stop: Box<Stop>, _retry_after_ns: Option<u64>) -> Result<Arc<Stop>, Arc<Stop>> {
        Ok(stop.into())
    }

    fn unwrap(_failure: HostError) -> Arc<Stop> {
        unreachable!("a replay has no stores and no custom guards")
    }
}

/// A run whose clock reads `now_ns`.
pub(super) fn new_run(config: &RunConfig, now_ns: &Arc<AtomicU64>) -> Run<Replay> {
    let options = Options { enforcing: true, latching: true, clock: Clock::Manual(now_ns.clone()) };
    Run::new(config, options, (), ())
}

/// Reports an event to a run as a live program would. `step` is the event's step, as guards take it.
#[inline]
pub(super) fn play(
    run: &Run<Replay>,
    event: &RecordedEvent,
    step: Option<&Step<'_>>,
) -> Result<Option<Arc<Nudge>>, Arc<Stop>> {
    let no_custom_guards = |_| Ok(Vec::new());
    let Some((recorded, step)) = event.step.as_ref().zip(step) else {
        return run.chain(None, |chain| {
            chain.charge(event.spending.spent, None)?;
            event.observation.iter().try_for_each(|observation| chain.observe(&observation.for_guards()))?;
            Ok(None)
        });
    };
    run.switch_conversation(recorded.conversation);
    if !recorded.refused && run.is_plain() {
        return run.step_plain(step, recorded.turn, event.spending.spent);
    }
    let origin = Origin { turn: recorded.turn, ..Origin::DIRECT };
    run.chain(None, |chain| match recorded.refused {
        true => chain.check(&step.call, &origin, no_custom_guards).map(|()| None),
        false => {
            chain
                .record(&Report { origin, ..Report::direct(step, event.spending.spent) }, no_custom_guards)
                .verdict
        }
    })
}

pub struct StopPoint {
    pub stop: Stop,
    /// How many steps had been taken.
    pub steps: u64,
    /// The tool of the call that brought it on; none if spending did.
    pub tool: Option<String>,
    /// That call was refused, and so is not among `steps`.
    pub refused: bool,
}

/// What became of one run.
#[derive(Default)]
pub struct Replayed {
    pub label: Label,
    /// Runs are numbered from 1 as they open.
    pub serial: u64,
    pub extent: RunTotals,
    /// Those whose result was not recorded, and in which most detectors can see no repeat.
    pub steps_without_result: u64,
    /// Those whose result is known only by its hash, so that it cannot show a wait or a receipt.
    pub steps_without_text: u64,
    pub halt: Option<StopPoint>,
    /// The step of the first nudge.
    pub nudged_at: Option<u64>,
    /// What the recording did after the stop.
    pub saved: Work,
}

impl Replayed {
    /// A stop after which the recording did nothing more would have changed nothing.
    pub fn cut(&self) -> Option<Work> {
        (!self.saved.is_empty()).then_some(self.saved)
    }
}

#[derive(Default)]
pub struct OpenRun {
    /// Made when it is first needed, since many traced runs never take a step.
    run: Option<Arc<Run<Replay>>>,
    parent: Option<Arc<Run<Replay>>>,
    now_ns: Arc<AtomicU64>,
    so_far: Replayed,
}

/// Hands each run to `done`, when it ends.
pub struct Player<F> {
    config: RunConfig,
    periodic: Vec<Periodic>,
    done: F,
    opened: u64,
    /// How many steps each tool has had, if they are being counted. A refused call adds none.
    pub(super) tools: Option<BTreeMap<String, u64>>,
}

impl<F: FnMut(Replayed)> Player<F> {
    /// Budgets start empty and live in memory, so that a replay never charges a real one. Rate limits
    /// are left out: they delay calls, and stop no run.
    pub fn new(live: &RunConfig, done: F) -> Self {
        let detached = |(position, budget): &(usize, Arc<Budget>)| {
            (*position, Arc::new(Budget::in_memory(budget.settings)))
        };
        let budgets = live.budgets.iter().map(detached).collect();
        let config = RunConfig { budgets, limiters: Vec::new(), ..live.clone() };
        Self { config, periodic: Vec::new(), done, opened: 0, tools: None }
    }

    /// Makes the budgets at these positions of the guard list start afresh in each period.
    pub(super) fn set_periods(&mut self, periods: &[(usize, Period)]) {
        for (position, budget) in &self.config.budgets {
            let period = periods.iter().find(|(at, _)| at == position);
            self.periodic.extend(period.map(|(_, period)| Periodic::new(budget.clone(), *period)));
        }
    }

    fn started(&self, open_run: &mut OpenRun) -> Arc<Run<Replay>> {
        let start = || {
            let run = new_run(&self.config, &open_run.now_ns);
            // A run that is nested deeper than a live one can be is replayed by itself.
            let _ = run.enter(open_run.parent.take());
            Arc::new(run)
        };
        open_run.run.get_or_insert_with(start).clone()
    }
}

impl<F: FnMut(Replayed)> RunVisitor for Player<F> {
    type Run = OpenRun;

    fn ignored(&self, tool: &str) -> &[u64] {
        self.config.plan.ignored(tool)
    }

    fn open(&mut self, parent: Option<&mut OpenRun>) -> OpenRun {
        self.opened += 1;
        let so_far = Replayed { serial: self.opened, ..Replayed::default() };
        OpenRun { parent: parent.map(|parent| self.started(parent)), so_far, ..OpenRun::default() }
    }

    fn event(&mut self, open_run: &mut OpenRun, event: RecordedEvent) {
        let RecordedEvent { ref step, elapsed_ns, ts, .. } = event;
        let (work, steps_before) = (Work::of(&event), open_run.so_far.extent.work.steps);
        open_run.so_far.extent.add(&event);
        let refused = step.as_ref().is_some_and(|step| step.refused);
        if let Some(step) = step {
            open_run.so_far.steps_without_result +=
                u64::from(!refused && !step.error && step.result.is_none() && step.tool != RESPOND);
            open_run.so_far.steps_without_text +=
                u64::from(step.result.as_ref().is_some_and(|it| it.is_left_out()));
            if let Some(tools) = &mut self.tools {
                match tools.get_mut(&step.tool) {
                    Some(steps) => *steps += work.steps,
                    None => drop(tools.insert(step.tool.clone(), work.steps)),
                }
            }
        }
        if open_run.so_far.halt.is_some() {
            return open_run.so_far.saved.add(work);
        }
        let run = self.started(open_run);
        open_run.now_ns.store(elapsed_ns, Ordering::Relaxed);
        if let Some(ts) = ts {
            self.periodic.iter_mut().for_each(|budget| budget.switch_period(ts));
        }
        // No call is made in a run that an ancestor has stopped, and no model call once a limit is reached.
        let admitted = run.chain(None, |chain| match step {
            Some(_) => chain.stopped().map_or(Ok(()), Err),
            None => chain.check_limits(),
        });
        let happens = admitted.is_ok();
        let verdict =
            admitted.and_then(|()| play(&run, &event, step.as_ref().map(RecordedStep::for_guards).as_ref()));
        let so_far = &mut open_run.so_far;
        match verdict {
            Ok(nudge) => so_far.nudged_at = so_far.nudged_at.or(nudge.map(|_| steps_before + work.steps)),
            Err(stop) => {
                let (steps, saved) =
                    if happens { (steps_before + work.steps, Work::default()) } else { (steps_before, work) };
                let (refused, tool) =
                    (refused || (!happens && step.is_some()), event.step.map(|step| step.tool));
                (so_far.halt, so_far.saved) =
                    (Some(StopPoint { stop: (*stop).clone(), steps, tool, refused }), saved);
            }
        }
    }

    fn close(&mut self, open_run: OpenRun, label: Label) {
        if open_run.run.is_some() || label.counts_if_empty() {
            (self.done)(Replayed { label, ..open_run.so_far });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Amount;
    use crate::recordings::{Input, read_runs};

    /// Plays a recording, and notes the latest turn in the run's own table, and the run's time, at its end.
    struct Probe<F>(Player<F>, Option<RecordedStep>, (u64, u64));

    impl<F: FnMut(Replayed)> RunVisitor for Probe<F> {
        type Run = OpenRun;

        fn ignored(&self, _tool: &str) -> &[u64] {
            &[]
        }

        fn open(&mut self, parent: Option<&mut OpenRun>) -> OpenRun {
            self.0.open(parent)
        }

        fn event(&mut self, open_run: &mut OpenRun, event: RecordedEvent) {
            self.1.clone_from(&event.step);
            self.0.event(open_run, event);
        }

        fn close(&mut self, open_run: OpenRun, _label: Label) {
            let (run, step) = (open_run.run.unwrap(), self.1.as_ref().unwrap().for_guards());
            let report = Report::direct(&step, Amount::ZERO);
            let next = run.chain(None, |chain| chain.record(&report, |_| Ok(Vec::new())).numbers);
            self.2 = (next.unwrap().turn - 1, run.elapsed_ns() / 1_000_000_000);
        }
    }

    fn turns_and_seconds(lines: &[&str]) -> (u64, u64) {
        let probe = Probe(Player::new(&RunConfig::default(), drop), None, (0, 0));
        let (probe, reading) = read_runs(
            &[Input::Memory(lines.join("\n").into_bytes().into())],
            &Default::default(),
            &mut (),
            probe,
        )
        .unwrap();
        assert_eq!(reading.damaged.named, []);
        probe.2
    }

    #[test]
    fn a_run_file_gives_its_turns_and_times() {
        let timed = r#"{"steps": [{"tool": "a", "turn": 1, "t": 5}, {"tool": "a", "turn": 1, "t": 9.5},
            {"tool": "a", "turn": 2, "t": 7}, {"tool": "a", "turn": 2}]}"#;
        assert_eq!(turns_and_seconds(&[timed]), (2, 9));
        assert_eq!(
            turns_and_seconds(&[r#"{"steps": [{"tool": "a"}, {"tool": "a"}, {"tool": "a"}]}"#]),
            (3, 0)
        );
    }

    #[test]
    fn a_trace_gives_its_turns_and_times() {
        let records = [(1, 1), (2, 1), (3, 1), (4, 2)].map(|(step, turn)| {
            format!(r#"{{"v":1,"kind":"event","name":"tool.a","step":{step},"turn":{turn},"ts":{step}0}}"#)
        });
        assert_eq!(turns_and_seconds(&records.each_ref().map(String::as_str)), (2, 30));
    }

    #[test]
    fn the_calls_of_one_message_are_one_turn() {
        let asks =
            r#"{"role":"assistant","tool_calls":[{"function":{"name":"a"}},{"function":{"name":"b"}}]}"#;
        let (says, user) = (r#"{"role":"assistant","content":"Hi"}"#, r#"{"role":"user","content":"Go"}"#);
        assert_eq!(turns_and_seconds(&[asks, asks]).0, 2);
        assert_eq!(turns_and_seconds(&[user, says, user, asks, says]).0, 3);
    }

    #[test]
    fn the_items_of_one_response_are_one_turn() {
        let (thinks, says) = (r#"{"type":"reasoning"}"#, r#"{"role":"assistant","content":"Hi"}"#);
        let call = r#"{"type":"function_call","call_id":"c","name":"a"}"#;
        let output = r#"{"type":"function_call_output","call_id":"c","output":"x"}"#;
        assert_eq!(turns_and_seconds(&[thinks, says, call, says, call, output, output]).0, 1);
        assert_eq!(turns_and_seconds(&[call, call, output, output, call, output, says, call]).0, 3);
    }
}
