//! Checks a whole log, one line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};
use std::path::Path;

use super::record::{GENESIS, Hash, Line, MAX_LINE_BYTES, RecordHasher, link_through};

#[derive(Default)]
pub struct Verification {
    /// How many records are sound, counted from the first.
    pub records: u64,
    pub torn_lines: u64,
    /// The hash of the last sound record.
    pub head: Option<Hash>,
    /// What is wrong with the record after that one.
    pub problem: Option<String>,
}

pub struct Verifier {
    reader: BufReader<Take<File>>,
    hasher: RecordHasher,
    /// A saved head, until it has been met.
    awaited: Option<Hash>,
    link: Hash,
    line: Vec<u8>,
    found: Verification,
}

impl Verifier {
    /// Records that are appended after this call are not read.
    pub fn open(path: &Path, key: Option<&[u8]>, saved_head: Option<Hash>) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut length = u64::MAX;
        if file.metadata()?.is_file() {
            file.lock_shared()?;
            length = file.metadata()?.len();
            // On Windows a writer's lock would make our reads fail, so there the writers wait.
            if cfg!(unix) {
                file.unlock()?;
            }
        }
        Ok(Self {
            reader: BufReader::with_capacity(1 << 16, file.take(length)),
            hasher: RecordHasher::new(key),
            awaited: saved_head,
            link: GENESIS,
            line: Vec::new(),
            found: Verification::default(),
        })
    }

    /// Checks up to `lines` more lines, and gives the outcome once there is one.
    pub fn advance(&mut self, lines: usize) -> io::Result<Option<Verification>> {
        for _ in 0..lines {
            self.line.clear();
            let read = (&mut self.reader).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.line)?;
            let (record, line) = (self.found.records + 1, self.found.records + self.found.torn_lines + 1);
            self.found.problem = match read {
                0 if self.awaited.is_some() => Some(format!(
                    "record {record} is missing: no record has the saved head hash, so the log was cut or rewritten"
                )),
                0 if record == 1 => Some("record 1 is missing: the file holds no records".into()),
                0 => None,
                _ => match self.check_line() {
                    Ok(()) => continue,
                    Err(why) => Some(format!("record {record} (line {line}) {why}")),
                },
            };
            return Ok(Some(std::mem::take(&mut self.found)));
        }
        Ok(None)
    }

    fn check_line(&mut self) -> Result<(), &'static str> {
        if self.line.len() == MAX_LINE_BYTES {
            return Err("is longer than the limit of 16 MiB");
        }
        match self.hasher.read(&self.line)? {
            Line::Torn => {
                self.link = link_through(&self.link, &self.line);
                self.found.torn_lines += 1;
            }
            Line::Record { seq, prev, hash } => {
                if seq != self.found.records + 1 || prev != self.link {
                    return Err(
                        "does not follow what is before it: lines were removed, added, moved or rewritten",
                    );
                }
                self.awaited.take_if(|awaited| *awaited == hash);
                (self.link, self.found.head, self.found.records) = (hash, Some(hash), seq);
            }
        }
        Ok(())
    }
}
