//! Distinguishes JSON Lines from one JSON document that spans lines.

use super::source::MAX_TEXT_BYTES;
use super::{Damages, Lines, ReadError};
use crate::json::{Raw, without_lone_surrogates};

/// How many lines it takes to tell JSON Lines with a torn start from a document.
const LINES_TO_DECIDE: usize = 32;
/// How much is read between two looks at whether to go on.
const STRETCH_BYTES: u64 = 1 << 20;

/// The first lines of a file, with the blank ones between them.
#[derive(Default)]
struct Head {
    text: String,
    first_line: u64,
    last_line: u64,
}

impl Head {
    /// False at the end of the input.
    fn extend(&mut self, lines: &mut Lines<'_>, damages: &mut Damages) -> Result<bool, ReadError> {
        let length = self.text.len();
        while self.text.len() == length {
            let more = lines.read_some(1, damages, |text, line, _| {
                if self.text.is_empty() {
                    (self.first_line, self.last_line) = (line, line);
                }
                self.pad(line);
                self.text.push_str(&without_lone_surrogates(text));
                Ok(())
            })?;
            if !more {
                return Ok(false);
            }
        }
        Ok(!lines.peek().is_empty())
    }

    fn pad(&mut self, line: u64) {
        let breaks = line.saturating_sub(self.last_line).min(STRETCH_BYTES);
        self.text.extend(std::iter::repeat_n('\n', breaks as usize));
        self.last_line = line;
    }

    /// Whether these are lines that stand alone after all, the first of them torn.
    fn is_lines(&self, ended: bool) -> bool {
        let lone_bracket = self.text.as_bytes().get(1) == Some(&b'\n');
        !lone_bracket && Raw::parse_first(&self.text).is_err_and(|problem| ended || !problem.unfinished)
    }
}

/// Gives `visit` each line, or else the whole document, with the number of its first line and with lone
/// surrogates replaced. It stops early, though not at once, when `visit` says that the rest is not worth
/// reading.
pub fn each_text(
    lines: &mut Lines<'_>,
    damages: &mut Damages,
    mut visit: impl FnMut(&str, u64, &mut Damages) -> Result<bool, ReadError>,
) -> Result<(), ReadError> {
    let mut head = Head::default();
    let mut more = head.extend(lines, damages)?;
    // A first line that breaks off is torn, or opens a document.
    let first = head.text.lines().next().unwrap_or_default();
    let is_alone = !more && first.len() == head.text.len();
    if !is_alone && Raw::parse(first).is_err_and(|problem| problem.unfinished) {
        for _ in 1..LINES_TO_DECIDE {
            more = more && head.text.len() <= MAX_TEXT_BYTES && head.extend(lines, damages)?;
        }
        more = !lines.peek().is_empty();
        if !head.is_lines(!more) {
            head.pad(lines.number + 1);
            let document = lines.rest(head.text, head.first_line, damages)?;
            return document.map_or(Ok(()), |text| {
                visit(&without_lone_surrogates(&text), head.first_line, damages).map(drop)
            });
        }
    }
    let mut wanted = true;
    for (text, line) in head.text.split('\n').zip(head.first_line..) {
        wanted = visit(text, line, damages)?;
    }
    drop(head);
    while wanted
        && lines.read_some(STRETCH_BYTES, damages, |text, line, damages| {
            visit(&without_lone_surrogates(text), line, damages).map(|goes_on| wanted = goes_on)
        })?
    {}
    Ok(())
}
