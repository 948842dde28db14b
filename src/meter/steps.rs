//! Turns the tool results in a request into steps of the model's previous reply.

use super::prompts::{quotes, without_counters};
use crate::run::{Host, OpenStep, RESPOND, RequestedCall, Run};
use crate::wire::{Choice, Request, ToolResult};

/// A conversation keeps about this many bytes from each end of its last reply's text.
const KEPT_END: usize = 2048;
/// Each search for a result that is not at the end of a request reads all of it.
const MOST_SEARCHES: usize = 16;

pub enum Content {
    /// JSON, unless the model got that wrong.
    Json(String),
    Text(String),
    Unknown,
}

/// A step that has been claimed, and is yet to be recorded or cancelled.
pub struct ClaimedStep {
    pub open: OpenStep,
    pub tool: String,
    pub arguments: Content,
    pub result: Content,
    pub failed: bool,
}

/// The model's latest reply, until the next request brings its results.
pub(super) struct LastReply {
    turn: u64,
    /// The run has slots for the calls of the first.
    choices: Vec<Choice>,
    loose_steps: u64,
}

/// A choice's calls, as a run takes them.
pub fn requested(choice: &Choice) -> Vec<(String, RequestedCall)> {
    let calls = choice.tool_calls.iter().cloned();
    calls.map(|call| (call.id, RequestedCall { tool: call.tool, arguments: call.arguments })).collect()
}

fn ends_of(text: &str) -> String {
    let boundary =
        |from: usize| (from..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len());
    let head = boundary(KEPT_END);
    [&text[..head], &text[boundary(head.max(text.len().saturating_sub(KEPT_END)))..]].concat()
}

impl LastReply {
    pub fn new<H: Host>(run: &Run<H>, turn: u64, mut choices: Vec<Choice>) -> Self {
        for choice in &mut choices {
            choice.text = if choice.tool_calls.is_empty() { ends_of(&choice.text) } else { String::new() };
        }
        let first_calls = choices.first_mut().into_iter().flat_map(|choice| &mut choice.tool_calls);
        first_calls.for_each(|call| call.arguments = String::new());
        Self { turn, choices, loose_steps: run.loose_steps() }
    }

    pub fn asks_for_tools(&self) -> bool {
        self.choices.iter().any(|choice| !choice.tool_calls.is_empty())
    }

    pub fn has_several_calls(&self) -> bool {
        self.choices.iter().any(|choice| choice.tool_calls.len() > 1)
    }

    /// Whether what has been inserted in a prompt since may be about this reply.
    pub fn explains(&self, insertion: &str) -> bool {
        self.asks_for_tools() || self.choices.iter().any(|choice| quotes(insertion, &choice.text))
    }

    /// Whether the program has reported steps since, which may be calls that the reply's text asked for.
    pub fn has_loose_steps<H: Host>(&self, run: &Run<H>) -> bool {
        run.loose_steps() != self.loose_steps
    }

    /// Claims the steps that no other front end has reported. `text` is what the model is told besides
    /// the results of its tools.
    pub fn claim_steps<H: Host>(
        mut self,
        run: &Run<H>,
        conversation: u32,
        request: &Request,
        body: &[u8],
        text: &str,
    ) -> Vec<ClaimedStep> {
        let history = &request.history;
        let sent_back = history.last_reply.map(|(_, fingerprint)| fingerprint);
        let chosen =
            self.choices.iter().position(|choice| Some(choice.fingerprint) == sent_back).unwrap_or(0);
        if chosen >= self.choices.len() {
            return results(run, Some(self.turn), &history.results);
        }
        let (has_loose_steps, choice) = (self.has_loose_steps(run), self.choices.swap_remove(chosen));
        let turn = if chosen == 0 { self.turn } else { run.begin_turn(conversation, requested(&choice)) };
        if !history.results.is_empty() {
            let has_result = |id: &str| history.results.iter().any(|result| result.call_id == id);
            let others = choice.tool_calls.iter().filter(|call| !has_result(&call.id)).take(MOST_SEARCHES);
            let earlier: Vec<_> = others.filter_map(|call| request.result_of(body, &call.id)).collect();
            return results(run, Some(turn), earlier.iter().chain(&history.results));
        }
        if choice.tool_calls.is_empty() {
            if has_loose_steps || run.iteration().is_some() {
                return Vec::new();
            }
            let result =
                if history.has_attachment { Content::Unknown } else { Content::Text(without_counters(text)) };
            let arguments = Content::Text(choice.text);
            let open = run.claim_reply(turn, conversation);
            return vec![ClaimedStep { open, tool: RESPOND.into(), arguments, result, failed: false }];
        }
        // The framework has put the results in text, where the calls' ids would make each seem new.
        let ids = || choice.tool_calls.iter().map(|call| &call.id[..]);
        let text = ids().filter(|id| id.len() > 1).fold(text.to_owned(), |text, id| text.replace(id, ""));
        ids().filter_map(|id| claim(run, Some(turn), id, || Content::Text(text.clone()), false)).collect()
    }
}

/// The steps of a request's tool results.
pub(super) fn results<'a, H: Host>(
    run: &Run<H>,
    turn: Option<u64>,
    results: impl IntoIterator<Item = &'a ToolResult>,
) -> Vec<ClaimedStep> {
    results
        .into_iter()
        .filter_map(|it| claim(run, turn, &it.call_id, || Content::Json(it.content.clone()), it.failed))
        .collect()
}

fn claim<H: Host>(
    run: &Run<H>,
    turn: Option<u64>,
    call_id: &str,
    result: impl FnOnce() -> Content,
    failed: bool,
) -> Option<ClaimedStep> {
    let (open, RequestedCall { tool, arguments }) = run.claim_answered(turn, call_id)?;
    Some(ClaimedStep { open, tool, arguments: Content::Json(arguments), result: result(), failed })
}
