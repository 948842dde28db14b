//! Makes a run of the spans of one trace. Each model call is a turn, and its steps are the calls that it asked for.
//!
//! A call may show in the model's output, in a tool span and in the model's next input. It is one step, which
//! takes from each what the others lack.

use std::collections::{HashMap, HashSet, VecDeque};

use super::duplicates::{Placed, distinct_calls};
use super::messages::Call;
use super::{Span, SpanKind};
use crate::base::hash;
use crate::collections::sort;
use crate::guards::step::RESPOND;
use crate::recordings::entries::ToolStep;
use crate::recordings::{Content, Transcript};

/// How many calls are looked at for the one that a span or a result without an id belongs to.
const MOST_CANDIDATES: usize = 256;

struct Turn {
    /// Of `SpanKind::Unknown` for a tool span that no model span comes before.
    model: Span,
    scope: Option<usize>,
    steps: Vec<Step>,
}

struct Step {
    call: Call,
    /// Of `SpanKind::Unknown` until a tool span is found. It may have a result without one.
    span: Span,
}

/// A turn, and a step of it.
type Place = (usize, usize);

/// False if the model made calls and none can be read, or if one has no name.
pub fn play(mut spans: Vec<Span>, run: &mut Transcript) -> bool {
    let times = |span: &Span| [span.started, span.ended].map(|time| time.map_or(u64::MAX, f64::to_bits));
    sort::by_key(&mut spans, times);
    run.set_time(spans.first().and_then(|span| span.started));
    let tokens = spans.iter().filter_map(|span| span.tokens).max_by_key(|tokens| tokens.input);
    let cost_usd = spans.iter().filter_map(|span| span.cost_usd).reduce(f64::max);
    let turns = Turns::of(distinct_calls(spans));
    let has_steps = turns.iter().any(|turn| !turn.steps.is_empty());
    let is_nameless = turns.iter().flat_map(|turn| &turn.steps).any(|step| step.call.tool.is_empty());
    if is_nameless || (!has_steps && turns.iter().any(|turn| turn.model.reply.hides_calls)) {
        return false;
    }
    for (number, turn) in turns.into_iter().enumerate() {
        write(turn, number == 0, has_steps, run);
    }
    // These count only where no model call has its own.
    tokens.into_iter().for_each(|tokens| run.share_tokens(tokens.input, tokens.output));
    run.share_cost(cost_usd);
    true
}

#[derive(Default)]
struct Turns {
    turns: Vec<Turn>,
    /// `None` for an id that several calls have.
    by_id: HashMap<u64, Option<Place>>,
}

impl Turns {
    fn of(calls: Vec<Placed>) -> Vec<Turn> {
        let (mut all, mut tools, mut latest) = (Self::default(), Vec::new(), HashMap::new());
        let mut earlier = Vec::new();
        for Placed { span, scope } in calls {
            let before = latest.get(&scope).copied();
            if span.work == SpanKind::Model {
                latest.insert(scope, all.turns.len());
                earlier.push(before);
                all.turns.push(Turn { model: span, scope, steps: Vec::new() });
            } else {
                tools.push((span, scope, before));
            }
        }
        for turn in 0..all.turns.len() {
            let calls = std::mem::take(&mut all.turns[turn].model.reply.calls);
            all.ask(turn, calls);
        }
        let pairs = || earlier.iter().enumerate().filter_map(|(turn, before)| Some(((*before)?, turn)));
        pairs().rev().for_each(|(before, turn)| all.add_calls_from_next_input(before, turn));
        all.place_tools(tools);
        pairs().for_each(|(before, turn)| all.answer(before, turn));
        all.find_structured_answers();
        let start = |turn: &Turn| turn.model.started.map_or(u64::MAX, f64::to_bits);
        sort::by_key(&mut all.turns, start);
        all.turns
    }

    fn ask(&mut self, turn: usize, calls: Vec<Call>) {
        for call in calls {
            let steps = &mut self.turns[turn].steps;
            if call.id != 0 {
                self.by_id
                    .entry(call.id)
                    .and_modify(|place| *place = None)
                    .or_insert(Some((turn, steps.len())));
            }
            steps.push(Step { call, span: Span::default() });
        }
    }

    /// Takes the calls of a reply that was not recorded from the input of the next model call.
    fn add_calls_from_next_input(&mut self, before: usize, turn: usize) {
        let (Turn { model, steps, .. }, input) = (&self.turns[before], &self.turns[turn].model.input.calls);
        let is_unread = steps.is_empty() && (model.reply.text.is_empty() || model.reply.hides_calls);
        // A second attempt has the input of the first.
        let is_retry = model.failed || (*input == model.input.calls && input.iter().all(|call| call.id != 0));
        if is_unread && !is_retry && !input.iter().any(|call| self.by_id.contains_key(&call.id)) {
            let calls = std::mem::take(&mut self.turns[turn].model.input.calls);
            self.ask(before, calls.into_iter().rev().collect());
        }
    }

    fn with_id(&mut self, id: u64) -> Option<&mut Step> {
        let (turn, step) = (*self.by_id.get(&id)?)?;
        Some(&mut self.turns[turn].steps[step])
    }

    /// Each tool span comes with its scope, and the last turn of that scope that began before it.
    fn place_tools(&mut self, tools: Vec<(Span, Option<usize>, Option<usize>)>) {
        let (mut rest, mut first_after) = (Vec::new(), HashMap::new());
        for (span, scope, before) in tools {
            // Some servers give every call the same id. A model call in between shows that this is another.
            let is_same_turn = *first_after.entry(span.call_id).or_insert(before) == before;
            match self.with_id(span.call_id) {
                Some(step) if step.span.work == SpanKind::Unknown => step.span = span,
                // The call was tried again, or went on after an approval.
                Some(step) if step.span.name == span.name && is_same_turn => {
                    let first = std::mem::replace(&mut step.span, span);
                    step.span.fill(Span { failed: false, ..first });
                }
                _ => rest.push((span, scope, before)),
            }
        }
        let mut waiting: HashMap<Option<usize>, VecDeque<Place>> = HashMap::new();
        let (asked, mut listed) = (self.turns.len(), 0);
        for (span, scope, before) in rest {
            while listed < asked && before.is_some_and(|before| listed <= before) {
                let Turn { steps, scope, .. } = &self.turns[listed];
                let open = steps.iter().enumerate().filter(|(_, step)| step.span.work == SpanKind::Unknown);
                let queue = waiting.entry(*scope).or_default();
                open.rev().for_each(|(step, _)| queue.push_front((listed, step)));
                listed += 1;
            }
            let queue = waiting.entry(scope).or_default();
            let fits = queue.iter().take(MOST_CANDIDATES).enumerate().filter_map(|(at, &(turn, step))| {
                Some((mismatch(&self.turns[turn].steps[step].call, &span, Some(turn) == before)?, at))
            });
            if let Some((turn, step)) = fits.min().and_then(|(_, at)| queue.remove(at)) {
                self.turns[turn].steps[step].span = span;
                continue;
            }
            // What a tool does inside is no call of a model.
            if before.is_none() && scope.is_some() && asked > 0 {
                continue;
            }
            let turn = before.unwrap_or_else(|| {
                let model = Span { started: span.started, ended: span.started, ..Span::default() };
                self.turns.push(Turn { model, scope, steps: Vec::new() });
                self.turns.len() - 1
            });
            let call = Call { id: span.call_id, tool: span.name.clone(), args: None };
            self.turns[turn].steps.push(Step { call, span });
        }
    }

    /// Gives the calls of `before` the results that the model was shown in `turn`.
    fn answer(&mut self, before: usize, turn: usize) {
        let answers = std::mem::take(&mut self.turns[turn].model.input.answers);
        let mut open: VecDeque<_> = (0..self.turns[before].steps.len()).collect();
        for answer in answers.into_iter().rev() {
            let steps = &self.turns[before].steps;
            let is_meant = |step: &usize| match &steps[*step].call {
                call if call.id != 0 && answer.id != 0 => call.id == answer.id,
                call => answer.tool.is_empty() || call.tool == answer.tool,
            };
            let found = open.iter().take(MOST_CANDIDATES).position(is_meant).and_then(|at| open.remove(at));
            let step = match found {
                Some(step) => Some(&mut self.turns[before].steps[step]),
                None => self.with_id(answer.id),
            };
            if let Some(Step { span, .. }) = step {
                span.result = span.result.take().or(answer.content);
                span.failed |= answer.failed;
            }
        }
    }

    /// A model gives a structured answer by calling a tool that does not exist. Where tools have spans, that shows
    /// as a lone call that nothing answers, of a tool that never ran.
    fn find_structured_answers(&mut self) {
        let steps = self.turns.iter().flat_map(|turn| &turn.steps);
        let ran = steps.filter(|step| step.span.work == SpanKind::Tool).map(|step| step.call.tool.clone());
        let ran: HashSet<_> = ran.collect();
        for turn in self.turns.iter_mut().filter(|_| !ran.is_empty()) {
            if let [Step { call, span }] = &mut turn.steps[..]
                && span.result.is_none()
                && !ran.contains(&call.tool)
                && !span.failed
            {
                call.tool = RESPOND.into();
            }
        }
    }
}

/// How badly a tool span fits a call, or `None` if it is another's.
fn mismatch(call: &Call, span: &Span, is_latest: bool) -> Option<u8> {
    let has_same_args = || call.args.as_ref().zip(span.args.as_ref()).is_some_and(|(a, b)| is_same(a, b));
    if call.tool == span.name {
        return Some(if has_same_args() { 0 } else { 1 } + if is_latest { 0 } else { 2 });
    }
    // A server's name may stand before the tool's in one of them.
    let is_named =
        span.name.contains(&call.tool) || (!span.name.is_empty() && call.tool.ends_with(&span.name));
    match is_latest {
        true if is_named => Some(4),
        true if !span.names_tool => Some(if has_same_args() { 5 } else { 6 }),
        _ => None,
    }
}

/// Ignores spaces and quotes, since a span may have Python's spelling of the arguments.
fn is_same(first: &Content, second: &Content) -> bool {
    let counts = |byte: &u8| !matches!(byte, b' ' | b'\n' | b'"' | b'\'');
    first.as_str().bytes().filter(counts).eq(second.as_str().bytes().filter(counts))
}

fn write(Turn { model, steps, .. }: Turn, is_first: bool, shows_calls: bool, run: &mut Transcript) {
    run.set_time(model.started);
    if let Some(message) = model.input.user.or(model.input.opening.filter(|_| is_first)) {
        run.user(Some(message));
    }
    run.set_time(model.ended);
    run.begin_reply();
    let Some(reply) = run.latest_reply() else { return };
    (reply.started, reply.model) = (model.started, model.model);
    let turn = reply.turn;
    model.tokens.into_iter().for_each(|tokens| run.set_tokens(tokens));
    run.set_cost(model.cost_usd);
    let identity = hash::pair(run.label.key(), turn);
    if steps.is_empty() && !model.reply.text.is_empty() {
        run.add_text(&model.reply.text);
    } else if steps.is_empty() && shows_calls && !model.failed && !model.reply.hides_calls {
        let (tool, args, started, turn) =
            (RESPOND.into(), Content::unknown(identity), model.ended, Some(turn));
        run.step(ToolStep { tool, args, result: None, error: false, turn, started, ended: None });
    }
    for (number, Step { call, span }) in (0..).zip(steps) {
        let unknown = |part| Content::unknown(hash::pair(hash::pair(identity, number), part));
        // Some producers write an empty object for each of the two.
        let is_empty =
            |content: &Option<Content>| content.as_ref().is_none_or(|content| content.as_str() == "{}");
        let is_left_out = call.args.is_none() && is_empty(&span.args) && is_empty(&span.result);
        let (args, result) = if is_left_out { (None, None) } else { (call.args.or(span.args), span.result) };
        run.step(ToolStep {
            tool: call.tool,
            args: args.unwrap_or_else(|| unknown(0)),
            result: result.or_else(|| span.failed.then(|| unknown(1))),
            error: span.failed,
            turn: Some(turn),
            started: span.started.or(model.ended),
            ended: span.ended,
        });
    }
}
