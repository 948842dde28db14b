//! One line of the audit log.
//!
//! A record is `{"v":1,"seq":N,"ts":T,"keyed":B,"kind":K,"data":D,"prev":"HEX","hash":"HEX"}`, and its
//! hash covers every byte before `,"hash":`. What the chain needs stands at a fixed place at either end,
//! so that nothing has to parse the data.

use std::io::Write;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// What the first record names as its predecessor.
pub const GENESIS: Hash = [0; 32];
/// The longest line, which bounds the memory that reading takes.
pub const MAX_LINE_BYTES: usize = 16 << 20;
/// How every log begins.
pub const FIRST_BYTES: &[u8] = br#"{"v":1,"seq":1,"ts":"#;
/// Closes a line that its writer left unfinished. Such bytes are kept, and the chain passes through them.
pub const TORN_MARK: &[u8] = b" <torn>";

const OPENING: &[u8] = br#"{"v":1,"seq":"#;
const PREV: &[u8] = br#","prev":""#;
const HASH: &[u8] = br#","hash":""#;
const HASH_FIELD_BYTES: usize = HASH.len() + 64 + 2;

/// SHA-256, or HMAC-SHA-256 if there is a key.
pub struct RecordHasher(Option<Hmac<Sha256>>);

pub enum Line {
    Record { seq: u64, prev: Hash, hash: Hash },
    Torn,
}

impl RecordHasher {
    pub fn new(key: Option<&[u8]>) -> Self {
        Self(key.map(|key| Hmac::new_from_slice(key).expect("HMAC takes a key of any length")))
    }

    fn hash(&self, bytes: &[u8]) -> Hash {
        match &self.0 {
            Some(keyed) => keyed.clone().chain_update(bytes).finalize().into_bytes().into(),
            None => Sha256::digest(bytes).into(),
        }
    }

    /// Adds a record and its newline to `out`. `kind` and `data` are JSON.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        seq: u64,
        now: Duration,
        kind: &[u8],
        data: &[u8],
        prev: &Hash,
    ) -> Hash {
        let start = out.len();
        let (seconds, micros, keyed) = (now.as_secs(), now.subsec_micros(), self.0.is_some());
        out.extend(OPENING);
        let _ = write!(out, r#"{seq},"ts":{seconds}.{micros:06},"keyed":{keyed},"kind":"#);
        for part in [kind, br#","data":"#, data, PREV, &digits(prev), b"\""] {
            out.extend(part);
        }
        let hash = self.hash(&out[start..]);
        for part in [HASH, &digits(&hash), b"\"}\n"] {
            out.extend(part);
        }
        hash
    }

    /// Reads a line, with its newline if it has one. An error says what is wrong with it.
    pub fn read(&self, line: &[u8]) -> Result<Line, &'static str> {
        match line.strip_suffix(b"\n") {
            Some(line) if line.ends_with(TORN_MARK) => Ok(Line::Torn),
            Some(line) => self.record(line),
            None => self.record(line).or_else(|why| is_fragment(line).then_some(Line::Torn).ok_or(why)),
        }
    }

    fn record(&self, line: &[u8]) -> Result<Line, &'static str> {
        let Some((seq, prev, hash)) = frame(line) else { return Err(format_problem(line)) };
        if self.hash(&line[..line.len() - HASH_FIELD_BYTES]) == hash {
            return Ok(Line::Record { seq, prev, hash });
        }
        let claims_key = line.split(|&byte| byte == b',').nth(3) == Some(br#""keyed":true"#);
        Err(match (claims_key, self.0.is_some()) {
            (true, false) => "is keyed, and no key was given",
            (false, true) => "is not keyed, but a key was given",
            (true, true) => "does not match its hash: it was changed, or the key is wrong",
            (false, false) => "does not match its hash: it was changed",
        })
    }
}

/// The chain's link after a torn line, which is given with its mark and newline.
pub fn link_through(link: &Hash, torn: &[u8]) -> Hash {
    Sha256::new().chain_update(link).chain_update(torn).finalize().into()
}

fn digits(hash: &Hash) -> [u8; 64] {
    let mut text = [0; 64];
    hex::encode_to_slice(hash, &mut text).expect("two digits a byte");
    text
}

fn frame(line: &[u8]) -> Option<(u64, Hash, Hash)> {
    let (rest, hash) = hash_field(line.strip_prefix(OPENING)?.strip_suffix(b"}")?, HASH)?;
    let (rest, prev) = hash_field(rest, PREV)?;
    let seq = str::from_utf8(rest.split(|&byte| byte == b',').next()?).ok()?.parse().ok()?;
    Some((seq, prev, hash))
}

/// Takes a quoted hash and its label off the end of `bytes`.
fn hash_field<'a>(bytes: &'a [u8], label: &[u8]) -> Option<(&'a [u8], Hash)> {
    let (rest, text) = bytes.strip_suffix(b"\"")?.split_last_chunk::<64>()?;
    let mut hash = GENESIS;
    hex::decode_to_slice(text, &mut hash).ok()?;
    (digits(&hash) == *text).then_some((rest.strip_suffix(label)?, hash))
}

/// Whether an interrupted write could have left these bytes. A power cut may leave zeros, and the write
/// that was closing an earlier fragment may have left a part of the mark.
fn is_fragment(line: &[u8]) -> bool {
    let shared = line.iter().zip(OPENING).take_while(|(found, wanted)| found == wanted).count();
    let is_padding = |byte: &u8| *byte == 0 || TORN_MARK.contains(byte);
    !line.contains(&b'\r') && (shared == OPENING.len() || line[shared..].iter().all(is_padding))
}

fn format_problem(line: &[u8]) -> &'static str {
    if line.starts_with("\u{feff}".as_bytes()) {
        "begins with a byte order mark, which the log never has: use the file as it was written"
    } else if line.contains(&b'\r') {
        "ends in CR or CRLF, which the log never has: use the file as it was written"
    } else if line.ends_with(b" ") && line.starts_with(OPENING) {
        "ends in a space, which the log never has: use the file as it was written"
    } else if line.trim_ascii().is_empty() {
        "is a blank line, which the log never has: use the file as it was written"
    } else if matches!(line.strip_prefix(br#"{"v":"#), Some([b'2'..=b'9', ..] | [b'1', b'0'..=b'9', ..])) {
        "has a newer format than version 1: upgrade stepguard"
    } else {
        "is not an audit record as stepguard writes it"
    }
}
