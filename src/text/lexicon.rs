//! The few words, nearly all English, whose meaning the detector relies on. Other text falls back on its shape.

use serde::{Deserialize, Serialize};

use super::words::{KEEP, SAMPLE, mix, scan};
use crate::base::cpu::{Cpu, tuned};
use crate::base::memo::Memo;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sense {
    Write,
    /// A write that may set work going.
    Start,
    Search,
    Look,
    Talk,
    Advance,
    /// Works a screen.
    Click,
    Key,
    Delegate,
    Plan,
    /// Asks how work is going.
    Poll,
    Wait,
    Success,
    Failure,
    /// Good news after "no".
    Trouble,
    No,
    /// Like `No` before trouble, and meaningless alone.
    Zero,
    Null,
    False,
    /// Comes before an exit code or an HTTP status.
    Status,
    /// Bad news after "no".
    Hits,
    Over,
    Ongoing,
    Id,
    Time,
    Unit,
}

const LISTS: [(Sense, &str); 26] = [
    (
        Sense::Write,
        "edit editor write replace patch insert update modify append add save put mark delete remove rename",
    ),
    (Sense::Start, "create apply set upload submit send start launch trigger"),
    (Sense::Advance, "next more scroll continue pop dequeue receive"),
    (Sense::Click, "click press tap type key fill select hover swipe drag goto navigate back"),
    (Sense::Key, "keys keypress keystrokes input"),
    (Sense::Delegate, "spawn delegate subagent agent subtask child handoff"),
    (Sense::Plan, "plan todo todos checklist"),
    (Sense::Poll, "job logs progress health monitor watch"),
    (Sense::Wait, "sleep wait await poll stdin delay pause esperar attendre warten"),
    (Sense::Search, "search find lookup grep"),
    (
        Sense::Look,
        "read get list view open show fetch look retrieve describe inspect glob cat ls head tail \
         nl wc screen screenshot snapshot observe capture",
    ),
    (
        Sense::Talk,
        "think thought thinking reason reasoning reflect respond reply say chat message comment note log \
         scratchpad assistant llm",
    ),
    (
        Sense::Success,
        "ok okay true done success successful successfully succeeded saved written wrote created updated edited \
         applied deleted removed sent added passed completed accepted stored queued recorded uploaded inserted \
         processed delivered submitted scheduled registered acknowledged moved copied renamed published posted \
         committed modified patched replaced appended \
         erfolgreich gespeichert succès éxito correctamente sucesso successo успешно 成功",
    ),
    (
        Sense::Failure,
        "failed failure fail invalid denied rejected refused traceback exception cannot unable fatal mismatch \
         forbidden unauthorized aborted",
    ),
    (Sense::Trouble, "errors failures output stdout stderr issues problems warnings content"),
    (Sense::No, "no not nothing"),
    (Sense::Zero, "0 any without"),
    (Sense::Null, "null none"),
    (Sense::False, "false"),
    (Sense::Status, "code exit exit_code exitcode returncode return_code status"),
    (Sense::Hits, "results matches hits found such"),
    (Sense::Over, "ready finished complete"),
    (Sense::Ongoing, "running pending alive busy"),
    (Sense::Id, "id pid pgid process uuid guid trace request req nonce attempt"),
    (Sense::Time, "time timestamp ts elapsed took duration latency uptime"),
    (
        Sense::Unit,
        "s ms us ns sec secs second seconds millis milliseconds \
         seconde secondes millisecondes sekunden millisekunden segundos milisegundos secondi",
    ),
];

const SLOT_BITS: u32 = 10;

/// Open addressing by a word's hash. It is so sparse that most words meet an empty slot at once.
static TABLE: [(u32, Option<Sense>); 1 << SLOT_BITS] = {
    let mut table = [(0, None); 1 << SLOT_BITS];
    let mut list = 0;
    while list < LISTS.len() {
        let (sense, words) = (LISTS[list].0, LISTS[list].1.as_bytes());
        let (mut at, mut start, mut word) = (0, 0, 0);
        while at <= words.len() {
            if at < words.len() && words[at] != b' ' {
                word |= (words[at] as u128) << (8 * (at - start));
            } else {
                let mut slot = slot_of(mix(0, word));
                while table[slot].1.is_some() {
                    slot = (slot + 1) % table.len();
                }
                table[slot] = (mix(0, word) as u32, Some(sense));
                (start, word) = (at + 1, 0);
            }
            at += 1;
        }
        list += 1;
    }
    table
};

const fn slot_of(hash: u64) -> usize {
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

#[inline]
fn find(hash: u64) -> Option<Sense> {
    let mut slot = slot_of(hash);
    loop {
        let (check, sense) = TABLE[slot];
        if sense.is_none() || check == hash as u32 {
            return sense;
        }
        slot = (slot + 1) % TABLE.len();
    }
}

/// The sense of a run of ASCII letters, in any case.
#[inline]
pub fn sense_of(letters: &[u8]) -> Option<Sense> {
    // Two loads that overlap cover any length in their range, where a loop over the letters mispredicts.
    #[inline(always)]
    fn packed<const N: usize>(letters: &[u8]) -> Option<u128> {
        let [first, last] = [letters.first_chunk::<N>()?, letters.last_chunk()?].map(|piece| {
            let mut eight = [0; 8];
            eight[..N].copy_from_slice(piece);
            u128::from(u64::from_le_bytes(eight))
        });
        Some(first | last << (8 * (letters.len() - N)))
    }
    letters.first()?;
    let lower = KEEP.get(letters.len())? & u128::from_le_bytes([0x20; 16]);
    let word = packed::<8>(letters).or_else(|| packed::<4>(letters)).or_else(|| packed::<2>(letters));
    find(mix(0, word.or_else(|| packed::<1>(letters))? | lower))
}

/// Splits off the last word of `snake_case`, `camelCase` or prose. It is empty unless a letter ends the text.
#[inline]
pub fn split_last_word(text: &[u8]) -> (&[u8], &[u8]) {
    let ending = |text: &[u8], test: fn(&u8) -> bool| text.iter().rev().take_while(|byte| test(byte)).count();
    let length = match ending(text, u8::is_ascii_lowercase) {
        0 => ending(text, u8::is_ascii_uppercase),
        lower => lower + usize::from(text[..text.len() - lower].last().is_some_and(u8::is_ascii_uppercase)),
    };
    text.split_at(text.len() - length)
}

/// What a value is, by its key. The text of a map has no keys, and these values say nothing without one.
#[derive(Clone, Copy, PartialEq)]
pub enum Caption {
    /// It needs no words, but comes first.
    Command,
    Id,
    Time,
    /// These two say whether work is over, if the value is a boolean.
    Done,
    Running,
}

impl Caption {
    /// Programs use few keys, so all calls share the answers.
    #[inline(always)]
    pub fn of(key: &[u8], key_hash: u64) -> Option<Self> {
        use Caption::*;
        static KNOWN: Memo = Memo::new();
        KNOWN.get(key_hash, &[None, Some(Command), Some(Id), Some(Time), Some(Done), Some(Running)], || {
            if matches!(key, b"command" | b"cmd") {
                return Some(Command);
            }
            let word = split_last_word(&key[key.len().saturating_sub(20)..]).1;
            let is_done = word.eq_ignore_ascii_case(b"done") || word.eq_ignore_ascii_case(b"completed");
            Some(match sense_of(word)? {
                Sense::Id => Id,
                Sense::Time | Sense::Unit => Time,
                Sense::Over => Done,
                Sense::Success if is_done => Done,
                Sense::Ongoing => Running,
                _ => return None,
            })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tone {
    Good,
    Bad,
    /// Brief, with a "no" in it and no good news.
    Doubtful,
    Plain,
}

/// A "no" in a longer text than this is unlikely to be its point.
pub const BRIEF: usize = 160;

pub(super) fn tone_of(reply: &[u8]) -> Tone {
    tuned(
        #[inline(always)]
        |cpu| tone_with(cpu, reply),
    )
}

#[inline(always)]
fn tone_with(cpu: Cpu, reply: &[u8]) -> Tone {
    use Sense::*;
    let (mut failures, mut negated, mut doubted, mut succeeded, mut before) = (0, false, false, false, None);
    scan::<{ SAMPLE / 3 }>(
        cpu,
        reply,
        #[inline(always)]
        |word| {
            let mut sense = if word.text.ends_with(b"error") { Some(Failure) } else { find(word.hash) };
            match (before, sense) {
                (Some(Status), _) if word.text.len() <= 3 && word.text.iter().all(u8::is_ascii_digit) => {
                    let fine = matches!(word.text, b"0" | [b'2', _, _]);
                    (succeeded, failures) = (succeeded | fine, failures + i32::from(!fine));
                    sense = None;
                }
                (_, None) => {}
                (Some(No | Zero), Some(Failure | Trouble)) => (succeeded, sense) = (true, None),
                (Some(Failure), Some(Null | False)) => failures -= 1,
                (Some(No | Zero), Some(Hits)) | (_, Some(Failure)) => failures += 1,
                (_, Some(No)) => negated = true,
                (_, Some(False)) => doubted = true,
                (_, Some(Success)) => succeeded |= !negated,
                _ => {}
            }
            before = sense;
        },
    );
    if failures > 0 {
        Tone::Bad
    } else if succeeded {
        Tone::Good
    } else if (negated || doubted) && reply.len() <= BRIEF {
        Tone::Doubtful
    } else {
        Tone::Plain
    }
}
