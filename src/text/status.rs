//! Reads what a result says about work that may still be going on.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::SAMPLE;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// Its state is "running", "not ready yet", "处理中" or the like.
    Pending,
    /// It has such words somewhere in a longer text.
    Hinted,
    /// "Try again later", which many a plain error says too.
    Later,
    /// It speaks both of pending work and of an end.
    Mixed,
    /// It has succeeded or failed for good.
    Ended,
    /// The request itself is wrong, so waiting cannot help.
    Mistake,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Pending,
    Later,
    Success,
    Failure,
    Mistake,
    /// Means pending work when it is denied: "not ready", "no new output".
    Awaited,
    Progress,
    Wait,
    Command,
    Found,
    Number,
    Not,
    /// The next word is the state.
    Label,
    Other,
}

fn term_of(word: &[u8]) -> Term {
    let mut buffer = [0; 20];
    let Some(lower) = buffer.get_mut(..word.len()) else { return Term::Other };
    lower.copy_from_slice(word);
    lower.make_ascii_lowercase();
    match &*lower {
        b"running" | b"pending" | b"queued" | b"waiting" | b"processing" | b"inprogress" | b"alive"
        | b"starting" | b"building" | b"compiling" | b"deploying" | b"provisioning" | b"initializing"
        | b"creating" | b"containercreating" | b"installing" | b"uploading" | b"downloading" | b"loading"
        | b"rendering" | b"training" | b"preparing" | b"working" | b"ongoing" | b"underway" | b"busy"
        | b"still" | b"yet" | b"eta" | b"cours" | b"attente" | b"bearbeitung" | b"ausstehend" | b"noch"
        | b"curso" | b"proceso" | b"procesando" | b"pendiente" | b"andamento" | b"processando"
        | b"pendente" | b"corso" | b"attesa" | b"bezig" | b"trakcie" | b"devam" | b"sedang" | b"toku" => {
            Term::Pending
        }
        b"later" | b"shortly" | b"temporarily" | b"tard" | b"patienter" | b"warten" | b"tarde"
        | b"espere" | b"aguarde" => Term::Later,
        b"done" | b"success" | b"succeeded" | b"successfully" | b"complete" | b"completed" | b"finished"
        | b"ended" | b"final" | b"passed" | b"abgeschlossen" | b"beendet" | b"completado" | b"finalizado" => {
            Term::Success
        }
        b"failed" | b"failing" | b"fail" | b"failure" | b"error" | b"errored" | b"fatal" | b"crashed"
        | b"aborted" | b"killed" | b"cancelled" | b"canceled" | b"stopped" | b"terminated" | b"expired"
        | b"rejected" | b"denied" | b"declined" | b"dead" | b"died" | b"fehlgeschlagen" | b"abgebrochen"
        | b"fallido" | b"falhou" | b"cancelado" => Term::Failure,
        b"syntax" | b"syntaxerror" | b"usage" | b"invalid" | b"unrecognized" | b"unknown" | b"malformed"
        | b"unexpected" | b"unmatched" | b"sintaxis" | b"syntaxe" | b"parse" | b"traceback" => Term::Mistake,
        b"ready" | b"new" => Term::Awaited,
        b"progress" => Term::Progress,
        b"wait" => Term::Wait,
        b"command" => Term::Command,
        b"found" => Term::Found,
        b"longer" | b"no" | b"not" | b"t" | b"0" | b"nothing" | b"nicht" | b"pas" => Term::Not,
        b"status" | b"state" | b"phase" | b"is" => Term::Label,
        [b'1'..=b'9', ..] => Term::Number,
        _ => Term::Other,
    }
}

/// Parts of words in languages that inflect them or put no spaces between them. Whichever comes first
/// in a text decides.
static STEMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let pending = "[理行载載建待成染练練署传傳码碼队隊备備]中|正在|稍[后後候等]|排[队隊]|等待|尚未|未完[成了]|仍在|お待ち|しばらく|まだ|\
                   待機|[리행기] ?중|아직|잠시|ыполняется|брабатывается|в процессе|обработке|в очереди|жида|ещё|еще не|позже|\
                   قيد|جار|انتظار|لاحق|läuft|pågår|todavía|işleniyor|sürüyor|bekl|đang|กำลัง|जारी|प्रगति";
    let ended = "已完成|完了しました|失[败敗]|取消|[结結]束|[终終][止了]|완료|실패|취소|аверш|шибк|тмен|فشل|اكتمل|erminé|choué|\
                 annulé|oncluíd|başarısız|tamamlandı";
    [pending, ended].map(|stems| Regex::new(stems).expect("the patterns are valid"))
});

/// What has been said of one outcome.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Said {
    #[default]
    Nothing,
    /// In passing, as in "stopped while running step 2".
    Mentioned,
    /// In a line or value of a few words, as in "not ready yet".
    Brief,
    /// As a whole line or value.
    Stated,
    /// As the state itself, as in `"status": "failed"`.
    Labelled,
}

/// Of a long text it reads the end, where a log has its latest lines, and a little of the start.
#[cold]
pub fn status_of(text: &[u8]) -> Status {
    let parts = match text.len() > SAMPLE {
        true => [&text[..SAMPLE / 3], &text[text.len() - SAMPLE / 2..]],
        false => [text, &[]],
    };
    let mut reading = Reading::default();
    parts.into_iter().for_each(|part| reading.read(part));
    match reading {
        Reading { pending, ended, .. } if pending >= Said::Stated && pending >= ended => Status::Pending,
        Reading { mistake: true, pending: Said::Nothing, .. } => Status::Mistake,
        Reading { later: true, pending: Said::Nothing, .. } => Status::Later,
        Reading { ended: Said::Stated | Said::Labelled, .. } => Status::Ended,
        Reading { pending: Said::Mentioned | Said::Brief, ended: Said::Mentioned, .. } => Status::Mixed,
        Reading { pending: Said::Brief, .. } => Status::Pending,
        Reading { pending: Said::Mentioned, .. } => Status::Hinted,
        Reading { ended: Said::Mentioned, .. } => Status::Ended,
        _ => Status::Unknown,
    }
}

#[derive(Default)]
struct Reading {
    pending: Said,
    ended: Said,
    later: bool,
    mistake: bool,
}

impl Reading {
    fn read(&mut self, text: &[u8]) {
        let (mut start, mut before) = (0, [Term::Other; 2]);
        for word in text.split(|byte| !byte.is_ascii_alphanumeric()) {
            if !word.is_empty() {
                let term = term_of(word);
                if !matches!(term, Term::Other | Term::Not | Term::Label | Term::Number) {
                    self.note(term, before, [&text[..start], word, &text[start + word.len()..]]);
                }
                // Each of a dict's values has a line of its own, and the 0 of `"code": 0` denies nothing.
                let is_value = matches!(text[..start].last(), None | Some(b'\n'))
                    && text.get(start + word.len()) == Some(&b'\n');
                before = [before[1], if is_value && term != Term::Label { Term::Other } else { term }];
            }
            start += word.len() + 1;
        }
        if !text.is_ascii() {
            let [pending, ended] = &*STEMS;
            match (pending.find(text), ended.find(text)) {
                (Some(pending), Some(ended)) if ended.end() <= pending.start() => {
                    raise(&mut self.ended, Said::Stated)
                }
                (Some(stem), _) => raise(
                    &mut self.pending,
                    mention([&text[..stem.start()], stem.as_bytes(), &text[stem.end()..]]),
                ),
                (_, Some(_)) => raise(&mut self.ended, Said::Mentioned),
                _ => {}
            }
        }
        if text.trim_ascii_end().ends_with(b"...") {
            raise(&mut self.pending, Said::Mentioned);
        }
    }

    /// Notes a term, given the two terms before it, and its word between the text on either side.
    fn note(&mut self, term: Term, before: [Term; 2], [left, word, right]: [&[u8]; 3]) {
        let is_edge = |byte: Option<&u8>| matches!(byte, None | Some(b'\n' | b'"' | b'\'' | b'\t'));
        let mention = mention([left, word, right]);
        // "Still running" says no less than "running".
        let left = left.strip_suffix(b"still ").or(left.strip_suffix(b"Still ")).unwrap_or(left);
        let said = match before[1] {
            Term::Label => Said::Labelled,
            _ if is_edge(left.last()) && is_edge(right.first()) => Said::Stated,
            _ => Said::Mentioned,
        };
        let (said, denied) = match value_after(right) {
            Some([b'f', b'a', b'l', ..] | [b'F', b'a', b'l', ..]) => (Said::Mentioned, true),
            // `"success": true` is about the check itself.
            Some(_) if word.eq_ignore_ascii_case(b"success") => return,
            // A count of parts that are done, or an empty field, says nothing of the whole.
            Some([b'1'..=b'9', ..]) if !matches!(term, Term::Pending | Term::Progress) => return,
            Some([b'0' | b'n' | b'N' | b'[' | b'(', ..] | []) => return,
            Some(_) => (Said::Mentioned, term == Term::Pending && left.ends_with(b"not ")),
            None => (said, before[1] == Term::Not),
        };
        match (term, denied) {
            (Term::Pending, false) if right.starts_with(b" tree") || right.starts_with(b" dir") => {}
            (Term::Pending, false) => raise(&mut self.pending, said.max(mention)),
            (Term::Pending, true) if value_after(right).is_some() => raise(&mut self.ended, said),
            (Term::Progress, false) if before[0] == Term::Label => raise(&mut self.pending, Said::Labelled),
            (Term::Progress, false)
                if value_after(right).is_some() || matches!(left, [.., b'n' | b'N', _]) =>
            {
                raise(&mut self.pending, mention)
            }
            (Term::Found, true) if before[0] == Term::Command => self.mistake = true,
            // "2 finished" counts parts, and "Command finished" is about the check itself.
            (Term::Success, false) if matches!(before[1], Term::Number | Term::Command) => {}
            // A failure that comes before any word of waiting is the point of the text.
            (Term::Failure, false)
                if self.pending == Said::Nothing
                    && !(before[1] == Term::Number
                        && word.get(..4).is_some_and(|stem| stem.eq_ignore_ascii_case(b"fail")))
                    && value_after(right).is_none() =>
            {
                self.ended = self.ended.max(said).max(Said::Stated)
            }
            (Term::Success | Term::Awaited, true) => raise(&mut self.pending, mention),
            // "Not yet finished".
            (Term::Success, false) if before == [Term::Not, Term::Pending] => {
                raise(&mut self.pending, mention)
            }
            (Term::Success | Term::Failure, false) => raise(&mut self.ended, said),
            (Term::Wait, false) if left.trim_ascii_end().ends_with(b"lease") => self.later = true,
            (Term::Later, false) => self.later = true,
            (Term::Mistake, false) => self.mistake = true,
            _ => {}
        }
    }
}

/// How prominent a word of waiting is, given the text on either side of it.
fn mention([left, word, right]: [&[u8]; 3]) -> Said {
    const LONGEST_BRIEF: usize = 20;
    let in_value = |byte: &&u8| !b"\n\"".contains(byte);
    let value =
        word.iter().chain(left.iter().rev().take_while(in_value)).chain(right.iter().take_while(in_value));
    let mut characters = value.filter(|byte| !matches!(byte, 0x80..0xc0));
    if characters.nth(LONGEST_BRIEF).is_none() { Said::Brief } else { Said::Mentioned }
}

fn raise(said: &mut Said, to: Said) {
    *said = to.max(*said);
}

/// The value, if a word that this text follows is a key.
fn value_after(text: &[u8]) -> Option<&[u8]> {
    let skip = |text, marks: &[u8]| -> &[u8] {
        let text: &[u8] = text;
        &text[text.iter().take_while(|byte| marks.contains(byte)).count()..]
    };
    match skip(text, b"\\\"'") {
        [b':' | b'=', value @ ..] => {
            Some(skip(value, b" \n")).map(|value| if value.starts_with(b"\"\"") { &[] } else { value })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn the_state_outranks_words_in_passing() {
        for (text, expected) in [
            ("build-7  RUNNING", Pending),
            ("build-7  RUNNING  since 14:02", Hinted),
            ("0\nrunning", Pending),
            ("0 running", Unknown),
            ("17\nfinished", Ended),
            (r#"{"state": "IN_PROGRESS", "error": null, "completed": 3, "done": false}"#, Pending),
            ("The export isn't ready.", Hinted),
            ("Not yet finished", Pending),
            ("still running", Pending),
            ("vet\tcompleted\nunit\tpending", Pending),
            ("任务尚未完成", Pending),
            ("Задача выполняется", Pending),
            ("Задача выполняется на сервере", Hinted),
            (r#"{"status": "failed", "pending": 0, "why": "died while running step 2"}"#, Ended),
            ("The server is not running: it crashed.", Ended),
            ("导出失败", Ended),
            ("2 finished, 3 running", Hinted),
            ("vet finished, unit running", Mixed),
            ("Error 503. Try again later.", Later),
            ("sh: syntax error near `|'", Mistake),
            ("nothing to commit, working tree clean", Unknown),
            ("", Unknown),
        ] {
            assert_eq!(status_of(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn any_bytes_can_be_read() {
        for text in crate::base::cpu::odd_texts() {
            let statuses = [status_of(&text), status_of(&text.to_ascii_uppercase())];
            assert!(statuses[0] == statuses[1] || !text.is_ascii(), "{text:?}");
        }
    }
}
