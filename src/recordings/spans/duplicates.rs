//! Leaves one span for each call. A framework and the SDK beneath it often both trace the same one.

use std::collections::HashMap;

use super::{Span, SpanKind};

/// How many spans back a twin is looked for.
const NEARBY: usize = 16;

/// A model call or a tool call.
pub struct Placed {
    pub span: Span,
    /// Equal for the spans that ran inside one tool call, as those of a sub-agent do. `None` outside any.
    pub scope: Option<usize>,
}

/// `spans` are in the order of their starts, and so is the result.
pub fn distinct_calls(mut spans: Vec<Span>) -> Vec<Placed> {
    let Tree { above, downwards } = Tree::of(&spans);
    let mut scopes = vec![None; spans.len()];
    let mut inner_models = vec![0_usize; spans.len()];
    for &at in &downwards {
        let Some(outer) = above[at] else { continue };
        scopes[at] = if spans[outer].work == SpanKind::Tool { Some(outer) } else { scopes[outer] };
        inner_models[outer] += usize::from(spans[at].work == SpanKind::Model);
    }
    // A model span that holds others is no call of its own. Around a single one, it may know more of that.
    for &at in &downwards {
        let outer =
            above[at].filter(|outer| spans[*outer].work == SpanKind::Model && inner_models[*outer] == 1);
        if let Some(outer) = outer.filter(|_| spans[at].work == SpanKind::Model) {
            let outer = std::mem::take(&mut spans[outer]);
            spans[at].fill(Span { failed: false, ..outer });
        }
    }
    for &at in downwards.iter().rev() {
        if let Some(outer) = above[at].filter(|outer| is_same_tool_inside(&spans[*outer], &spans[at])) {
            let inner = std::mem::take(&mut spans[at]);
            spans[outer].fill(Span { failed: false, ..inner });
        }
    }
    let mut calls: Vec<Placed> = Vec::new();
    for (at, span) in spans.into_iter().enumerate() {
        if span.work == SpanKind::Tool || (span.work == SpanKind::Model && inner_models[at] == 0) {
            match calls.iter_mut().rev().take(NEARBY).find(|earlier| are_duplicates(&earlier.span, &span)) {
                Some(earlier) => earlier.span.fill(span),
                None => calls.push(Placed { span, scope: scopes[at] }),
            }
        }
    }
    calls
}

fn is_same_tool_inside(outer: &Span, inner: &Span) -> bool {
    let is_same = outer.name == inner.name || (outer.call_id != 0 && outer.call_id == inner.call_id);
    outer.work == SpanKind::Tool && inner.work == SpanKind::Tool && is_same
}

/// Parallel calls overlap too, and may be alike, but one instrumentation gives them one name.
fn are_duplicates(first: &Span, second: &Span) -> bool {
    if first.work != second.work || first.ended.zip(second.started).is_none_or(|(end, start)| start >= end) {
        return false;
    }
    let has_same_id = first.call_id != 0 && first.call_id == second.call_id;
    if first.work == SpanKind::Tool {
        return has_same_id && first.name == second.name && first.args == second.args;
    }
    let tokens = |span: &Span| span.tokens.map(|tokens| (tokens.input, tokens.output));
    let call = |span: &Span| span.reply.calls.first().map(|call| call.id).filter(|id| *id != 0);
    let is_alike = match (call(first).zip(call(second)), tokens(first).zip(tokens(second))) {
        (Some((first, second)), _) => first == second,
        (_, Some((first, second))) => first == second,
        _ => !first.reply.text.is_empty() && first.reply.text == second.reply.text,
    };
    has_same_id || (first.name != second.name && is_alike)
}

struct Tree {
    /// The nearest model or tool span around each span.
    above: Vec<Option<usize>>,
    /// Every span, after its parent.
    downwards: Vec<usize>,
}

impl Tree {
    /// Parents that form a ring are cut apart.
    fn of(spans: &[Span]) -> Self {
        let places: HashMap<_, _> = spans.iter().enumerate().map(|(at, span)| (span.id, at)).collect();
        let parent = |at: usize| places.get(&spans[at].parent).copied().filter(|_| spans[at].parent != 0);
        let mut tree = Self { above: vec![None; spans.len()], downwards: Vec::with_capacity(spans.len()) };
        let (mut is_seen, mut path) = (vec![false; spans.len()], Vec::new());
        for start in 0..spans.len() {
            let mut next = Some(start);
            while let Some(at) = next.filter(|at| !is_seen[*at]) {
                is_seen[at] = true;
                path.push(at);
                next = parent(at);
            }
            let mut outer = next.filter(|at| !path.contains(at));
            while let Some(at) = path.pop() {
                let is_call = |outer: usize| matches!(spans[outer].work, SpanKind::Model | SpanKind::Tool);
                tree.above[at] =
                    outer.and_then(|outer| if is_call(outer) { Some(outer) } else { tree.above[outer] });
                tree.downwards.push(at);
                outer = Some(at);
            }
        }
        tree
    }
}
