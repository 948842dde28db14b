//! An append-only, hash-chained log that any number of threads and processes may share.

mod record;
mod verify;

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

pub use record::{FIRST_BYTES, Hash};
use record::{GENESIS, Line, MAX_LINE_BYTES, RecordHasher, TORN_MARK, link_through};
pub use verify::Verifier;

/// Leaves room in a line for the record's other fields, and for a torn mark.
const MAX_CONTENT_BYTES: usize = MAX_LINE_BYTES - 1024;

/// Each append opens the file anew. With no open file and no lock kept between appends, threads exclude
/// each other as processes do, a fork shares nothing, and a log that was deleted is noticed.
pub struct Log {
    path: PathBuf,
    hasher: RecordHasher,
    /// The highest record seen, by which a log that was cut is noticed.
    seen: AtomicU64,
    /// The end as our last append left it. While the length is the same, nobody else has written, and
    /// nothing need be read: a read would update the access time, and so add to the fsync's work. It is
    /// only ever tried, since a fork may inherit it locked.
    latest: Mutex<Option<End>>,
}

/// Where the next record joins the chain.
#[derive(Clone)]
struct End {
    length: u64,
    seq: u64,
    head: Hash,
    link: Hash,
    /// What an unfinished last line lacks.
    closing: Vec<u8>,
}

impl Log {
    /// Creates the file if need be, and checks that its chain can be continued.
    pub fn open(path: &Path, key: Option<&[u8]>) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        require_regular(&options.read(true).append(true).create(true).open(path)?)?;
        let path = path.canonicalize()?;
        // A new file's name is durable only once its directory is.
        #[cfg(unix)]
        if let Some(directory) = path.parent().and_then(|parent| File::open(parent).ok()) {
            directory.sync_all()?;
        }
        let log =
            Self { path, hasher: RecordHasher::new(key), seen: AtomicU64::new(0), latest: Mutex::new(None) };
        log.head()?;
        Ok(log)
    }

    /// The hash of the last record, if there is one.
    pub fn head(&self) -> io::Result<Option<Hash>> {
        let end = self.end(&Locked::open(&self.path)?.0)?;
        Ok((end.seq > 0).then_some(end.head))
    }

    /// Returns the record's hash once it is on disk. `kind` and `data` are JSON, each on one line.
    /// `Interrupted` means that a signal ended the wait for the lock, and that nothing was written.
    pub fn append(&self, kind: &[u8], data: &[u8]) -> io::Result<Hash> {
        if kind.len() + data.len() > MAX_CONTENT_BYTES {
            return Err(invalid("a record may take at most 16 MiB".into()));
        }
        let locked = Locked::open(&self.path)?;
        let mut file = &locked.0;
        let End { length, seq, link, closing: mut bytes, .. } = self.end(file)?;
        let seq = seq.saturating_add(1);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        bytes.reserve(kind.len() + data.len() + 256);
        let hash = self.hasher.write(&mut bytes, seq, now, kind, data, &link);
        file.write_all(&bytes)?;
        file.sync_all()?;
        self.seen.fetch_max(seq, Ordering::Relaxed);
        if let Ok(mut latest) = self.latest.try_lock() {
            let length = length + bytes.len() as u64;
            *latest = Some(End { length, seq, head: hash, link: hash, closing: Vec::new() });
        }
        Ok(hash)
    }

    fn end(&self, mut file: &File) -> io::Result<End> {
        let length = file.seek(SeekFrom::End(0))?;
        let latest = self.latest.try_lock().ok().and_then(|latest| latest.clone());
        if let Some(end) = latest.filter(|end| end.length == length) {
            return Ok(end);
        }
        let mut size = 2048;
        let end = loop {
            let start = length.saturating_sub(size);
            let mut tail = vec![0; (length - start) as usize];
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut tail)?;
            if let Some(end) = self.end_within(&tail, length)? {
                break end;
            }
            size *= 4;
            if size > 2 * MAX_LINE_BYTES as u64 {
                return Err(invalid(
                    "its last 32 MiB hold no record; move it aside to start a new log".into(),
                ));
            }
        };
        let seen = self.seen.fetch_max(end.seq, Ordering::Relaxed);
        if end.seq < seen {
            return Err(invalid(format!("it held {seen} records and now ends at {}: it was cut", end.seq)));
        }
        Ok(end)
    }

    /// `None` if the last record begins before `tail` does.
    fn end_within(&self, tail: &[u8], length: u64) -> io::Result<Option<End>> {
        let mut end = End { length, seq: 0, head: GENESIS, link: GENESIS, closing: Vec::new() };
        let mut torn_from = tail.len();
        loop {
            let start = memchr::memrchr(b'\n', &tail[..torn_from.saturating_sub(1)]).map_or(0, |at| at + 1);
            if start == 0 && length > tail.len() as u64 {
                return Ok(None);
            }
            if torn_from == 0 {
                break;
            }
            match self.hasher.read(&tail[start..torn_from]) {
                Ok(Line::Torn) => torn_from = start,
                Ok(Line::Record { seq, hash, .. }) => {
                    (end.seq, end.head, end.link) = (seq, hash, hash);
                    break;
                }
                Err(why) => return Err(invalid(format!("its last record {why}"))),
            }
        }
        if tail.last().is_some_and(|&byte| byte != b'\n') {
            end.closing = [if torn_from < tail.len() { TORN_MARK } else { b"" }, b"\n"].concat();
        }
        if torn_from < tail.len() {
            let torn = [&tail[torn_from..], &end.closing].concat();
            end.link = torn
                .split_inclusive(|&byte| byte == b'\n')
                .fold(end.link, |link, line| link_through(&link, line));
        }
        Ok(Some(end))
    }
}

struct Locked(File);

impl Locked {
    fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).append(true).open(path)?;
        file.lock()?;
        Ok(Self(file))
    }
}

impl Drop for Locked {
    /// Closing is not enough: a child that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn require_regular(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { Ok(()) } else { Err(invalid("it is not a regular file".into())) }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
