//! Decides which parts of a result to leave out before comparing it with earlier ones.

use super::history::{Earlier, History, Key, RECENT, StepSummary};
use super::kind::Kind;
use super::masking::{Mask, masked_hash};
use crate::text::lexicon::{BRIEF, Tone};
use crate::text::{SAMPLE, Text, unescaped};

/// A longer result is compared exactly, which bounds the cost of a step.
const LONGEST_MASKED: usize = 256 * 1024;

/// The hash of a result without its volatile parts. Masking reads every byte, so it is tried only on a result
/// that has the size of a recent one.
#[inline(always)]
pub fn outcome_of(history: &History, now: &StepSummary, request: &Text<'_>, reply: &Text<'_>) -> Option<u64> {
    if let Some(same) = history.with(Key::Result, now.result).next() {
        return Some(same.seen.outcome);
    }
    let alike = |tool, size| is_alike(now, tool, size);
    if !history.any_recent(alike) || now.kind == Kind::Advance || reply.len() > LONGEST_MASKED {
        return None;
    }
    let (mask, echo) = mask_for(history, now, request, reply)?;
    masked_hash(&unescaped(reply.bytes()), mask, echo)
}

/// Whether a step has a result of about this one's size, from the same tool.
#[inline(always)]
fn is_alike(now: &StepSummary, tool: u32, size: u32) -> bool {
    (tool == now.tool as u32) & (size.abs_diff(now.size) <= 24 + now.size / 128)
}

/// What to leave out of a result, and the request if its echo is to be left out too.
#[inline(never)]
fn mask_for<'a>(
    history: &History,
    now: &StepSummary,
    request: &'a Text<'a>,
    reply: &Text<'_>,
) -> Option<(Mask, Option<&'a Text<'a>>)> {
    let near = |Earlier { age, seen, .. }| age <= RECENT && is_alike(now, seen.tool as u32, seen.size);
    let short = reply.len() <= SAMPLE;
    if !short && !history.with(Key::Shape, now.shape).any(near) {
        return None;
    }
    if now.called && history.with(Key::Call, now.call).any(near) {
        // The numbers of a traceback are lines and seeds. In an error of one line, they may be a falling count.
        let is_traceback = now.failed && short && reply.bytes().trim_ascii_end().contains(&b'\n');
        return Some((if is_traceback { Mask::Numbers } else { Mask::Ids }, None));
    }
    if now.failed {
        return Some((Mask::Numbers, Some(request)));
    }
    // What a read returns may well speak of errors without being one, and its numbers are content.
    match if now.kind.looks() && reply.len() > BRIEF { Tone::Plain } else { reply.tone() } {
        Tone::Bad if !now.kind.looks() => Some((Mask::Numbers, Some(request))),
        Tone::Bad | Tone::Doubtful => Some((Mask::Times, Some(request))),
        // Many searches quote their query. One word alone is more likely a key, and part of the answer.
        _ if short && now.kind == Kind::Search && request.start(SAMPLE).contains(&b' ') => {
            Some((Mask::Times, Some(request)))
        }
        _ => short.then_some((if now.kind.looks() { Mask::Times } else { Mask::Ids }, None)),
    }
}
