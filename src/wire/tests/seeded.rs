//! The properties, on every API's conversation and on seeded mutations of them.

use super::conversations::turns;
use super::properties::{check, check_chunking};
use super::*;
use crate::base::hash;
use crate::json::Outline;

fn random_numbers(seed: u64) -> impl Iterator<Item = usize> + Clone {
    (0..).map(move |index| (hash::pair(seed, index) >> 32) as usize)
}

/// Valid inputs for `check`. Each `pick` is an index into `properties::URLS`.
fn inputs() -> Vec<Vec<u8>> {
    let turns = turns().into_iter().enumerate().flat_map(|(pick, turn)| {
        let streamed = with(&turn.next, json!({"stream": true}));
        [
            (pick, streamed.to_string().into_bytes(), turn.stream),
            (pick, turn.next.to_string().into(), turn.whole.to_string().into()),
        ]
    });
    let others = [
        (11, jobs::upload(), br#"{"id": "file-1"}"#.to_vec()),
        (12, jobs::claude_batch(2).to_string().into(), vec![]),
        (
            14,
            form(&[("prompt", b"A cat"), ("n", b"2"), ("size", b"512x512")]),
            br#"{"usage": {"input_tokens": 1, "output_tokens": 2}}"#.into(),
        ),
        (
            15,
            form(&[("model", b"whisper-1"), ("file", b"RIFF....WAVEfmt ................")]),
            br#"{"usage": {"seconds": 2}}"#.into(),
        ),
        (
            17,
            br#"{"prompt": "Hi", "max_gen_len": 500}"#.into(),
            br#"{"generation": "Hello", "stop_reason": "stop"}"#.into(),
        ),
        (18, vec![], jobs::finished_batch().to_string().into()),
        (19, vec![], jobs::claude_results().into()),
    ];
    turns.chain(others).map(|(pick, body, reply)| [&[pick as u8], &*body, &[255], &*reply].concat()).collect()
}

fn mutated(input: &[u8], seed: u64) -> Vec<u8> {
    const VALUES: [&str; 10] =
        ["null", "[]", "{}", "-1", "1e300", "\"\"", "true", "[null]", "\"\\ud800\"", "99999999999"];
    let (mut input, mut numbers) = (input.to_vec(), random_numbers(seed));
    let mut below = |limit: usize| numbers.next().unwrap() % limit;
    for _ in 0..=below(3) {
        let (at, from) = (below(input.len()), below(input.len()));
        let after_colon = input[at..].iter().position(|&byte| byte == b':').map(|offset| at + offset + 1);
        let value = after_colon.and_then(|start| {
            let mut values = serde_json::Deserializer::from_slice(&input[start..]).into_iter::<Value>();
            values.next()?.ok().map(|_| start..start + values.byte_offset())
        });
        match (below(6), value) {
            (0, _) => input[at] = b"{}[]\",:\\\r\n 0\0\xc3"[below(14)],
            (1, _) => drop(input.splice(at..at, input[from..input.len().min(from + below(40))].to_vec())),
            (2, _) => input.truncate(at + 1),
            (_, Some(value)) => drop(input.splice(value, VALUES[below(VALUES.len())].bytes())),
            _ => input[0] = below(256) as u8,
        }
    }
    input
}

#[test]
fn no_chunking_changes_the_reply_or_the_bytes() {
    for turn in turns() {
        let request = turn.streamed();
        let mut streams = vec![turn.stream.clone(), turn.whole.to_string().into()];
        // Server-sent events may also have comments, other line endings, and data that spans lines.
        if let Ok(text) = str::from_utf8(&turn.stream).map(|text| format!(": ping\n\n{text}"))
            && turn.stream.starts_with(b"data:")
        {
            let variants = ["\r\n", "\r"]
                .map(|end| text.replace('\n', end))
                .into_iter()
                .chain([text.replace("\n\n", "\n"), text.replace(",\"", ",\ndata: \"")]);
            streams.extend(variants.map(String::into_bytes));
        }
        for stream in streams {
            assert_eq!(tokens(&reply_to(&request, &stream)), (11, 7), "{}", String::from_utf8_lossy(&stream));
            check_chunking(&request, 200, &stream, std::iter::repeat(1));
            for seed in 0..12 {
                check_chunking(
                    &request,
                    200,
                    &stream,
                    random_numbers(seed).map(move |size| size % (4 << (seed / 2))),
                );
            }
        }
    }
}

#[test]
fn a_reply_that_breaks_off_is_never_taken_for_a_cheaper_one() {
    for turn in turns() {
        let request = turn.streamed();
        for end in (0..turn.stream.len()).step_by(3) {
            let reply = reply_to(&request, &turn.stream[..end]);
            assert_eq!(reply.billing, Billing::Unknown);
            assert!(!reply.usage_is_final || tokens(&reply) == (11, 7), "{} at {end}", turn.url);
        }
    }
}

#[test]
fn an_edit_changes_nothing_else() {
    let body = b"{ \"model\" : \"gpt-4o\",\n \"seed\": 1.50, \"max_tokens\" : 9e3 , \"stream\":true,
        \"messages\": [ {\"role\":\"user\",\"content\":\"\\u00e9\xe9\"} , {\"role\":\"tool\"} ] }\n";
    let edits = Edits {
        output_cap: Some(300),
        ask_for_usage: true,
        notes: vec![(0, "A".into()), (1, "B".into()), (1, "C".into())],
    };
    let expected = b"{ \"model\" : \"gpt-4o\",\n \"seed\": 1.50, \"max_tokens\" : 300 , \"stream\":true,
        \"messages\": [ {\"role\":\"user\",\"content\":\"\\u00e9\xe9\\n\\nA\"} , {\"role\":\"tool\"},{\"role\":\"user\",\"content\":\"B\\n\\nC\"} ] \
        ,\"stream_options\":{\"include_usage\":true}}\n";
    assert_eq!(read_request("POST", CHAT, &no_headers, body).unwrap().edit(body, &edits), expected);
}

#[test]
fn mutated_bodies_keep_the_properties() {
    for (number, input) in inputs().iter().enumerate() {
        // `fuzz/run` starts from the same inputs.
        if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
            std::fs::write(std::path::Path::new(&corpus).join(number.to_string()), input).unwrap();
        }
        check(input);
        for seed in 0..300 {
            let input = mutated(input, hash::pair(number as u64, seed));
            let outcome = std::panic::catch_unwind(|| check(&input));
            assert!(outcome.is_ok(), "{} {}", input[0], String::from_utf8_lossy(&input[1..]));
        }
    }
}

#[test]
fn the_outline_agrees_with_another_parser() {
    fn rebuilt(node: Node<'_>) -> Value {
        match node.as_str() {
            Some(text) => text.into(),
            None if node.is_array() => node.items().map(rebuilt).collect(),
            None if node.is_object() => node.members().map(|(key, value)| (key, rebuilt(value))).collect(),
            None => serde_json::from_str(node.text()).unwrap(),
        }
    }
    let sample = r#" {"a\/\u00e9": ["\ud83d\ude00 \"x\" \b\f\n\r\t\\ and a tail that is longer than thirty-two bytes", -1.5e3, {}, [ ]], "b": {"c": null}} "#;
    for seed in 0..3000 {
        let text = String::from_utf8_lossy(&mutated(sample.as_bytes(), seed)).into_owned();
        let ours = Outline::parse(&text);
        if let Ok(expected) = serde_json::from_str::<Value>(&text) {
            assert_eq!(rebuilt(ours.unwrap().root()), expected);
        }
    }
}
