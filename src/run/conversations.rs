//! What a run offers the meter, which tells its conversations apart and reads tool results from requests.

use std::sync::Arc;

use super::turns::TurnTable;
use super::{Host, OpenStep, Origin, RequestedCall, Run, Source, flag};
use crate::base::sync::lock;
use crate::base::verdict::Nudge;

impl<H: Host> Run<H> {
    /// Tells the run from all other runs of the process.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// The number of a new conversation, whose steps get detectors of their own.
    pub fn begin_conversation(&self) -> u32 {
        let number = self.with_table(|state| state.table.begin_conversation());
        self.set(flag::SEVERAL_CONVERSATIONS, number > 1);
        number
    }

    /// The number for a conversation that turns out to have made the latest loose steps. So the next task's
    /// steps are not repeats of them.
    pub fn adopt_loose_steps(&self) -> Option<u32> {
        self.set(flag::SEVERAL_CONVERSATIONS, true);
        self.with_table(|state| state.table.take_common())
    }

    #[inline]
    pub fn has_several_conversations(&self) -> bool {
        self.has(flag::SEVERAL_CONVERSATIONS)
    }

    /// Shows the next steps to the detectors of a conversation, as its recorded steps name it.
    pub fn switch_conversation(&self, conversation: u32) {
        if conversation != 0 {
            lock(&self.state).pipeline.switch_conversation(conversation);
        }
    }

    /// Changes whenever the run takes a loose step: one that no reply is known to have asked for.
    pub fn loose_steps(&self) -> u64 {
        lock(&self.state).table.loose_steps()
    }

    /// Whether the latest reply has asked for a call whose result has yet to go back to the model.
    pub fn awaits_results(&self) -> bool {
        self.has_open_steps() && lock(&self.state).table.awaits_results()
    }

    /// The latest stop that a run which does not latch has raised since this was last called.
    pub fn take_raised_stop(&self) -> Option<H::Error> {
        if self.options.latching { None } else { lock(&self.links).announced.take() }
    }

    /// Claims the call of `turn` that a tool result answers, unless another front end has seen that call.
    pub fn claim_answered(&self, turn: Option<u64>, call_id: &str) -> Option<(OpenStep, RequestedCall)> {
        let origin = Origin::new(Source::History).with_call_id(Some(call_id));
        self.with_table(|state| state.table.answer(turn, &origin))
    }

    /// Claims the step of a reply that asked for no call.
    pub fn claim_reply(&self, turn: u64, conversation: u32) -> OpenStep {
        TurnTable::claim_reply(turn, conversation)
    }

    /// The latest wrap-up, which every conversation is to hear, and how many there have been.
    pub fn latest_wrap_up(&self) -> Option<(Arc<Nudge>, u32)> {
        lock(&self.links).nudges.wrap_up.clone()
    }

    /// As [`Self::fetch_nudge`], but leaves the nudges that are meant for other conversations.
    pub fn fetch_nudge_for(&self, conversation: u32) -> Option<Arc<Nudge>> {
        self.with_nudges(|nudges| nudges.fetch(Some(conversation)))
    }
}
