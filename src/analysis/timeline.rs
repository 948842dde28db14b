//! What chosen runs did, in order. A summary has counted their marks, so this second pass knows beforehand
//! which to keep.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::LONGEST_NAME;
use super::items::{Item, StopDetails, TextTable};
use super::marks::{self, Mark};
use super::replayed::{ReplayedStop, read_with_stops};
use crate::base::hash;
use crate::recordings::{Input, Kind, ProgressListener, Raw, ReadError, Record};

/// This many marks after a stop are shown with it, since the step that caused it is recorded after it.
const AFTER_STOP: u64 = 3;
/// How many spans are remembered that begin between a guard's event and the run's next action.
const MOST_LATER_SPANS: usize = 1024;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimelineRequest {
    /// From the run's summary: its key, its number of marks, and the mark that matters most.
    locator: (u64, u64, u64),
    started: Option<f64>,
    /// How many marks to keep, and how many of those with their texts.
    keep: u64,
    detailed: u64,
}

/// What a `tool.result` or `tool.error` event says of a step.
#[derive(Clone, Copy)]
struct Reply {
    output: u32,
    error: u32,
    identity: u64,
}

#[derive(Default, Serialize)]
struct Timeline {
    items: Vec<Item>,
    stop: Option<Box<StopDetails>>,
    #[serde(skip)]
    cursor: Cursor,
}

#[derive(Default)]
struct Cursor {
    started: Option<f64>,
    /// The marks below `head` are kept, and those in `window`.
    head: u64,
    window: Range<u64>,
    detailed: Range<u64>,
    marks: u64,
    steps: u64,
    /// How many items are in their final places.
    explained: usize,
    /// The spans that began after an item that is not yet in its final place, and how many items there were.
    later_spans: Vec<(u64, usize)>,
    /// A step that a guard's event cites and that is still to come, and the place of that event.
    cited: Option<(u64, usize)>,
    /// The place of the latest step, while its result may yet follow.
    unanswered: Option<usize>,
    /// agentguard47 gives a span's result in an event inside it.
    early_reply: Option<(u64, Reply)>,
}

impl Timeline {
    fn new(wanted: &TimelineRequest) -> Self {
        let (_, marks, focus) = wanted.locator;
        let head = wanted.keep / 5;
        let focus = focus.saturating_add(AFTER_STOP).min(marks);
        let around = |end: u64, length: u64| end.saturating_sub(length)..end.max(length);
        let window = around(focus.max(wanted.keep), wanted.keep - head);
        let detailed = around(focus, wanted.detailed);
        let cursor = Cursor { started: wanted.started, head, window, detailed, ..Cursor::default() };
        Self { items: Vec::with_capacity(marks.min(wanted.keep) as usize + 2), stop: None, cursor }
    }

    fn add(&mut self, record: &Record<'_>, texts: &mut TextTable) {
        let mark = Mark::of(record);
        self.note_verdict(record, mark);
        if record.is_reply() {
            self.answer(record, texts);
        } else if let Some(place) = self.cursor.unanswered.filter(|_| record.retries_step()) {
            self.items[place].error = texts.place("failed, and was retried", LONGEST_NAME);
        }
        let cursor = &mut self.cursor;
        if record.kind == Kind::Start
            && cursor.explained < self.items.len()
            && cursor.later_spans.len() < MOST_LATER_SPANS
        {
            cursor.later_spans.push((record.span_key(), self.items.len()));
        }
        let Some(mark) = mark else { return };
        let number = cursor.marks;
        cursor.marks += 1;
        if mark == Mark::Step {
            cursor.steps = record.step.unwrap_or(cursor.steps.saturating_add(1));
            cursor.unanswered = None;
        }
        if number < cursor.head || cursor.window.contains(&number) {
            let detailed = cursor.detailed.contains(&number);
            let item = self.item(record, mark, detailed, texts);
            self.push(item, record);
        } else {
            match self.items.last_mut() {
                Some(gap) if gap.mark == Mark::Gap => gap.step = gap.step.saturating_add(1),
                _ => self.items.push(Item::new(Mark::Gap, 1)),
            }
        }
    }

    fn note_verdict(&mut self, record: &Record<'_>, mark: Option<Mark>) {
        if let (Some(stop), Some(cost)) = (&mut self.stop, record.cost) {
            let unexplained = &self.items[self.cursor.explained..];
            let is_cause = record.version > 0
                && unexplained.last().is_some_and(|last| matches!(last.mark, Mark::Stop | Mark::WouldStop));
            if !is_cause {
                stop.cost_after_usd = stop.cost_after_usd.plus(cost);
            }
        }
        if self.stop.as_ref().is_some_and(|stop| stop.enforced) {
            return;
        }
        if mark == Some(Mark::Stop) || (mark == Some(Mark::WouldStop) && self.stop.is_none()) {
            let class = marks::verdict_type(record).unwrap_or_default();
            self.stop = Some(
                StopDetails::new(record.data, &class, &marks::guard(record), mark == Some(Mark::Stop)).into(),
            );
        } else if let Some(guard) = marks::stopped_by(record) {
            let class = marks::error_type(record).unwrap_or_default();
            self.stop = Some(StopDetails::new(record.error, &class, &guard, true).into());
        }
    }

    fn item(&mut self, record: &Record<'_>, mark: Mark, detailed: bool, texts: &mut TextTable) -> Item {
        let mut item = Item::new(mark, if mark == Mark::Step { self.cursor.steps } else { 0 });
        let by_date = marks::period(record).zip(self.cursor.started).map(|((began, _), run)| began - run);
        let by_age = || record.elapsed_ms.map(|ms| (ms - record.duration_ms.unwrap_or(0.0)) / 1e3);
        item.at_ms = by_date.or_else(by_age).map(|seconds| (seconds * 1e5).round() / 1e2);
        item.duration_ms = record.duration_ms.map(|ms| ((ms * 1e2).round() / 1e2) as f32);
        (item.cost_usd, item.tokens) = (record.cost.unwrap_or_default().usd(), record.tokens);
        let name = match mark {
            Mark::Step => record.tool().unwrap_or_default().into(),
            Mark::Model => record.model.as_deref().unwrap_or(&record.name).into(),
            Mark::Blocked => record.json.get("tool").plain_text(),
            _ => marks::guard(record),
        };
        item.name = texts.place(&name, LONGEST_NAME);
        if mark.is_guard_event() {
            item.output = texts.value(record.data.get("message"));
            return item;
        }
        if !record.error.is_null() {
            let [class, message] = record.error.pick(["type", "message"]);
            item.error = texts.error(class, if detailed { message } else { Raw::NULL });
        }
        if mark != Mark::Model {
            if detailed {
                (item.input, item.output) = (texts.value(record.data), texts.value(record.result));
            }
            let args = record.args_hash.unwrap_or_else(|| hash::bytes(record.data.text().as_bytes()));
            item.identity = hash::pair(hash::bytes(name.as_bytes()), args) ^ record.result_hash.unwrap_or(0);
            let span = record.span_key();
            if let Some((_, reply)) = self.cursor.early_reply.take_if(|(inside, _)| *inside == span)
                && record.kind == Kind::End
            {
                reply.give_to(&mut item);
            }
        }
        item
    }

    /// Adds an item. A guard's event is written before the step that caused it, so the two are put in causal
    /// order. Times cannot tell that order, since any delay may come between two records.
    fn push(&mut self, item: Item, record: &Record<'_>) {
        let mut place = self.items.len();
        if record.version > 0 && item.mark.is_guard_event() {
            self.note_guard_event(record);
        } else if record.version > 0 {
            place -= self.effects_of(&item, record);
            let cursor = &mut self.cursor;
            // The records of calls that ran at the same time may come between an event and its cause.
            if let Some((_, event)) = cursor.cited.take_if(|(step, _)| record.step == Some(*step)) {
                place = place.min(event);
            } else if let Some((_, event)) = &mut cursor.cited {
                *event += usize::from(place <= *event);
            }
            cursor.explained = self.items.len() + 1;
            cursor.later_spans.clear();
        }
        self.items.insert(place, item);
        if item.mark == Mark::Step && record.kind == Kind::Event && record.result_hash.is_none() {
            self.cursor.unanswered = Some(place);
        }
    }

    fn note_guard_event(&mut self, record: &Record<'_>) {
        let [evidence, code] = record.data.pick(["evidence", "code"]);
        let latest = evidence.items().filter_map(|pair| pair.items().next()?.as_u64()).max();
        let is_shown = |step: u64| {
            self.items.iter().rev().any(|item| item.mark == Mark::Step && u64::from(item.step) == step)
        };
        if let Some(step) = latest.filter(|step| *step != self.cursor.steps && !is_shown(*step))
            && self.cursor.cited.is_none_or(|(awaited, _)| awaited != step)
        {
            self.cursor.cited = Some((step, self.items.len()));
        }
        // No action causes the stop that `run.stop` makes.
        if record.data.get("guard").is_null() && code.plain_text() == "stopped" {
            self.cursor.explained = self.items.len() + 1;
        }
    }

    /// How many of the guards' events that come just before an action were caused by it.
    fn effects_of(&self, action: &Item, record: &Record<'_>) -> usize {
        let own = self
            .cursor
            .later_spans
            .iter()
            .find(|(span, _)| record.kind == Kind::End && *span == record.span_key());
        let began = own.map_or(0, |(_, items)| *items);
        let was_refused = action.mark == Mark::Blocked || !record.error.is_null();
        let is_effect = |place: &usize| match self.items[*place].mark {
            // A call is judged before its span begins, and in observe mode it then goes ahead.
            Mark::WouldStop => true,
            Mark::Stop => *place >= began || was_refused,
            Mark::Refusal => was_refused,
            Mark::Nudge => *place >= began,
            Mark::Warning => {
                *place >= began && (action.mark == Mark::Model || record.tokens > 0 || record.cost.is_some())
            }
            _ => false,
        };
        (self.cursor.explained..self.items.len()).rev().take_while(is_effect).count()
    }

    fn answer(&mut self, record: &Record<'_>, texts: &mut TextTable) {
        let [result, output, class, message] =
            record.data.pick(["result", "output", "error_type", "message"]);
        let [own_class, own_message] = record.error.pick(["type", "message"]);
        let (result, message) = (record.result.or(result).or(output), own_message.or(message));
        let identity =
            record.result_hash.unwrap_or_else(|| hash::bytes(result.or(message).text().as_bytes()));
        let (near, marks) = (&self.cursor.detailed, self.cursor.marks);
        let shown = |text| if (near.start..=near.end).contains(&marks) { text } else { Raw::NULL };
        let is_kept =
            marks <= self.cursor.head || (self.cursor.window.start..=self.cursor.window.end).contains(&marks);
        let failed = is_kept && (record.name == "tool.error" || !record.error.is_null());
        let error = if failed { texts.error(own_class.or(class), shown(message)) } else { 0 };
        let reply = Reply { output: texts.value(shown(result)), error, identity };
        match self.cursor.unanswered.take_if(|_| record.version == 0 || record.of_step.is_some()) {
            Some(place) => {
                if record.of_step.is_some() {
                    // The outcome of the last try is the step's.
                    self.items[place].error = 0;
                }
                reply.give_to(&mut self.items[place]);
            }
            None if record.version == 0 => self.cursor.early_reply = Some((record.span_key(), reply)),
            None => {}
        }
    }

    fn finish(&mut self, texts: &mut TextTable) {
        let mut first_seen = HashMap::new();
        for item in self.items.iter_mut().filter(|item| item.mark == Mark::Step) {
            let first = *first_seen.entry(item.identity).or_insert(item.step);
            item.same_as = if first == item.step { 0 } else { first };
        }
        // A stop that only a span's end tells of has no mark of its own.
        if let Some(stop) = &self.stop
            && !self.items.iter().any(|item| matches!(item.mark, Mark::Stop | Mark::WouldStop))
        {
            let at_ms = self.items.iter().filter_map(|item| item.at_ms).reduce(f64::max);
            let (name, output) =
                (texts.place(&stop.guard, LONGEST_NAME), texts.place(&stop.message, texts.longest));
            let mark = if stop.enforced { Mark::Stop } else { Mark::WouldStop };
            self.items.push(Item { at_ms, name, output, ..Item::new(mark, 0) });
        }
    }
}

impl Reply {
    fn give_to(self, step: &mut Item) {
        step.output = self.output;
        step.error = step.error.max(self.error);
        step.identity ^= self.identity;
    }
}

#[derive(Serialize)]
pub struct Timelines {
    texts: Vec<String>,
    runs: Vec<Timeline>,
}

/// Arguments, results and errors are cut to `longest` bytes.
pub fn timelines(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    wanted: &[TimelineRequest],
    longest: usize,
    replayed: &[ReplayedStop],
) -> Result<Timelines, ReadError> {
    let places: HashMap<_, _> =
        wanted.iter().enumerate().map(|(place, run)| (run.locator.0, place)).collect();
    let mut runs: Vec<_> = wanted.iter().map(Timeline::new).collect();
    let mut texts = TextTable::new(longest);
    read_with_stops(inputs, listener, replayed, |record, _| {
        if record.kind != Kind::Meta
            && let Some(place) = places.get(&record.run_key())
        {
            runs[*place].add(record, &mut texts);
        }
        Ok(())
    })?;
    runs.iter_mut().for_each(|run| run.finish(&mut texts));
    Ok(Timelines { texts: texts.texts, runs })
}
