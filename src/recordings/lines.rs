//! The text of an input, a line at a time. A line ends with LF, CRLF or CR.

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::input::is_named_as_json;
use super::source::{self, MAX_TEXT_BYTES, Source};
use super::{Damages, Input, ProgressListener, ReadError};
use crate::json::{Raw, without_lone_surrogates};

const BUFFER_BYTES: usize = 128 << 10;
/// How much text passes between two calls of a [`ProgressListener`].
const WATCH_BYTES: usize = 1 << 20;
const NOT_TEXT: &str = "not UTF-8 text; save the file as UTF-8";

pub struct Lines<'w> {
    pub name: String,
    /// See [`Input::is_found`].
    pub is_found: bool,
    /// It begins with something other than a JSON object or list.
    pub is_prose: bool,
    /// Of the latest line, counted from 1.
    pub number: u64,
    source: BufReader<Source>,
    /// A failure that [`Self::peek`] met, which the next read reports.
    failure: Option<io::Error>,
    has_ended: bool,
    line: Vec<u8>,
    /// The latest line ended with a CR, which an LF may follow.
    after_return: bool,
    listener: &'w mut dyn ProgressListener,
    input_bytes: Arc<AtomicU64>,
    reported: u64,
    unwatched: usize,
    /// Lines that have been looked at and are still to be shown, with their numbers, and the damage among them.
    ahead: (Vec<(String, u64)>, Damages),
    /// The lines are the items of one JSON list, whose brackets and commas are left out.
    pub is_list: bool,
}

impl<'w> Lines<'w> {
    pub fn open(input: &Input, listener: &'w mut dyn ProgressListener) -> Result<Self, ReadError> {
        let input_bytes = Arc::new(AtomicU64::new(0));
        let source =
            BufReader::with_capacity(BUFFER_BYTES, source::open(input, input_bytes.clone(), listener)?);
        let mut lines = Self {
            name: input.name(),
            is_found: input.is_found(),
            is_prose: false,
            number: 0,
            source,
            failure: None,
            has_ended: false,
            line: Vec::new(),
            after_return: false,
            listener,
            input_bytes,
            reported: 0,
            unwatched: 0,
            ahead: Default::default(),
            is_list: false,
        };
        let may_be_log = lines.is_found && !is_named_as_json(&lines.name);
        let head = lines.peek().trim_ascii_start();
        if matches!(head, [b'{' | b'[', 0, ..] | [0, b'{' | b'[', ..,])
            && head.get(2..4).is_some_and(|next| next.contains(&0))
        {
            lines.source.consume(BUFFER_BYTES);
            lines.failure = Some(source::damaged(
                "this is UTF-32, or UTF-16 without a byte order mark; save it as UTF-8",
            ));
            return lines.report().map(|()| lines);
        }
        let is_prose = head.first().is_some_and(|byte| !matches!(byte, b'{' | b'['));
        let breaks = || {
            Raw::parse_first(&without_lone_surrogates(&String::from_utf8_lossy(head)))
                .is_err_and(|problem| !problem.unfinished)
        };
        // A log may quote a message, and is no recording for that, so none of it is read.
        if may_be_log && (is_prose || breaks()) {
            lines.source.consume(BUFFER_BYTES);
            lines.has_ended = true;
        }
        lines.is_prose = is_prose;
        lines.report().map(|()| lines)
    }

    /// One of the lines that are still to be shown, counted from 0. It looks past one damaged line at most.
    pub fn look_ahead(&mut self, place: usize) -> Result<Option<&str>, ReadError> {
        let ((mut ahead, mut damages), mut more) = (std::mem::take(&mut self.ahead), true);
        while more && ahead.len() <= place && damages.count < 2 {
            more = self.read_some(1, &mut damages, |line, number, _| {
                ahead.push((line.to_owned(), number));
                Ok(())
            })?;
        }
        self.ahead = (ahead, damages);
        Ok(self.ahead.0.get(place).map(|(line, _)| line.as_str()))
    }

    /// The start of what has not been read yet: at first, some KiB of a file or a few bytes of a pipe.
    pub fn peek(&mut self) -> &[u8] {
        while self.failure.is_none() && !self.has_ended {
            match self.source.fill_buf() {
                Ok(chunk) => {
                    self.has_ended = chunk.is_empty();
                    break;
                }
                Err(error) if error.kind() != io::ErrorKind::Interrupted => self.failure = Some(error),
                Err(_) if self.listener.signalled().is_ok() => {}
                Err(error) => self.failure = Some(error),
            }
        }
        self.source.buffer()
    }

    /// Whether there is more to read. A failure that is damage ends the input.
    #[inline]
    fn fill(&mut self, damages: &mut Damages) -> Result<bool, ReadError> {
        if !self.source.buffer().is_empty() || !self.peek().is_empty() {
            return Ok(true);
        }
        self.has_ended = true;
        match self.failure.take() {
            None => Ok(false),
            Some(error) if error.kind() == io::ErrorKind::Interrupted => Err(ReadError::Interrupted),
            Some(error) if error.kind() == io::ErrorKind::InvalidData => {
                damages.note(&self.name, self.number.max(1), error.to_string());
                Ok(false)
            }
            Some(error) => Err(ReadError::Io { file: self.name.clone(), error }),
        }
    }

    #[inline]
    fn consume(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.source.consume(bytes);
        self.unwatched += bytes;
        if self.unwatched >= WATCH_BYTES { self.report() } else { Ok(()) }
    }

    /// `text`, which began on line `first`, with all that is left, and with an LF in each line's end. `None` if
    /// that is too large or not UTF-8, which goes to `damages`.
    pub fn rest(
        &mut self,
        text: String,
        first: u64,
        damages: &mut Damages,
    ) -> Result<Option<String>, ReadError> {
        let mut bytes = text.into_bytes();
        if self.after_return && self.peek().starts_with(b"\n") {
            self.consume(1)?;
        }
        while bytes.len() <= MAX_TEXT_BYTES && self.fill(damages)? {
            bytes.extend_from_slice(self.source.buffer());
            self.consume(self.source.buffer().len())?;
        }
        self.report()?;
        if bytes.len() > MAX_TEXT_BYTES {
            let limit = MAX_TEXT_BYTES >> 20;
            damages.note(
                &self.name,
                first,
                format!("a document above the limit of {limit} MiB; write one run a line"),
            );
            return Ok(None);
        }
        let mut at = 0;
        while let Some(offset) = memchr::memchr(b'\r', &bytes[at..]) {
            at += offset + 1;
            if bytes.get(at) != Some(&b'\n') {
                bytes[at - 1] = b'\n';
            }
        }
        let text = String::from_utf8(bytes).inspect_err(|error| {
            let before = memchr::memchr_iter(b'\n', &error.as_bytes()[..error.utf8_error().valid_up_to()]);
            damages.note(&self.name, first + before.count() as u64, NOT_TEXT);
        });
        Ok(text.ok())
    }

    /// Shows `visit` each line that has something on it, trimmed, with its number. What is too long, not
    /// UTF-8 or lost in a broken archive goes to `damages`. Pauses once it has read `bytes`. False at the end.
    #[inline]
    pub fn read_some(
        &mut self,
        mut bytes: u64,
        damages: &mut Damages,
        mut visit: impl FnMut(&str, u64, &mut Damages) -> Result<(), ReadError>,
    ) -> Result<bool, ReadError> {
        let is_list = self.is_list;
        let mut visit = |line: &str, number, damages: &mut Damages| match line {
            _ if !is_list => visit(line, number, damages),
            "[" | "]" => Ok(()),
            item => visit(item.strip_suffix(',').unwrap_or(item), number, damages),
        };
        let (ahead, damaged) = std::mem::take(&mut self.ahead);
        damages.append(damaged);
        ahead.into_iter().try_for_each(|(line, number)| visit(&line, number, damages))?;
        while bytes > 0 && self.advance(damages)? {
            bytes = bytes.saturating_sub(self.line.len() as u64 + 1);
            match std::str::from_utf8(&self.line) {
                // Files that were joined with `cat` have a byte order mark in the middle.
                Ok(line) => match line.trim_start_matches('\u{feff}').trim_ascii() {
                    "" => {}
                    line => visit(line, self.number, damages)?,
                },
                Err(_) => damages.note(&self.name, self.number, NOT_TEXT),
            }
        }
        self.report().map(|()| bytes == 0)
    }

    /// Reads the next line that is not empty, and leaves it out if it is too long. False at the end.
    #[inline(never)]
    fn advance(&mut self, damages: &mut Damages) -> Result<bool, ReadError> {
        self.line.clear();
        self.number += 1;
        let (mut length, sound) = (0, damages.count);
        while self.fill(damages)? {
            let chunk = self.source.buffer();
            let breaks = chunk.iter().take_while(|byte| length == 0 && matches!(byte, b'\n' | b'\r')).count();
            for &byte in &chunk[..breaks] {
                self.number += u64::from(byte == b'\r' || !self.after_return);
                self.after_return = byte == b'\r';
            }
            let chunk = &chunk[breaks..];
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let taken = end.unwrap_or(chunk.len());
            length += taken;
            if length <= MAX_TEXT_BYTES {
                self.line.extend_from_slice(&chunk[..taken]);
            }
            if let Some(end) = end {
                self.after_return = chunk[end] == b'\r';
                self.consume(breaks + taken + 1)?;
                break;
            }
            self.consume(breaks + taken)?;
            // It may have no end.
            self.has_ended |= length > 2 * MAX_TEXT_BYTES;
        }
        if damages.count > sound {
            return Ok(false);
        }
        if length > MAX_TEXT_BYTES {
            self.line = Vec::new();
            let rest = if length > 2 * MAX_TEXT_BYTES { "; the rest is not read" } else { "" };
            let reason = format!("longer than the limit of {} MiB{rest}", MAX_TEXT_BYTES >> 20);
            damages.note(&self.name, self.number, reason);
        }
        Ok(length > 0)
    }

    fn report(&mut self) -> Result<(), ReadError> {
        self.unwatched = 0;
        let before = std::mem::replace(&mut self.reported, self.input_bytes.load(Ordering::Relaxed));
        self.listener.advanced(self.reported - before)
    }
}
