//! The rules by which a report finds its slot.

use std::cmp::Reverse;

use std::cell::LazyCell;

use super::{OpenStep, Origin, Slot, Source, Stage, TurnTable};
use crate::guards::step::Call;

impl TurnTable {
    /// The slot with the highest rank, and of several the oldest. A slot without a rank does not match.
    pub(super) fn best<R: Ord>(&self, rank: impl Fn(&Slot) -> Option<R>) -> Option<usize> {
        let ranked =
            self.slots.iter().enumerate().filter_map(|(place, slot)| Some((rank(slot)?, Reverse(place))));
        ranked.max().map(|(_, Reverse(place))| place)
    }

    /// The slot that a report belongs to, by the first rule that finds one.
    pub(super) fn find(&self, call: &Call<'_>, origin: &Origin) -> Option<usize> {
        if self.slots.is_empty() {
            return None;
        }
        if origin.source == Source::Runner {
            return self.of_iteration(call);
        }
        self.by_id(call, origin)
            .or_else(|| self.may_join(origin.enclosing?, origin.source))
            .or_else(|| self.by_tool_and_arguments(call, origin))
            .or_else(|| self.by_tool(call, origin))
            .or_else(|| self.by_arguments(call))
    }

    /// Some models give every call the same id, so it alone joins only a call of the open turn.
    fn by_id(&self, call: &Call<'_>, origin: &Origin) -> Option<usize> {
        let call_id = Some(origin.call_id?);
        self.best(|slot| {
            let is_current = slot.is_unclaimed() || slot.turn == self.open_turn || slot.is(call);
            let may_join = origin.source == Source::Hook || (is_current && !slot.has(origin.source));
            (slot.call_id == call_id && may_join)
                .then(|| (slot.is(call), slot.tool == call.tool_hash, slot.is_of(origin), slot.turn))
        })
    }

    /// Whether a report would join the step that encloses it, and not another call of its id.
    pub fn joins_enclosing(&self, origin: &Origin) -> bool {
        let Some(place) = origin.enclosing.and_then(|step| self.may_join(step, origin.source)) else {
            return false;
        };
        let has_id = |slot: &Slot| origin.call_id.is_some() && slot.call_id == origin.call_id;
        has_id(&self.slots[place]) || !self.slots.iter().any(has_id)
    }

    /// A tool that calls itself comes through the same kind of front end again, and so makes a new step.
    fn may_join(&self, enclosing: OpenStep, source: Source) -> Option<usize> {
        self.place_of(enclosing).filter(|place| !self.slots[*place].has(source))
    }

    /// The model asked once, so a call that another kind of front end has claimed is the same call too,
    /// until its result has gone back to the model.
    fn by_tool_and_arguments(&self, call: &Call<'_>, origin: &Origin) -> Option<usize> {
        self.best(|slot| {
            let ids_agree = origin.call_id.is_none() || slot.call_id.is_none();
            let is_current = slot.was_requested && slot.turn == self.open_turn && !slot.has(Source::History);
            let may_join = slot.is_unclaimed() || (is_current && ids_agree && !slot.has(origin.source));
            (may_join && slot.is(call))
                .then(|| (slot.is_of(origin) && slot.is_unclaimed(), slot.turn, slot.is_unclaimed()))
        })
    }

    /// Frameworks convert arguments and fill in defaults, so the most similar ones decide. A call that a
    /// tool makes for itself is not one that the model asked for.
    fn by_tool(&self, call: &Call<'_>, origin: &Origin) -> Option<usize> {
        let sketch = LazyCell::new(|| call.args.sketch());
        self.best(|slot| {
            let request = slot.request.as_ref().filter(|_| slot.is_unclaimed() && !origin.is_nested)?;
            // Shares are never negative, so their bits are in their order.
            (slot.tool == call.tool_hash)
                .then(|| (slot.is_of(origin), request.1.resemblance(&sketch).to_bits(), slot.turn))
        })
    }

    /// A function may have another name than its tool. Arguments that fit calls of two tools tell nothing.
    fn by_arguments(&self, call: &Call<'_>) -> Option<usize> {
        let fits = |slot: &Slot| slot.was_requested && slot.is_unclaimed() && slot.args == call.args.hash();
        let place = self.best(|slot| fits(slot).then_some(slot.turn)).filter(|_| !call.args.is_empty())?;
        let Slot { tool, turn, .. } = self.slots[place];
        self.slots.iter().all(|slot| !fits(slot) || slot.turn != turn || slot.tool == tool).then_some(place)
    }

    /// An iteration stands for a step of its tool's name, or else for a call that its last reply asked for.
    fn of_iteration(&self, call: &Call<'_>) -> Option<usize> {
        let first = self.iteration?;
        self.best(|slot| {
            let (same_tool, in_last_reply) =
                (slot.tool == call.tool_hash, slot.was_requested && slot.turn == self.open_turn);
            (slot.id >= first && (same_tool || in_last_reply))
                .then_some((same_tool, slot.stage == Stage::Recorded))
        })
    }
}
