//! Shows a step to a run's guards, as each tool's policy allows.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::base::hash;
use crate::base::value::Value;
use crate::base::verdict::{Stop, Verdict};
use crate::digest::{Excerpt, content_hash, digest};
pub use crate::guards::saved::SavedPipeline;
use crate::guards::saved::{self, HISTORY_VERSION, History, LARGEST_COUNT, Totals};
use crate::guards::step::{Call, Moment, Observation, Step};
use crate::guards::{Guard, Purpose, Spec};
use crate::text::Text;

/// A conversation that has waited for more than this many others goes on with fresh detectors.
const CONVERSATIONS_KEPT: usize = 4096;

/// How one tool is treated.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub tool: String,
    /// Its successful steps are hidden from the run's detectors.
    pub poll: bool,
    /// All its steps are.
    pub exempt: bool,
    /// Fingerprints of the argument names that make no difference.
    pub ignored: Vec<u64>,
    /// Guards that see this tool alone. A detector here replaces the run's detectors of its kind.
    pub specs: Vec<Spec>,
}

struct Entry {
    /// The place in the user's list, which decides between stops.
    position: usize,
    spec: Spec,
    /// A copy of its class's, which every step would otherwise have to fetch.
    purpose: Purpose,
    /// The policy that it belongs to.
    owner: Option<usize>,
}

impl Entry {
    fn start(&self) -> Box<dyn Guard> {
        let template = &self.spec.template;
        if self.owner.is_some() { template.start_for_one_tool() } else { template.start() }
    }
}

/// Guards' settings and tool policies, shared by any number of runs.
#[derive(Default)]
pub struct Plan {
    entries: Vec<Entry>,
    policies: Vec<(u64, Policy)>,
    deadline_ns: Option<u64>,
    /// Whether any guard [`peeks_at_text`](crate::guards::Traits::peeks_at_text).
    peeks_at_text: bool,
}

impl FromIterator<Spec> for Plan {
    fn from_iter<I: IntoIterator<Item = Spec>>(specs: I) -> Self {
        let mut plan = Plan::default();
        specs.into_iter().enumerate().for_each(|(position, spec)| plan.add(position, spec));
        plan
    }
}

impl Plan {
    pub fn add(&mut self, position: usize, spec: Spec) {
        self.push(position, spec, None);
    }

    fn push(&mut self, position: usize, spec: Spec, owner: Option<usize>) {
        self.deadline_ns = self.deadline_ns.into_iter().chain(spec.template.deadline_ns()).min();
        self.peeks_at_text |= spec.class.traits.peeks_at_text;
        self.entries.push(Entry { position, purpose: spec.class.traits.purpose, spec, owner });
    }

    /// False if the tool has a policy already.
    pub fn add_policy(&mut self, position: usize, policy: Policy) -> bool {
        let tool_hash = hash::bytes(policy.tool.as_bytes());
        if self.policy_of(tool_hash).is_some() {
            return false;
        }
        let owner = Some(self.policies.len());
        policy.specs.iter().for_each(|spec| self.push(position, spec.clone(), owner));
        self.policies.push((tool_hash, policy));
        true
    }

    /// The earliest deadline, counted from the start of a run.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.deadline_ns
    }

    /// A tool whose policy only hides it from detectors, in a plan that has none.
    pub fn hidden_in_vain(&self) -> Option<&str> {
        let mut policies = self.policies.iter().map(|(_, policy)| policy);
        let hiding = policies.find(|policy| policy.specs.is_empty() && policy.ignored.is_empty())?;
        let detects =
            self.entries.iter().any(|entry| entry.owner.is_none() && entry.purpose != Purpose::Limit);
        (!detects).then_some(&hiding.tool)
    }

    /// Whether a guard trips at an exact number of results, so that it must not miss one.
    pub fn counts_results(&self) -> bool {
        self.entries.iter().any(|entry| entry.spec.class.traits.counts_results)
    }

    /// The argument names that this tool's policy ignores, as fingerprints.
    #[inline]
    pub fn ignored(&self, tool: &str) -> &[u64] {
        self.policies
            .iter()
            .find(|(_, policy)| policy.tool == tool)
            .map_or(&[], |(_, policy)| &policy.ignored)
    }

    /// The tools that have a policy.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().map(|(_, policy)| policy.tool.as_str())
    }

    /// A call as this plan's guards see it.
    #[inline(always)]
    pub fn call<'a, V: Value>(&self, tool: &'a str, args: &'a V, excerpt: &'a mut Excerpt) -> Call<'a> {
        Call::new(tool, digest(args, self.ignored(tool), excerpt))
    }

    /// The same for [`Pipeline::peek`] alone. Most guards compare only hashes before a call is made, and
    /// gathering the text would double the cost.
    #[inline(always)]
    pub fn call_to_check<'a, V: Value>(
        &self,
        tool: &'a str,
        args: &'a V,
        excerpt: &'a mut Excerpt,
    ) -> Call<'a> {
        let ignored = self.ignored(tool);
        let args = match self.peeks_at_text {
            true => digest(args, ignored, excerpt),
            false => Text::structure(content_hash(args, ignored), &[]),
        };
        Call::new(tool, args)
    }

    /// Where a snapshot keeps the totals of a guard in a tool's policy.
    fn tool_key(&self, entry: &Entry) -> Option<String> {
        entry.owner.map(|owner| format!("{:x}", self.policies[owner].0))
    }

    /// Where a snapshot keeps a guard's history. Equal guards see the same steps, so they share one.
    fn history_key(&self, entry: &Entry) -> String {
        let Spec { class, template } = &entry.spec;
        let policy = entry.owner.map(|owner| &self.policies[owner]);
        let policy = policy.map(|(tool_hash, policy)| (tool_hash, BTreeSet::from_iter(&policy.ignored)));
        format!("{:x}", hash::bytes(format!("{} {template:?} {policy:?}", class.name).as_bytes()))
    }

    #[inline]
    fn policy_of(&self, tool_hash: u64) -> Option<usize> {
        self.policies.iter().position(|(hash, _)| *hash == tool_hash)
    }

    #[inline(always)]
    fn report(&self, entry: &Entry, verdict: Verdict, report: &mut impl FnMut(usize, Verdict)) {
        match verdict {
            Verdict::Pass => {}
            Verdict::Stop(stop) => report(entry.position, Verdict::Stop(attributed(self, entry, stop))),
            nudge => report(entry.position, nudge),
        }
    }

    #[inline]
    fn shows(&self, entry: &Entry, policy: Option<usize>, failed: bool) -> bool {
        let (Some(index), None) = (policy, entry.owner) else {
            return entry.owner == policy || entry.owner.is_none();
        };
        let policy = &self.policies[index].1;
        let replaced = policy.specs.iter().any(|own| std::ptr::eq(own.class, entry.spec.class));
        let waiting = policy.poll && !failed && entry.purpose == Purpose::Loops;
        entry.purpose == Purpose::Limit || !(policy.exempt || waiting || replaced)
    }
}

/// One run's state of a [`Plan`].
pub struct Pipeline {
    plan: Arc<Plan>,
    guards: Vec<Box<dyn Guard>>,
    steps_taken: u64,
    /// See [`Moment::unheard`].
    pub unheard: bool,
    /// What it was restored from, less the history that its guards have taken. It is saved again, since the
    /// guards that it belongs to may be added later.
    restored: Option<Box<SavedPipeline>>,
    /// The conversation that the detectors are following, or zero before the first.
    conversation: u32,
    /// The detectors of the run's other conversations, the longest unused first.
    set_aside: VecDeque<(u32, Vec<Box<dyn Guard>>)>,
}

impl Pipeline {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let guards = plan.entries.iter().map(Entry::start).collect();
        Self::with(plan, guards)
    }

    fn with(plan: &Arc<Plan>, guards: Vec<Box<dyn Guard>>) -> Self {
        let (plan, set_aside) = (plan.clone(), VecDeque::new());
        Self { plan, guards, steps_taken: 0, unheard: false, restored: None, conversation: 0, set_aside }
    }

    /// Shows the steps from now on to the detectors of this conversation, so that conversations are not each
    /// other's repeats. Limits go on counting all of them. Zero is no conversation, and changes nothing.
    #[inline]
    pub fn switch_conversation(&mut self, conversation: u32) {
        if conversation != 0 && conversation != self.conversation {
            self.swap_detectors(conversation);
        }
    }

    fn swap_detectors(&mut self, conversation: u32) {
        let former = std::mem::replace(&mut self.conversation, conversation);
        if former == 0 {
            return;
        }
        let detects = |entry: &Entry| entry.purpose != Purpose::Limit;
        let place = self.set_aside.iter().rposition(|(number, _)| *number == conversation);
        let mut detectors = match place.and_then(|place| self.set_aside.remove(place)) {
            Some((_, detectors)) => detectors,
            None => self.plan.entries.iter().filter(|entry| detects(entry)).map(Entry::start).collect(),
        };
        let in_use = self.plan.entries.iter().zip(&mut self.guards).filter(|(entry, _)| detects(entry));
        in_use.zip(&mut detectors).for_each(|((_, guard), other)| std::mem::swap(guard, other));
        if self.set_aside.len() == CONVERSATIONS_KEPT {
            self.set_aside.pop_front();
        }
        self.set_aside.push_back((former, detectors));
    }

    pub fn snapshot(&self) -> SavedPipeline {
        let mut saved = self.restored.as_deref().cloned().unwrap_or_default();
        let guards = saved::read::<History>(&saved.history).unwrap_or_default().guards;
        let mut history = History { version: HISTORY_VERSION.into(), unheard: self.unheard, guards };
        for (entry, guard) in self.plan.entries.iter().zip(&self.guards) {
            guard.save_totals(match self.plan.tool_key(entry) {
                Some(tool) => saved.tools.entry(tool).or_default(),
                None => &mut saved.run,
            });
            // Conversations do not outlive their process, so nobody could tell whose history this was.
            let state = guard.save().filter(|_| self.set_aside.is_empty() || entry.purpose == Purpose::Limit);
            history.guards.extend(state.map(|state| (self.plan.history_key(entry), state)));
        }
        saved.tools.retain(|_, totals| *totals != Totals::default());
        saved.run.steps = self.steps_taken;
        saved.history = saved::write(history).unwrap_or_default();
        saved
    }

    /// Goes on from a snapshot, which may have been taken under another plan. Totals always carry over. A
    /// guard keeps its history if its class, settings and policy are the same and this release saved it.
    pub fn restore(plan: &Arc<Plan>, saved: &SavedPipeline) -> Self {
        let history = saved::read::<History>(&saved.history);
        let mut history = history.filter(|history| history.version == HISTORY_VERSION).unwrap_or_default();
        let restore = |entry: &Entry| {
            let mut guard = entry.start();
            if history.guards.get(&plan.history_key(entry)).is_some_and(|state| guard.load(state).is_none()) {
                guard = entry.start();
            }
            if let Some(totals) = plan.tool_key(entry).map_or(Some(&saved.run), |tool| saved.tools.get(&tool))
            {
                guard.load_totals(totals);
            }
            guard
        };
        let guards = plan.entries.iter().map(restore).collect();
        plan.entries.iter().for_each(|entry| drop(history.guards.remove(&plan.history_key(entry))));
        let (run, tools) = (saved.run.clone(), saved.tools.clone());
        let totals = SavedPipeline { run, tools, history: saved::write(&history).unwrap_or_default() };
        Self {
            steps_taken: saved.run.steps.min(LARGEST_COUNT),
            unheard: history.unheard,
            restored: Some(Box::new(totals)),
            ..Self::with(plan, guards)
        }
    }

    pub fn conversation(&self) -> u32 {
        self.conversation
    }

    pub fn steps_taken(&self) -> u64 {
        self.steps_taken
    }

    /// The first stop that `call` would bring on, with its guard's position. Without a call, tests the
    /// run's plain limits alone.
    #[inline]
    pub fn peek(&self, call: Option<&Call<'_>>, elapsed_ns: u64) -> Option<(usize, Box<Stop>)> {
        let at =
            Moment { step: self.steps_taken + 1, elapsed_ns, unheard: self.unheard, ..Moment::default() };
        let policy = call.and_then(|call| self.plan.policy_of(call.tool_hash));
        let mut shown = self
            .plan
            .entries
            .iter()
            .zip(&self.guards)
            .filter(|(entry, _)| self.plan.shows(entry, policy, false));
        shown.find_map(|(entry, guard)| {
            let stop = call.map_or_else(|| guard.gate(at), |call| guard.peek(call, at))?;
            Some((entry.position, attributed(&self.plan, entry, stop)))
        })
    }

    /// As [`Self::peek`], for the limits of the tool's policy, which count its running calls too.
    pub fn peek_beside(&self, call: &Call<'_>, running: impl FnOnce() -> u64) -> Option<(usize, Box<Stop>)> {
        let (policy, running) = (self.plan.policy_of(call.tool_hash)?, running());
        let mut own =
            self.plan.entries.iter().zip(&self.guards).filter(|(entry, _)| entry.owner == Some(policy));
        own.find_map(|(entry, guard)| {
            Some((entry.position, attributed(&self.plan, entry, guard.gate_beside(running)?)))
        })
    }

    /// See [`Guard::judge_delegation`]. `report` is called as in [`Pipeline::record_each`].
    pub fn judge_delegation(&self, call: &Call<'_>, levels: u32, mut report: impl FnMut(usize, Verdict)) {
        let policy = self.plan.policy_of(call.tool_hash);
        for (entry, guard) in self.plan.entries.iter().zip(&self.guards) {
            if self.plan.shows(entry, policy, false) {
                self.plan.report(entry, guard.judge_delegation(call.tool, levels), &mut report);
            }
        }
    }

    /// Every guard records the step. `report` hears each stop and nudge, in list order, with its position.
    /// See [`Moment::observed`].
    #[inline(always)]
    pub fn record_each(
        &mut self,
        step: &Step<'_>,
        turn: u64,
        elapsed_ns: u64,
        observed: bool,
        mut report: impl FnMut(usize, Verdict),
    ) {
        self.steps_taken += 1;
        let at = Moment { step: self.steps_taken, turn, elapsed_ns, unheard: self.unheard, observed };
        if self.plan.policies.is_empty() {
            for (index, guard) in self.guards.iter_mut().enumerate() {
                match guard.record(step, &at) {
                    Verdict::Pass => {}
                    verdict => self.plan.report(&self.plan.entries[index], verdict, &mut report),
                }
            }
        } else {
            self.record_by_policy(step, &at, report);
        }
    }

    #[inline(never)]
    fn record_by_policy(&mut self, step: &Step<'_>, at: &Moment, mut report: impl FnMut(usize, Verdict)) {
        let policy = self.plan.policy_of(step.call.tool_hash);
        for (entry, guard) in self.plan.entries.iter().zip(&mut self.guards) {
            if self.plan.shows(entry, policy, step.error) {
                self.plan.report(entry, guard.record(step, at), &mut report);
            } else {
                guard.note_exempt(step);
            }
        }
    }

    /// Tells the guards of something that is not a step. `report` is called as in [`Pipeline::record_each`].
    pub fn observe(
        &mut self,
        observation: &Observation<'_>,
        elapsed_ns: u64,
        mut report: impl FnMut(usize, Verdict),
    ) {
        let at = Moment { step: self.steps_taken, elapsed_ns, unheard: self.unheard, ..Moment::default() };
        let outcome = observation.outcome();
        let outcome =
            outcome.map(|(tool, failed)| (self.plan.policy_of(hash::bytes(tool.as_bytes())), failed));
        for (entry, guard) in self.plan.entries.iter().zip(&mut self.guards) {
            if outcome.is_none_or(|(policy, failed)| self.plan.shows(entry, policy, failed)) {
                self.plan.report(entry, guard.observe(observation, at), &mut report);
            }
        }
    }

    /// Gives fresh state to the guards from a position of the list on.
    pub fn restart_from(&mut self, position: usize) {
        let later =
            self.plan.entries.iter().zip(&mut self.guards).filter(|(entry, _)| entry.position >= position);
        later.for_each(|(entry, guard)| *guard = entry.start());
        self.set_aside.clear();
    }

    pub fn forget(&mut self) {
        self.restored.iter_mut().for_each(|restored| restored.history = Default::default());
        self.unheard = false;
        self.set_aside.clear();
        self.guards.iter_mut().for_each(|guard| guard.forget());
    }
}

/// Says so when the guard that stopped is a tool's own.
#[cold]
fn attributed(plan: &Plan, entry: &Entry, mut stop: Box<Stop>) -> Box<Stop> {
    if let Some(owner) = entry.owner {
        let tool = crate::base::verdict::quoted(&plan.policies[owner].1.tool);
        stop.message = format!("{} in ToolPolicy({tool}).", stop.message.trim_end_matches('.'));
    }
    stop
}
