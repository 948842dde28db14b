//! The turn table: tells which reports are of the same tool call, so that each call is one step.
//!
//! A *turn* is one reply of the model with the tool calls that it asks for. Each call has a *slot*, which
//! goes from waiting to running to recorded. Every front end that sees the call joins its slot, and the
//! first to report a result records the step.

mod matching;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::delegation::{CallInProgress, Delegation};
use crate::base::hash;
use crate::base::value::Json;
use crate::digest::Excerpt;
use crate::guards::pipeline::Plan;
use crate::guards::step::Call;
use crate::text::Sketch;

/// Calls that are never answered, as when a tool only serves to get structured output, must not pile up.
const MOST_SLOTS: usize = 1024;
/// The same, for a run with very many conversations.
const MOST_SLOTS_OF_MANY: usize = 16_384;
/// How many recorded steps of earlier turns stay, for a front end that reports them late.
const LATE_REPORTS: usize = 16;
/// How many of the program's own turn numbers are remembered, since it may interleave them.
const LABELS_KEPT: usize = 16;

/// A kind of front end. Each reports a call at most once, so its second report is a second call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// `run.step`.
    Direct,
    /// A span or an event named `tool.*`.
    Span,
    /// `trace_tool`.
    Decorator,
    Registry,
    /// An adapter that wraps the framework's call of the tool.
    Adapter,
    /// A callback that the tool itself makes, inside any such wrapper.
    Callback,
    /// An iteration of the ReAct runner, which names its tool loosely.
    Runner,
    /// A coding agent's hook. It gives each call an id of its own, and may report it again.
    Hook,
    /// The results that the next request carries.
    History,
}

impl Source {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "decorator" => Source::Decorator,
            "registry" => Source::Registry,
            "adapter" => Source::Adapter,
            "callback" => Source::Callback,
            "runner" => Source::Runner,
            "hook" => Source::Hook,
            _ => return None,
        })
    }

    fn is_adapter(self) -> bool {
        matches!(self, Source::Adapter | Source::Callback)
    }

    /// Snapshots store these bits, so a new source goes last.
    fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// Where a report comes from, and what it knows of the call besides its tool and arguments.
#[derive(Clone, Copy)]
pub struct Origin {
    pub source: Source,
    /// The hash of the provider's id for the call.
    pub call_id: Option<u64>,
    /// The program's own number for the turn.
    pub turn: Option<u64>,
    /// The innermost running step of this tool, of those that the report is made inside.
    pub enclosing: Option<OpenStep>,
    /// Whether it is made inside a running step that the model asked for.
    pub is_nested: bool,
    /// The conversation that the reporting thread or task took part in last, or zero.
    pub conversation: u32,
    /// Whether that conversation has gone beyond its first request.
    pub is_continued: bool,
}

impl Origin {
    pub const DIRECT: Origin = Origin::new(Source::Direct);

    pub const fn new(source: Source) -> Self {
        Self {
            source,
            call_id: None,
            turn: None,
            enclosing: None,
            is_nested: false,
            conversation: 0,
            is_continued: false,
        }
    }

    pub fn with_call_id(self, call_id: Option<&str>) -> Self {
        Self { call_id: call_id.filter(|id| !id.is_empty()).map(|id| hash::bytes(id.as_bytes())), ..self }
    }
}

/// A front end's claim on a slot, from the check of a call until its result.
#[derive(Clone, Copy, Debug)]
pub struct OpenStep {
    slot: u64,
    source: Source,
    turn: u64,
    /// Set if the step's record was written before its result was known.
    number: Option<u64>,
    pub was_requested: bool,
    /// No other front end had let the call begin.
    pub(super) is_first: bool,
    conversation: u32,
    /// Nothing but its thread or task ties it to a conversation.
    is_loose: bool,
}

/// Where a step falls in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbers {
    /// Counted from 1. Calls in flight when a run stops still get one, although no guard sees them.
    pub step: u64,
    pub turn: u64,
    /// Which of the run's conversations asked for it, counted from 1. Zero if that is not known.
    pub conversation: u32,
    /// Nothing but its thread or task ties it to that conversation.
    pub is_loose: bool,
}

/// Which guards have yet to check a call.
pub struct Needs {
    pub built_in_guards: bool,
    pub custom_guards: bool,
    /// Whose detectors are to check it.
    pub conversation: u32,
    /// Another front end has let it begin.
    pub is_under_way: bool,
}

impl Needs {
    pub const ALL: Needs =
        Needs { built_in_guards: true, custom_guards: true, conversation: 0, is_under_way: false };
}

/// A call as the model asked for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct RequestedCall {
    pub tool: String,
    /// JSON, unless the model got that wrong.
    pub arguments: String,
}

impl RequestedCall {
    /// Does `work` on the call as a plan's guards see it, and on its arguments. If they are no JSON, they are text.
    pub(super) fn as_call<T>(&self, plan: &Plan, work: impl FnOnce(&Call<'_>, &Json<'_>) -> T) -> T {
        let parsed = jiter::JsonValue::parse(self.arguments.as_bytes(), true);
        let args = parsed.as_ref().map_or(Json::Key(&self.arguments), Json::Value);
        work(&plan.call(&self.tool, &args, &mut Excerpt::default()), &args)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    /// A reply has asked for the call, or the program has checked it.
    Waiting,
    Running,
    Recorded,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slot {
    id: u64,
    stage: Stage,
    /// Unknown for a call that has only been checked.
    turn: Option<u64>,
    call_id: Option<u64>,
    tool: u64,
    args: u64,
    /// The sources that have joined.
    reporters: u16,
    /// How many of them have yet to finish.
    #[serde(skip)]
    claims: u32,
    /// The call that custom guards have let pass, by its hash.
    vetted: Option<u64>,
    was_requested: bool,
    /// The meter's conversations do not outlive their process.
    #[serde(skip)]
    conversation: u32,
    /// Kept until the step is recorded, in case only the next request tells of it.
    request: Option<Box<(RequestedCall, Sketch)>>,
    #[serde(skip)]
    delegation: Option<Arc<Delegation>>,
    /// Of a call that no known reply has asked for: the run's last step when it began. Calls that begin with
    /// no result between them cannot be reactions to each other, so they are one turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    began_after: Option<u64>,
}

impl Slot {
    fn is(&self, call: &Call<'_>) -> bool {
        self.tool == call.tool_hash && self.args == call.args.hash()
    }

    fn has(&self, source: Source) -> bool {
        self.reporters & source.bit() != 0
    }

    fn is_of(&self, origin: &Origin) -> bool {
        self.conversation == origin.conversation
    }

    fn is_unclaimed(&self) -> bool {
        self.stage == Stage::Waiting
    }

    fn in_progress(&self) -> CallInProgress {
        let (hash, delegation) = (Call::hash_of(self.tool, self.args), self.delegation.clone());
        CallInProgress { tool_hash: self.tool, hash, delegation }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TurnTable {
    /// The oldest comes first.
    slots: VecDeque<Slot>,
    next_slot: u64,
    last_step: u64,
    last_turn: u64,
    /// The latest turn that may have several steps: a reply's, or one that the program numbered.
    open_turn: Option<u64>,
    /// The program's latest turn numbers, each with ours.
    labels: VecDeque<(u64, u64)>,
    /// During an iteration of the runner, the id of the first slot that was opened in it.
    #[serde(skip)]
    iteration: Option<u64>,
    #[serde(default, skip_serializing_if = "is_zero")]
    conversations: u32,
    /// The number under which loose steps share detectors, until a conversation turns out to have made them.
    #[serde(skip)]
    common: u32,
    /// How many steps were not loose.
    #[serde(skip)]
    requested_steps: u64,
    #[serde(skip)]
    has_adapter: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl TurnTable {
    pub fn is_in_use(&self) -> bool {
        !self.slots.is_empty() || self.iteration.is_some() || self.common != 0
    }

    /// Numbers a step that needs no slot. `label` is the program's own number for its turn.
    #[inline(always)]
    pub fn number_alone(&mut self, label: Option<u64>) -> Numbers {
        Numbers {
            turn: if label.is_some() { self.turn_for(label) } else { self.new_turn() },
            step: self.new_step(),
            conversation: 0,
            is_loose: true,
        }
    }

    #[inline(always)]
    fn new_step(&mut self) -> u64 {
        self.last_step = self.last_step.wrapping_add(1);
        self.last_step
    }

    #[inline(always)]
    fn new_turn(&mut self) -> u64 {
        self.last_turn = self.last_turn.wrapping_add(1);
        self.last_turn
    }

    /// The program's number is kept, unless an earlier turn has used it or a higher one.
    fn turn_for(&mut self, label: Option<u64>) -> u64 {
        let Some(label) = label else { return self.new_turn() };
        if let Some((_, turn)) = self.labels.iter().find(|(known, _)| *known == label) {
            return *turn;
        }
        let is_first = self.last_turn == 0 && self.labels.is_empty();
        self.last_turn =
            if is_first || label > self.last_turn { label } else { self.last_turn.wrapping_add(1) };
        self.labels.truncate(LABELS_KEPT - 1);
        self.labels.push_front((label, self.last_turn));
        self.open_turn = Some(self.last_turn);
        self.last_turn
    }

    /// Begins the turn of a reply, and gives its number.
    pub fn begin_turn(&mut self) -> u64 {
        self.open_turn = Some(self.new_turn());
        self.last_turn
    }

    pub fn begin_conversation(&mut self) -> u32 {
        self.conversations = self.conversations.checked_add(1).unwrap_or(1);
        // The first conversation has taken over the detectors that the run began with.
        self.common = self.common.max((self.conversations > 1).into());
        self.conversations
    }

    /// Gives the common number away, with the steps under it, and begins another. An adapter's run keeps it.
    pub fn take_common(&mut self) -> Option<u32> {
        if self.has_adapter {
            return None;
        }
        let taken = self.common.max(1);
        self.common = self.begin_conversation();
        Some(taken)
    }

    /// Whose detectors see a call, and whether it is loose. A program that reports a step itself, with no id,
    /// means its whole run, and so does an adapter, whose run is one task. Without a slot to go by, a single
    /// request says nothing of who calls tools: it may be a side question.
    fn conversation_of(&self, slot: Option<&Slot>, origin: &Origin) -> (u32, bool) {
        let is_direct = origin.source == Source::Direct && origin.call_id.is_none();
        match slot.filter(|slot| slot.was_requested && !is_direct) {
            _ if origin.source.is_adapter() => (self.common, true),
            Some(slot) => (slot.conversation, false),
            None => (if origin.is_continued { origin.conversation } else { self.common }, true),
        }
    }

    /// How many steps were loose. It wraps around.
    pub fn loose_steps(&self) -> u64 {
        self.last_step.wrapping_sub(self.requested_steps)
    }

    /// Whether the latest reply has asked for a call whose result has yet to go back to the model.
    pub fn awaits_results(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| slot.was_requested && slot.turn == self.open_turn && !slot.has(Source::History))
    }

    /// Opens a slot for a call that the reply of `turn` asks for.
    pub fn request(
        &mut self,
        turn: u64,
        conversation: u32,
        call_id: Option<u64>,
        call: &Call<'_>,
        request: RequestedCall,
        delegation: Option<Arc<Delegation>>,
    ) {
        let place = self.push(call, call_id);
        let slot = &mut self.slots[place];
        (slot.turn, slot.conversation, slot.was_requested) = (Some(turn), conversation, true);
        slot.request = Some(Box::new((request, call.args.sketch())));
        (slot.delegation, slot.began_after) = (delegation, None);
    }

    /// Claims nothing, since a call may be checked many times, or never made.
    pub fn look_up(&self, call: &Call<'_>, origin: &Origin) -> Needs {
        let slot = self.find(call, origin).map(|place| &self.slots[place]);
        let (conversation, _) = self.conversation_of(slot, origin);
        let Some(slot) = slot else { return Needs { conversation, ..Needs::ALL } };
        let is_new = slot.stage != Stage::Recorded;
        Needs {
            built_in_guards: is_new,
            custom_guards: is_new && slot.vetted != Some(call.hash),
            conversation,
            is_under_way: !slot.is_unclaimed(),
        }
    }

    pub fn running_calls(&self, tool_hash: u64) -> u64 {
        self.slots.iter().filter(|slot| slot.stage == Stage::Running && slot.tool == tool_hash).count() as u64
    }

    /// The calls that are running, or that a reply has asked for. The latest comes first.
    pub fn calls_in_progress(&self) -> impl Iterator<Item = CallInProgress> {
        let is_in_progress =
            |slot: &&Slot| slot.stage == Stage::Running || (slot.is_unclaimed() && slot.was_requested);
        self.slots.iter().rev().filter(is_in_progress).map(Slot::in_progress)
    }

    pub fn call_in_progress(&self, open: OpenStep) -> Option<CallInProgress> {
        let slot = &self.slots[self.place_of(open)?];
        (slot.stage == Stage::Running).then(|| slot.in_progress())
    }

    pub fn note_delegation(&mut self, open: OpenStep, delegation: Arc<Delegation>) {
        if let Some(place) = self.place_of(open) {
            self.slots[place].delegation = Some(delegation);
        }
    }

    /// Opens a slot for a call that has been checked under an id, so that the report with that id finds it.
    pub fn note_checked(&mut self, call: &Call<'_>, origin: &Origin) {
        let is_another =
            |slot: &Slot| !slot.was_requested && slot.call_id.is_some_and(|id| Some(id) != origin.call_id);
        if self.find(call, origin).is_none_or(|place| is_another(&self.slots[place])) {
            self.push(call, origin.call_id);
        }
    }

    /// Notes that custom guards have let a call pass.
    pub fn note_vetted(&mut self, call: &Call<'_>, origin: &Origin) {
        let place = self.find(call, origin).unwrap_or_else(|| self.push(call, origin.call_id));
        self.slots[place].vetted = Some(call.hash);
    }

    /// Joins the slot of the call, or opens one.
    pub fn claim(&mut self, call: &Call<'_>, origin: &Origin) -> OpenStep {
        let place = self.find(call, origin).unwrap_or_else(|| self.push(call, origin.call_id));
        self.join(place, origin)
    }

    /// The turn of the calls that began together with this one. A program that reports its own steps gives
    /// their turns itself.
    fn turn_beside(&self, slot: &Slot, origin: &Origin) -> Option<u64> {
        if origin.turn.is_some() || origin.source == Source::Direct {
            return None;
        }
        let began_after = Some(slot.began_after?);
        self.slots.iter().rev().filter(|other| other.began_after == began_after).find_map(|other| other.turn)
    }

    fn join(&mut self, place: usize, origin: &Origin) -> OpenStep {
        let slot = &self.slots[place];
        let (known, is_first) = (slot.turn.or_else(|| self.turn_beside(slot, origin)), slot.is_unclaimed());
        let turn = known.unwrap_or_else(|| self.turn_for(origin.turn));
        let (conversation, is_loose) = self.conversation_of(Some(&self.slots[place]), origin);
        let slot = &mut self.slots[place];
        (slot.turn, slot.call_id) = (Some(turn), slot.call_id.or(origin.call_id));
        slot.reporters |= origin.source.bit();
        slot.claims += 1;
        if slot.stage == Stage::Waiting {
            slot.stage = Stage::Running;
        }
        OpenStep {
            slot: slot.id,
            source: origin.source,
            turn,
            number: None,
            was_requested: slot.was_requested,
            is_first,
            conversation,
            is_loose,
        }
    }

    /// Claims the call that a result in a request answers, unless another front end has seen that call.
    /// If the `turn` that it answers is not known, only a call of no known conversation can be meant.
    pub fn answer(&mut self, turn: Option<u64>, origin: &Origin) -> Option<(OpenStep, RequestedCall)> {
        let is_meant = |slot: &Slot| if turn.is_some() { slot.turn == turn } else { slot.conversation == 0 };
        let is_open = |slot: &Slot| slot.was_requested && !slot.has(origin.source);
        let place = self.best(|slot| {
            (slot.call_id == origin.call_id && is_meant(slot) && is_open(slot)).then_some(slot.turn)
        })?;
        let slot = &mut self.slots[place];
        slot.reporters |= origin.source.bit();
        let request = slot.request.as_ref().filter(|_| slot.is_unclaimed())?.0.clone();
        Some((self.join(place, origin), request))
    }

    /// A claim for a reply that asked for no call. No other front end reports that, so it needs no slot.
    pub fn claim_reply(turn: u64, conversation: u32) -> OpenStep {
        OpenStep {
            slot: u64::MAX,
            source: Source::History,
            turn,
            number: None,
            was_requested: true,
            is_first: true,
            is_loose: false,
            conversation,
        }
    }

    /// Gives up a claim on a call that did not run.
    pub fn cancel(&mut self, open: OpenStep) {
        let Some(place) = self.place_of(open) else { return };
        let slot = &mut self.slots[place];
        slot.reporters &= !open.source.bit();
        if slot.stage == Stage::Running && slot.reporters == 0 {
            slot.stage = Stage::Waiting;
        }
        self.release(place);
    }

    /// Numbers a step now, since its record is written before its result is known. `None` if it has one.
    pub fn number_early(&mut self, open: &mut OpenStep) -> Option<Numbers> {
        if self.place_of(*open).is_some_and(|place| self.slots[place].stage == Stage::Recorded) {
            return None;
        }
        open.number = Some(self.new_step());
        Some(self.numbers_of(*open))
    }

    /// Marks a step as recorded, and gives its numbers and the call that custom guards have let pass.
    /// `None` if another front end has recorded it.
    pub fn finish(&mut self, open: OpenStep) -> Option<(Numbers, Option<u64>)> {
        let mut vetted = None;
        if let Some(place) = self.place_of(open) {
            let slot = &mut self.slots[place];
            let was_recorded = slot.stage == Stage::Recorded;
            (slot.stage, slot.request, slot.delegation) = (Stage::Recorded, None, None);
            vetted = slot.vetted;
            self.release(place);
            if was_recorded {
                return None;
            }
        }
        self.has_adapter |= open.source.is_adapter();
        self.requested_steps = self.requested_steps.wrapping_add((!open.is_loose).into());
        Some((self.numbers_of(open), vetted))
    }

    fn numbers_of(&mut self, OpenStep { number, turn, conversation, is_loose, .. }: OpenStep) -> Numbers {
        Numbers { step: number.unwrap_or_else(|| self.new_step()), turn, conversation, is_loose }
    }

    /// Ends one claim. A slot goes with its last claim, unless a later report could still find it.
    fn release(&mut self, place: usize) {
        let slot = &mut self.slots[place];
        slot.claims = slot.claims.saturating_sub(1);
        if slot.claims == 0 && !slot.was_requested && slot.call_id.is_none() && self.iteration.is_none() {
            self.slots.remove(place);
        }
    }

    pub fn begin_iteration(&mut self) {
        self.iteration = Some(self.next_slot);
    }

    /// An iteration is one step, so the next request makes no steps of the calls that it asked for.
    pub fn end_iteration(&mut self) {
        if let Some(first) = self.iteration.take() {
            self.slots.retain(|slot| slot.id < first || slot.claims > 0);
        }
    }

    /// An empty table that goes on numbering after so many steps.
    pub fn after(steps: u64) -> Self {
        Self { last_step: steps, last_turn: steps, ..Self::default() }
    }

    /// The table as a snapshot keeps it. The front ends of running steps will not be there to finish them.
    pub fn saved(&self) -> Self {
        let mut saved = self.clone();
        for slot in saved.slots.iter_mut().filter(|slot| slot.stage == Stage::Running) {
            (slot.stage, slot.reporters) = (Stage::Waiting, 0);
        }
        saved
    }

    /// Hashes the requested calls of a restored table again, since the guards' hash may differ between releases.
    pub fn rehash(&mut self, plan: &Plan) {
        for slot in &mut self.slots {
            let Some((request, sketch)) = slot.request.as_deref_mut() else { continue };
            (slot.args, *sketch) = request.as_call(plan, |call, _| (call.args.hash(), call.args.sketch()));
        }
    }

    fn place_of(&self, open: OpenStep) -> Option<usize> {
        self.slots.iter().rposition(|slot| slot.id == open.slot)
    }

    fn push(&mut self, call: &Call<'_>, call_id: Option<u64>) -> usize {
        self.make_room();
        self.slots.push_back(Slot {
            id: self.next_slot,
            stage: Stage::Waiting,
            turn: None,
            call_id,
            tool: call.tool_hash,
            args: call.args.hash(),
            reporters: 0,
            claims: 0,
            vetted: None,
            was_requested: false,
            conversation: 0,
            request: None,
            delegation: None,
            began_after: Some(self.last_step),
        });
        self.next_slot = self.next_slot.wrapping_add(1);
        self.slots.len() - 1
    }

    fn make_room(&mut self) {
        if self.slots.len() < LATE_REPORTS {
            return;
        }
        let (open_turn, first_of_iteration) = (self.open_turn, self.iteration.unwrap_or(u64::MAX));
        let is_old = |slot: &Slot| {
            slot.stage == Stage::Recorded
                && slot.claims == 0
                && slot.turn != open_turn
                && slot.id < first_of_iteration
        };
        let mut excess = self.slots.iter().filter(|slot| is_old(slot)).count().saturating_sub(LATE_REPORTS);
        self.slots.retain(|slot| {
            let goes = excess > 0 && is_old(slot);
            excess -= usize::from(goes);
            !goes
        });
        if self.slots.len() >= (self.conversations as usize * 2).clamp(MOST_SLOTS, MOST_SLOTS_OF_MANY) {
            let oldest = self.slots.iter().position(|slot| slot.claims == 0);
            self.slots.remove(oldest.unwrap_or(0));
        }
    }
}
