//! Loops that were not stopped at the time, found by replay.

use serde::Serialize;

use super::{ReplayedStop, label};
use crate::recordings::{Input, ProgressListener, ReadError, RunSplitter, read_traces};
use crate::replay::{Player, Replayed};
use crate::run::RunConfig;

#[derive(Default, Serialize)]
pub struct Loops {
    runs: u64,
    /// The first run that would be stopped, where it begins, and why.
    run: String,
    place: String,
    message: String,
    /// Runs that were replayed in pieces, because too many were open at once.
    cut_short: u64,
    steps_without_result: u64,
    steps_without_text: u64,
    /// Empty unless they were asked for.
    stops: Vec<ReplayedStop>,
}

/// `config` should hold only guards against loops, since any stop counts.
pub fn find_loops(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    config: &RunConfig,
    with_stops: bool,
) -> Result<Loops, ReadError> {
    let mut loops = Loops::default();
    let mut splitter = RunSplitter::new(Player::new(config, |replayed: Replayed| {
        loops.steps_without_result += replayed.steps_without_result;
        loops.steps_without_text += replayed.steps_without_text;
        if with_stops {
            loops.stops.extend(ReplayedStop::of(&replayed));
        }
        let Some(halt) = replayed.halt else { return };
        if loops.runs == 0 {
            loops.run = label(&replayed.label.id);
            loops.place = format!("{}:{}", replayed.label.file, replayed.label.line);
            loops.message = halt.stop.message;
        }
        loops.runs += 1;
    }));
    read_traces(inputs, listener, |record, place| {
        splitter.feed(record, place);
        Ok(())
    })?;
    splitter.finish();
    let cut_short = splitter.cut_short;
    drop(splitter);
    Ok(Loops { cut_short, ..loops })
}
