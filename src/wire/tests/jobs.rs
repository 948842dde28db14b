//! Batches and background responses: held when they are sent, and settled when their results are read.

use super::*;

pub fn claude_batch(requests: usize) -> Value {
    let params = json!({"model": "claude-haiku-4-5", "max_tokens": 2000, "messages": hi()});
    json!({"requests": vec![json!({"custom_id": "a", "params": params}); requests]})
}

pub fn claude_results() -> String {
    let message = json!({"model": "claude-haiku-4-5", "stop_reason": "end_turn", "usage": {"input_tokens": 0, "output_tokens": 1000}});
    let done = json!({"result": {"type": "succeeded", "message": message}});
    format!("{done}\n{}\n{done}\n", json!({"result": {"type": "errored", "error": {}}}))
}

pub fn upload() -> Vec<u8> {
    let line = json!({"url": "/v1/chat/completions", "body": {"model": "gpt-4o", "max_tokens": 10_000, "messages": hi()}});
    form(&[("purpose", b"batch"), ("file", format!("{line}\n{line}\n").as_bytes())])
}

pub fn finished_batch() -> Value {
    json!({"id": "batch_1", "status": "completed", "model": "gpt-5.4", "output_file_id": "file-2",
        "request_counts": {"completed": 10}, "usage": {"input_tokens": 1_000_000, "output_tokens": 0}})
}

/// The job's cost according to this reply: `None` if the job is not over, `Some(None)` if its cost is unknown.
fn settled(url: &str, id: &str, body: impl ToString) -> Option<Option<f64>> {
    let request = read_request("GET", url, &no_headers, b"").unwrap();
    assert_eq!((&request.kind, hold_usd(&request)), (&Kind::ReadJob { id: id.into() }, 0.0));
    let reply = reply_to(&request, body.to_string());
    reply.job_is_over.then(|| request.cost(&reply))
}

#[test]
fn an_anthropic_batch_is_settled_by_its_complete_results() {
    let url = "https://api.anthropic.com/v1/messages/batches";
    let start = post(url, &claude_batch(100));
    assert_near(hold_usd(&start), 0.5 + start.worst_case(0).fixed_usd);
    let reply = reply_to(&start, r#"{"id": "b", "processing_status": "in_progress"}"#);
    assert_eq!((reply.id.as_deref(), reply.job_is_over, start.can_cap), (Some("b"), false, false));

    let (results, all) = (format!("{url}/b/results"), claude_results());
    assert_eq!(settled(&results, "b", &all), Some(Some(0.005)));
    assert_eq!(settled(&results, "b", &all[..all.len() - 9]), None);
    assert_eq!(settled(&results, "b", all.replacen("1000", "-1", 1)), Some(None));
    assert_eq!(settled(&results, "b", r#"{"result": {"type": "expired"}}"#), Some(Some(0.0)));
}

#[test]
fn an_openai_batch_is_held_at_upload_and_settled_by_its_usage_or_output_file() {
    let file = read_request("POST", "https://api.openai.com/v1/files", &no_headers, &upload()).unwrap();
    assert_near(hold_usd(&file), 0.1);
    assert_eq!(
        (&file.kind, reply_to(&file, r#"{"id": "file-1"}"#).id.unwrap()),
        (&Kind::Upload, "file-1".into())
    );
    let start = post(
        "https://api.openai.com/v1/batches",
        &json!({"input_file_id": "file-1", "endpoint": "/v1/chat/completions"}),
    );
    assert!(
        start.kind == Kind::StartJob { file: Some("file-1".into()) }
            && start.worst_case(0).unpriced.is_some()
    );

    let poll =
        |more| settled("https://api.openai.com/v1/batches/batch_1", "batch_1", with(&finished_batch(), more));
    assert_eq!(poll(json!({})), Some(Some(1.25)));
    assert_eq!(poll(json!({"status": "in_progress"})), None);
    assert_eq!(poll(json!({"usage": null})), None);
    assert_eq!(
        poll(json!({"status": "failed", "usage": null, "output_file_id": null, "request_counts": {}})),
        Some(Some(0.0))
    );
    assert_eq!(
        reply_to(&start, with(&finished_batch(), json!({"usage": null})).to_string()).results_under.unwrap(),
        "file-2"
    );
    let line = json!({"response": {"status_code": 200, "body": {"model": "gpt-4o", "usage": {"prompt_tokens": 0, "completion_tokens": 1000}}}});
    assert_eq!(settled("https://api.openai.com/v1/files/file-2/content", "file-2", line), Some(Some(0.005)));
}

#[test]
fn a_gemini_batch_is_priced_only_if_its_requests_are_inline() {
    let url = GEMINI.replace(":generate", ":batchGenerate");
    let request = json!({"request": {"contents": [], "generationConfig": {"maxOutputTokens": 10_000}}});
    let start =
        post(&url, &json!({"batch": {"inputConfig": {"requests": {"requests": [request, request]}}}}));
    assert_near(hold_usd(&start), 0.025);
    assert_eq!(reply_to(&start, r#"{"name": "batches/b"}"#).id.unwrap(), "b");
    assert!(
        post(&url, &json!({"batch": {"inputConfig": {"fileName": "files/f"}}}))
            .worst_case(0)
            .unpriced
            .is_some()
    );

    let answer =
        json!({"response": {"usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 1000}}});
    let output = json!({"inlinedResponses": {"inlinedResponses": [answer, {"error": {"code": 3}}]}});
    let done =
        json!({"name": "batches/b", "metadata": {"model": "models/gemini-2.5-flash", "output": output}});
    assert_eq!(
        settled("https://generativelanguage.googleapis.com/v1beta/batches/b", "b", done),
        Some(Some(0.00125))
    );
}

#[test]
fn a_background_response_is_settled_once_it_ends() {
    let start = post(RESPONSES, &json!({"model": "gpt-4o", "input": "Hi", "background": true}));
    let queued = json!({"id": "r", "model": "gpt-4o", "status": "queued", "output": [], "usage": null});
    let reply = reply_to(&start, queued.to_string());
    assert!(start.kind == Kind::StartJob { file: None } && reply.id.is_some() && !reply.job_is_over);

    let poll = |more| settled(&format!("{RESPONSES}/r"), "r", with(&queued, more));
    assert_eq!(poll(json!({})), None);
    assert_eq!(poll(json!({"status": "cancelled"})), Some(None));
    assert_eq!(
        poll(json!({"status": "completed", "usage": {"input_tokens": 0, "output_tokens": 1000}})),
        Some(Some(0.01))
    );
}
