//! The built-in guards allocate nothing for an ordinary step that passes, and a run's state is small.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use serde_json::json;
use stepguard::base::clock::Clock;
use stepguard::base::code_points::CodePoints;
use stepguard::base::money::Money;
use stepguard::base::value::Json;
use stepguard::digest::{Excerpt, digest};
use stepguard::guards::Spec;
use stepguard::guards::fuzzy::FuzzySettings;
use stepguard::guards::near::NearSettings;
use stepguard::guards::progress::ProgressSettings;
use stepguard::guards::repeat::RepeatSettings;
use stepguard::guards::retry::RetrySettings;
use stepguard::guards::step::{Call, Step};
use stepguard::guards::steps::StepCap;
use stepguard::guards::stuck::Sensitivity;
use stepguard::guards::timeout::Deadline;
use stepguard::ledger::{Amount, BudgetSettings};
use stepguard::replay::Replay;
use stepguard::run::{Options, Run, RunConfig};
use stepguard::text::Text;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promises about `layout` are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `alloc` above, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn bytes_allocated_by<T>(work: impl FnOnce() -> T) -> (usize, T) {
    let before = ALLOCATED.get();
    let outcome = work();
    (ALLOCATED.get() - before, outcome)
}

fn run_of(config: &RunConfig) -> Run<Replay> {
    Run::new(config, Options { enforcing: true, latching: true, clock: Clock::Monotonic }, (), ())
}

fn stuck() -> Spec {
    Spec::from(Sensitivity::new(1.0).unwrap())
}

#[test]
fn a_passing_step_allocates_nothing() {
    let specs = [
        stuck(),
        Spec::from(RepeatSettings { max_repeats: 3, window: 6 }),
        Spec::from(FuzzySettings { max_tool_repeats: 5, max_alternations: 3, window: 10, similarity: 0.9 }),
        Spec::from(NearSettings { window: 5, min_repeats: 2, similarity: 0.9 }),
        Spec::from(ProgressSettings { stall_threshold: 3, similarity: 0.9 }),
        Spec::from(RetrySettings { max_retries: 3 }),
        Spec::from(StepCap { max_steps: 10_000, wrap_up_at: None }),
        Spec::from(Deadline { limit_ns: u64::MAX, wrap_up_at: None }),
    ];
    let ceilings =
        vec![(8, BudgetSettings::ceiling(Amount { cost: Money(1 << 40), ..Amount::UNLIMITED }, None))];
    let config = RunConfig { plan: Arc::new(specs.into_iter().collect()), ceilings, ..RunConfig::default() };
    let run = run_of(&config);
    let word = |seed: u64| -> String {
        stepguard::base::hash::pair(seed, 1)
            .to_le_bytes()
            .iter()
            .map(|byte| char::from(b'g' + byte % 20))
            .collect()
    };
    for number in 0..500 {
        let args = json!({"query": word(number), "page": number, "filters": [word(number + 999), 1.5]});
        let args = jiter::JsonValue::parse_owned(args.to_string().as_bytes(), false, false.into()).unwrap();
        let result: Vec<_> = (0..number).map(|index| word(number << 16 | index) + " 結果").collect();
        let result = result.join(" ");
        let (allocated, verdict) = bytes_allocated_by(|| {
            let (args, result) = (Json::Value(&args), Json::Key(&result));
            let (mut args_text, mut result_text) = (Excerpt::default(), Excerpt::default());
            let call = run.guards().plan.call("search", &args, &mut args_text);
            run.check_plain(&call, &args)?;
            let result = Some(digest(&result, &[], &mut result_text));
            let step = Step { call, result, error: number % 3 == 0, progress: None };
            run.step_plain(&step, None, Amount { tokens: 9, calls: 0, cost: Money(5) })
        });
        assert_eq!((number, verdict, allocated), (number, Ok(None), 0));
    }
}

#[test]
fn a_new_result_as_python_stores_it_is_not_encoded() {
    let run = run_of(&RunConfig { plan: Arc::new([stuck()].into_iter().collect()), ..RunConfig::default() });
    for number in 1..100 {
        let path = format!("page{number}.txt");
        let page: Vec<_> = "結果 ".repeat(number * 100).encode_utf16().collect();
        let (allocated, verdict) = bytes_allocated_by(|| {
            let (call, result) =
                (Call::new("read", Text::plain(&path)), Text::unencoded(CodePoints::Ucs2(&page)));
            run.step_plain(
                &Step { call, result: Some(result), error: false, progress: None },
                None,
                Amount::ZERO,
            )
        });
        assert_eq!((number, verdict, allocated), (number, Ok(None), 0));
    }
}

#[test]
fn a_run_with_the_default_guards_holds_under_32_kb() {
    let config = RunConfig { plan: Arc::new([stuck()].into_iter().collect()), ..RunConfig::default() };
    let (allocated, _run) = bytes_allocated_by(|| Box::new(run_of(&config)));
    assert!(allocated < 32_000, "{allocated} bytes");
}
