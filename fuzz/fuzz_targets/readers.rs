//! No bytes may make a reader panic or hang, and what another parser accepts must be read alike.

#![no_main]

use std::sync::Arc;

use serde_json::{from_value, json, to_value};
use stepguard::analysis::{Format, export, search, summarize, timelines};
use stepguard::base::money::Money;
use stepguard::base::value::Json;
use stepguard::digest::fingerprint;
use stepguard::guards::Spec;
use stepguard::guards::near::NearSettings;
use stepguard::guards::pipeline::{Plan, Policy};
use stepguard::guards::progress::ProgressSettings;
use stepguard::guards::repeat::RepeatSettings;
use stepguard::guards::stuck::Sensitivity;
use stepguard::guards::timeout::Deadline;
use stepguard::json::Outline;
use stepguard::ledger::{Amount, Budget, BudgetSettings, Period};
use stepguard::recordings::{Input, Outcomes, Raw, without_lone_surrogates, read_traces};
use stepguard::replay::replay;
use stepguard::run::RunConfig;

fn guards() -> RunConfig {
    let mut plan = Plan::from_iter([
        Spec::from(Sensitivity::PRESETS[1].1),
        Spec::from(RepeatSettings { max_repeats: 4, window: 8 }),
        Spec::from(NearSettings { window: 5, min_repeats: 4, similarity: 0.5 }),
        Spec::from(ProgressSettings { stall_threshold: 4, similarity: 0.8 }),
        Spec::from(Deadline { limit_ns: 1 << 40, wrap_up_at: Some(0.5) }),
    ]);
    let ignored = vec![fingerprint(&Json::Key("query"))];
    plan.add_policy(5, Policy { tool: "search".into(), ignored, ..Policy::default() });
    let ceiling = BudgetSettings::ceiling(Amount { cost: Money(1 << 32), ..Amount::UNLIMITED }, None);
    RunConfig {
        plan: Arc::new(plan),
        budgets: vec![(6, Arc::new(Budget::in_memory(ceiling)))],
        ceilings: vec![(7, ceiling)],
        ..RunConfig::default()
    }
}

fn compare(ours: Raw<'_>, theirs: &serde_json::Value) {
    assert_eq!(ours.as_str().as_deref(), theirs.as_str());
    assert_eq!(ours.is_null(), theirs.is_null());
    if let Some(items) = theirs.as_array() {
        assert_eq!(ours.items().count(), items.len());
        ours.items().zip(items).for_each(|(ours, theirs)| compare(ours, theirs));
    }
    theirs.as_object().into_iter().flatten().for_each(|(key, theirs)| compare(ours.get(key), theirs));
}

/// Everything that the reports, the MCP server and export ask of a trace.
fn analyse(inputs: &[Input]) -> Option<()> {
    let query = from_value(json!({"listings": [{"limit": 4}], "watch": [["tool", "search"]]})).unwrap();
    let summary = to_value(summarize(inputs, &mut (), &query).ok()?).unwrap();
    let wanted = summary["listings"][0]["runs"].as_array().unwrap().iter().map(|run| {
        let wanted = json!({"locator": run["_locator"], "started": run["started"], "keep": 6, "detailed": 3});
        from_value(wanted).unwrap()
    });
    to_value(timelines(inputs, &mut (), &wanted.collect::<Vec<_>>(), 20, &[]).ok()?).unwrap();
    for alerts in [false, true] {
        let asked = from_value(json!({"alerts": alerts, "limit": 3})).unwrap();
        serde_json::to_string(&search(inputs, &mut (), &asked).ok()?).unwrap();
    }
    for format in [Format::Json, Format::Csv(None)] {
        export(inputs, &mut (), &format, |_| Ok(())).ok()?;
    }
    Some(())
}

/// Plays the runs of the bytes, with the same bytes for their outcomes. Archives and outcomes need a file.
fn play(bytes: &[u8]) {
    let path = std::env::temp_dir().join(format!("stepguard-fuzz-{}.json", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    let inputs = Input::gather([path.clone()]);
    let outcomes = Outcomes::load(Some(&path), &[]).or_else(|_| Outcomes::load(None, &inputs)).unwrap();
    // The file of outcomes is not read for runs, and the bytes in memory are.
    let inputs = if bytes.starts_with(b"PK") { inputs } else { vec![Input::Memory(bytes.into())] };
    if let Ok(report) = replay(&inputs, &outcomes, &mut (), &guards(), &[(6, Period::Month)]) {
        serde_json::to_string(&report).unwrap();
    }
    std::fs::remove_file(path).unwrap();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let inputs = [Input::Memory(bytes.into())];
    let _ = read_traces(&inputs, &mut (), |record, _| {
        let _ = (record.tool(), record.stop_type(), record.data.tree());
        if let Ok(theirs) = serde_json::from_str(record.text) {
            compare(record.json, &theirs);
        }
        Ok(())
    });
    analyse(&inputs);
    play(bytes);
    for text in std::str::from_utf8(bytes).into_iter().flat_map(str::lines).map(without_lone_surrogates) {
        let ours = Raw::parse(&text);
        assert_eq!(ours.is_ok(), jiter::JsonValue::parse(text.as_bytes(), true).is_ok());
        if Outline::parse_first(&text).is_some_and(|(_, rest)| rest.is_empty()) {
            assert!(ours.is_ok() || text.starts_with('\u{feff}'));
        }
        if let (Ok(ours), Ok(theirs)) = (ours, serde_json::from_str(&text)) {
            compare(ours, &theirs);
        }
    }
});
