//! A file that any number of processes append lines to, without a lock between them.
//!
//! Each append is one `write` in append mode, which a local file system keeps whole. A writer that is
//! killed or runs out of disk can still leave half a line. Looking for one before writing would race
//! with writes in flight, so each writer looks afterwards, when the byte before its own is final, and
//! if need be turns its line's [`OPENING`] into a line break and a brace.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;

use super::record::OPENING;
use crate::base::fork;

const BUFFER_BYTES: usize = 64 * 1024;
/// A record that comes this long after the last write empties the buffer.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// How long nothing is buffered after a stop, so that the records which follow it are written too.
const AFTER_STOP: Duration = Duration::from_secs(1);

/// Whether a line is a guard's stop, a stop in observe mode, or the end of a stopped run.
pub fn reports_stop(line: &[u8]) -> bool {
    static STOP: LazyLock<Finder> = LazyLock::new(|| Finder::new("stop"));
    let mut from = 0;
    while let Some(found) = STOP.find(&line[from..]) {
        let (before, rest) = line.split_at(from + found);
        let is_name = before.ends_with(br#""name":"guard."#) || before.ends_with(br#""name":"guard.would_"#);
        if is_name || rest.starts_with(br#"stopped_by":""#) {
            return true;
        }
        from += found + 1;
    }
    false
}

/// Records that did not reach the file.
#[derive(Debug)]
pub struct Loss {
    pub records: usize,
    pub cause: io::Error,
}

pub struct TraceFile {
    path: PathBuf,
    buffered: bool,
    buffer: Vec<u8>,
    handle: Option<Handle>,
    home: fork::Home,
    flush_due: Instant,
    unbuffered_until: Instant,
}

impl TraceFile {
    /// Creates the file, for its owner alone, and any missing directories.
    pub fn open(path: &Path, buffered: bool) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let handle = Some(Handle::open(&path)?);
        let now = Instant::now();
        Ok(Self {
            path,
            buffered,
            buffer: Vec::new(),
            handle,
            home: fork::Home::default(),
            flush_due: now + FLUSH_INTERVAL,
            unbuffered_until: now,
        })
    }

    /// Appends a line that begins with [`OPENING`] and ends with a line break.
    pub fn append(&mut self, line: &[u8]) -> Result<(), Loss> {
        self.reset_after_fork();
        if !self.buffered {
            return self.write(line);
        }
        self.buffer.extend_from_slice(line);
        let now = Instant::now();
        if reports_stop(line) {
            self.unbuffered_until = now + AFTER_STOP;
        } else if now < self.flush_due && self.buffer.len() < BUFFER_BYTES {
            return Ok(());
        }
        self.flush_due = if now < self.unbuffered_until { now } else { now + FLUSH_INTERVAL };
        self.flush()
    }

    pub fn flush(&mut self) -> Result<(), Loss> {
        self.reset_after_fork();
        let mut lines = std::mem::take(&mut self.buffer);
        let outcome = if lines.is_empty() { Ok(()) } else { self.write(&lines) };
        lines.clear();
        self.buffer = lines;
        outcome
    }

    /// Flushes and lets go of the file. A later append opens it again, and is not buffered.
    pub fn close(&mut self) -> Result<(), Loss> {
        let outcome = self.stop_buffering();
        self.handle = None;
        outcome
    }

    /// Flushes, and writes each later line at once.
    pub fn stop_buffering(&mut self) -> Result<(), Loss> {
        self.buffered = false;
        self.flush()
    }

    /// The buffer is the parent's to write, and an inherited handle shares the parent's position.
    fn reset_after_fork(&mut self) {
        if self.home.moved() {
            self.buffer.clear();
            self.handle = None;
        }
    }

    fn write(&mut self, lines: &[u8]) -> Result<(), Loss> {
        let loss = |written: usize, cause| Loss {
            // A record that lacks only its line break is whole once the next one has repaired it.
            records: memchr::memchr_iter(b'\n', &lines[(written + 1).min(lines.len())..]).count(),
            cause,
        };
        // Checked before every write, since a write to a deleted file succeeds.
        if self.handle.as_ref().is_some_and(|handle| handle.was_moved(&self.path)) {
            self.handle = None;
        }
        let handle = match &mut self.handle {
            Some(handle) => handle,
            none => none.insert(Handle::open(&self.path).map_err(|cause| loss(0, cause))?),
        };
        if handle.left_half_a_line {
            handle.file.write_all(b"\n").map_err(|cause| loss(0, cause))?;
            handle.left_half_a_line = false;
        }
        let (mut written, mut repair_error) = (0, None);
        while written < lines.len() {
            let cause = match handle.file.write(&lines[written..]) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(count) => {
                    if written == 0 {
                        repair_error = handle.repair_torn_line(&self.path, &lines[..count]).err();
                    }
                    written += count;
                    continue;
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => cause,
            };
            handle.left_half_a_line = !handle.readable && written > 0 && lines[written - 1] != b'\n';
            return Err(loss(written, cause));
        }
        repair_error.map_or(Ok(()), |cause| Err(Loss { records: 1, cause }))
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

struct Handle {
    file: File,
    /// False for a pipe, a device, or a file that may only be written.
    readable: bool,
    /// A position that is known to be the start of a line.
    line_start: u64,
    /// Stands in for [`Self::repair_torn_line`] where the file cannot be read.
    left_half_a_line: bool,
    #[cfg(unix)]
    identity: Identity,
}

/// A path, and the file that it led to when it was opened.
#[cfg(unix)]
struct Identity {
    path: std::ffi::CString,
    device_and_inode: (u64, u64),
}

#[cfg(unix)]
impl Identity {
    fn new(path: &Path, file: &File) -> io::Result<Self> {
        use std::os::unix::fs::MetadataExt;
        let found = file.metadata()?;
        let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
        Ok(Self { path, device_and_inode: (found.dev(), found.ino()) })
    }
}

impl Handle {
    fn open(path: &Path) -> io::Result<Self> {
        if let Some(directory) = path.parent().filter(|directory| !directory.exists()) {
            fs::create_dir_all(directory)?;
        }
        let regular = fs::metadata(path).map_or(true, |found| found.is_file());
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        {
            use std::os::unix::fs::OpenOptionsExt;
            // If a FIFO takes the file's place, opening and writing must fail rather than wait.
            options.mode(0o600).custom_flags(libc::O_NONBLOCK);
        }
        let mut open = |readable| {
            let file = options.create(true).append(true).read(readable).open(path)?;
            io::Result::Ok(Self {
                #[cfg(unix)]
                identity: Identity::new(path, &file)?,
                file,
                readable,
                line_start: 0,
                left_half_a_line: false,
            })
        };
        match open(regular) {
            // A shared log may be write-only, and on macOS so is `/dev/stdout` when it leads to a file.
            Err(cause) if regular && cause.kind() == ErrorKind::PermissionDenied => open(false),
            outcome => outcome,
        }
    }

    /// Whether the file was deleted, renamed or replaced. `fs::metadata` takes several times the instructions.
    #[cfg(unix)]
    #[allow(clippy::unnecessary_cast, reason = "the types differ between platforms")]
    fn was_moved(&self, _path: &Path) -> bool {
        let mut found = std::mem::MaybeUninit::<libc::stat>::uninit();
        // SAFETY: the path ends with a zero byte, and `found` has room for what `stat` writes.
        if unsafe { libc::stat(self.identity.path.as_ptr(), found.as_mut_ptr()) } != 0 {
            // A process that has given up its privileges may still write to the file that it has open.
            return io::Error::last_os_error().kind() != ErrorKind::PermissionDenied;
        }
        // SAFETY: `stat` succeeded, so it filled `found`.
        let found = unsafe { found.assume_init_ref() };
        (found.st_dev as u64, found.st_ino as u64) != self.identity.device_and_inode
    }

    /// Here a file has no identity to compare. Another writer can cause a false alarm, which does no harm.
    #[cfg(not(unix))]
    fn was_moved(&self, path: &Path) -> bool {
        let traits =
            |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.len(), found.created().ok()));
        traits(self.file.metadata()) != traits(fs::metadata(path))
    }

    /// Makes sure that what was just written starts a line.
    fn repair_torn_line(&mut self, path: &Path, written: &[u8]) -> io::Result<()> {
        if !self.readable || !written.starts_with(OPENING) {
            return Ok(());
        }
        let end = self.file.stream_position()?;
        let start = end.saturating_sub(written.len() as u64);
        let known = std::mem::replace(&mut self.line_start, if written.ends_with(b"\n") { end } else { 0 });
        if start == known || start == 0 || read_at(&mut self.file, start - 1)? == *b"\n" {
            return Ok(());
        }
        // A handle in append mode can write nowhere but at the end.
        let mut file = OpenOptions::new().read(true).write(true).open(path)?;
        if read_at(&mut file, start)? == *OPENING {
            file.seek(SeekFrom::Start(start))?;
            file.write_all(b"\n{")?;
        }
        Ok(())
    }
}

fn read_at<const N: usize>(file: &mut File, position: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.seek(SeekFrom::Start(position))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_torn_by_another_writer_is_closed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("trace");
        let mut trace = TraceFile::open(&path, false).unwrap();
        trace.append(b"{ \"n\":1}\n").unwrap();
        OpenOptions::new().append(true).open(&path).unwrap().write_all(b"{ \"to").unwrap();
        trace.append(b"{ \"n\":2}\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "{ \"n\":1}\n{ \"to\n{\"n\":2}\n");
    }

    #[cfg(unix)]
    #[test]
    fn a_file_that_may_only_be_written_is_appended_to() {
        use std::os::unix::fs::PermissionsExt;
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "{}\n").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o200)).unwrap();
        TraceFile::open(file.path(), false).unwrap().append(b"{ }\n").unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "{}\n{ }\n");
    }

    #[test]
    fn a_late_record_empties_the_buffer_into_the_file_that_is_now_at_the_path() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("trace");
        let mut trace = TraceFile::open(&path, true).unwrap();
        fs::rename(&path, directory.path().join("old")).unwrap();
        trace.flush_due = Instant::now();
        trace.append(b"{ }\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "{ }\n");
    }

    #[test]
    fn buffering_resumes_after_a_stop() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut trace = TraceFile::open(file.path(), true).unwrap();
        trace.append(b"{ \"name\":\"guard.stop\"}\n").unwrap();
        trace.unbuffered_until = Instant::now();
        trace.append(b"{ \"n\":1}\n").unwrap();
        trace.append(b"{ \"n\":2}\n").unwrap();
        assert_eq!(trace.buffer, b"{ \"n\":2}\n");
    }

    #[test]
    fn only_stops_and_the_ends_of_stopped_runs_report_a_stop() {
        assert!(reports_stop(br#"{ "service":"stop","name":"guard.would_stop"}"#));
        assert!(reports_stop(br#"{ "run":{"stopped_by":"LoopGuard"}}"#));
        assert!(!reports_stop(br#"{ "name":"tool.stop","run":{"stopped_by":null}}"#));
        assert!(!reports_stop(br#"{ "result":"\"name\":\"guard.stop\""}"#));
    }
}
