//! What must hold for any bytes. The fuzz target includes this file too.

use super::{Edits, Reader, Reply, Request, read_request};

pub const URLS: [&str; 20] = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/model/anthropic.claude-sonnet-4-5/invoke-with-response-stream",
    "/v1/publishers/anthropic/models/claude-sonnet-4-5:rawPredict",
    "/v1beta/models/gemini-2.5-flash:streamGenerateContent",
    "/v1beta/models/gemini-2.5-flash:generateContent",
    "/v1beta/interactions",
    "/model/amazon.nova-pro-v1%3A0/converse-stream",
    "/api/chat",
    "/v1/embeddings",
    "/v1/files",
    "/v1/messages/batches",
    "/v1beta/models/gemini-2.5-flash:batchGenerateContent",
    "/v1/images/edits",
    "/v1/audio/transcriptions",
    "/v1beta/models/veo-3.1-generate-preview:predictLongRunning",
    "/model/meta.llama3-70b-instruct-v1:0/invoke",
    "GET /v1/batches/b",
    "GET /v1/messages/batches/b/results",
];

pub fn no_headers(_: &str) -> Option<String> {
    None
}

/// Returns the reply, the bytes forwarded to the caller, and the streamed text apart from tool arguments.
pub fn read<'a>(
    mut reader: Reader,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Reply, Vec<u8>, Vec<String>) {
    let (mut out, mut prose) = (Vec::new(), Vec::new());
    for chunk in chunks {
        reader.feed(chunk, &mut out, &mut |channel, text| {
            prose.extend((!channel.field.is_arguments()).then(|| text.to_owned()));
        });
    }
    reader.end(&mut out);
    (reader.reply().clone(), out, prose)
}

/// `input` is a byte that picks the URL, a request's body, the byte 255, and the reply's body.
pub fn check(input: &[u8]) {
    let Some((&pick, rest)) = input.split_first() else { return };
    let mut bodies = rest.splitn(2, |&byte| byte == 255);
    let (body, reply) = (bodies.next().unwrap_or_default(), bodies.next().unwrap_or_default());
    let url = URLS[usize::from(pick) % URLS.len()];
    let (method, url) = url.split_once(' ').unwrap_or(("POST", url));
    let Some(request) = read_request(method, url, &no_headers, body) else { return };
    let worst = request.worst_case(0);
    assert!((worst.fixed_usd + worst.usd_per_output_token).is_finite());
    assert!(worst.least_output_tokens <= worst.output_tokens && worst.outputs > 0);
    check_edits(url, &request, body);
    let sizes = input.iter().rev().map(|&byte| 1 + usize::from(byte) % 23).cycle();
    check_chunking(&request, if pick < 200 { 200 } else { 400 }, reply, sizes);
}

pub fn check_chunking(
    request: &Request,
    status: u16,
    reply: &[u8],
    sizes: impl Iterator<Item = usize> + Clone,
) {
    for ask_for_usage in [false, true] {
        let reader = || request.reader(status, &no_headers, &Edits { ask_for_usage, ..Edits::default() });
        let (whole, mut rest) = (read(reader(), [reply]), reply);
        let chunks = sizes.clone().map_while(|size| rest.split_off(..size.min(rest.len().max(1))));
        assert_eq!(format!("{:?}", read(reader(), chunks)), format!("{whole:?}"));
        assert!(ask_for_usage || whole.1 == reply);
        assert!(request.cost(&whole.0).is_none_or(|cost| cost >= 0.0));
    }
}

/// Whether `longer` is `shorter` with bytes inserted.
fn only_adds(shorter: &[u8], longer: &[u8]) -> bool {
    let mut longer = longer.iter();
    shorter.iter().all(|byte| longer.any(|other| other == byte))
}

fn check_edits(url: &str, request: &Request, body: &[u8]) {
    assert_eq!(request.edit(body, &Edits::default()), body);
    let again = |edited: &[u8]| read_request("POST", url, &no_headers, edited).expect("still a request");
    if request.can_cap {
        let capped =
            again(&request.edit(body, &Edits { output_cap: Some(300), ask_for_usage: true, notes: vec![] }));
        assert!(capped.output_cap().is_some_and(|cap| cap <= 300) && !capped.lacks_usage_option);
        assert_eq!((&capped.history, &capped.model), (&request.history, &request.model));
    }
    let notes: Vec<_> =
        (0..request.history.hashes.len()).map(|index| (index, "\"Stop\"\n".to_owned())).collect();
    if let Some(last) = notes.last() {
        let noted = request.edit(body, &Edits { notes: vec![last.clone()], ..Edits::default() });
        assert!(only_adds(body, &noted));
        assert_eq!(again(&noted).history.hashes[..last.0], request.history.hashes[..last.0]);
        assert_eq!(
            again(&request.edit(body, &Edits { notes, ..Edits::default() })).output_cap(),
            request.output_cap()
        );
    }
}
