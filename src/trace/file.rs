//! A file that any number of processes append lines to, without a lock between them.
//!
//! Each append is one `write` in append mode, which a local file system keeps whole. A writer that is
//! killed or runs out of disk can still leave half a line. Looking for one before writing would race
//! with writes in flight, so each writer looks afterwards, when the byte before its own is final, and
//! if need be turns its line's [`OPENING`] into a line break and a brace.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::record::OPENING;
use crate::fork;

const BUFFER_BYTES: usize = 64 * 1024;
/// How often a busy writer empties its buffer, and looks whether its file was rotated or deleted.
const UPKEEP: Duration = Duration::from_secs(1);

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
    upkeep_due: Instant,
}

impl TraceFile {
    /// Creates the file, for its owner alone, and any missing directories.
    pub fn open(path: &Path, buffered: bool) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let handle = Some(Handle::open(&path)?);
        let upkeep_due = Instant::now() + UPKEEP;
        Ok(Self { path, buffered, buffer: Vec::new(), handle, home: fork::Home::default(), upkeep_due })
    }

    /// Appends a line that begins with [`OPENING`] and ends with a line break.
    pub fn append(&mut self, line: &[u8]) -> Result<(), Loss> {
        self.disown_after_fork();
        let now = Instant::now();
        let upkeep = now >= self.upkeep_due;
        if upkeep {
            self.upkeep_due = now + UPKEEP;
            self.handle.take_if(|handle| !handle.is_at(&self.path));
        }
        if !self.buffered {
            return self.write(line);
        }
        self.buffer.extend_from_slice(line);
        if upkeep || self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), Loss> {
        self.disown_after_fork();
        let mut lines = std::mem::take(&mut self.buffer);
        let outcome = if lines.is_empty() { Ok(()) } else { self.write(&lines) };
        lines.clear();
        self.buffer = lines;
        outcome
    }

    /// Flushes and lets go of the file. A later append opens it again.
    pub fn close(&mut self) -> Result<(), Loss> {
        let outcome = self.flush();
        self.handle = None;
        outcome
    }

    /// Flushes, and writes each later line at once.
    pub fn stop_buffering(&mut self) -> Result<(), Loss> {
        self.buffered = false;
        self.flush()
    }

    /// The buffer is the parent's to write, and an inherited handle shares the parent's position.
    fn disown_after_fork(&mut self) {
        if self.home.moved() {
            self.buffer.clear();
            self.handle = None;
        }
    }

    fn write(&mut self, lines: &[u8]) -> Result<(), Loss> {
        let loss = |written: usize, cause| Loss {
            // A record that lacks only its line break is whole once the next one has mended it.
            records: memchr::memchr_iter(b'\n', &lines[(written + 1).min(lines.len())..]).count(),
            cause,
        };
        let handle = match &mut self.handle {
            Some(handle) => handle,
            none => none.insert(Handle::open(&self.path).map_err(|cause| loss(0, cause))?),
        };
        let mut written = 0;
        while written < lines.len() {
            match handle.file.write(&lines[written..]) {
                Ok(0) => return Err(loss(written, ErrorKind::WriteZero.into())),
                Ok(count) if written == 0 => {
                    written = count;
                    handle.mend(&self.path, &lines[..count]).map_err(|cause| Loss { records: 1, cause })?;
                }
                Ok(count) => written += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(loss(written, cause)),
            }
        }
        Ok(())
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
}

impl Handle {
    fn open(path: &Path) -> io::Result<Self> {
        if let Some(directory) = path.parent().filter(|directory| !directory.exists()) {
            fs::create_dir_all(directory)?;
        }
        let regular = fs::metadata(path).map_or(true, |found| found.is_file());
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut open = |readable| {
            let file = options.create(true).append(true).read(readable).open(path)?;
            io::Result::Ok(Self { file, readable, line_start: 0 })
        };
        match open(regular) {
            // A shared log may be write-only, and on macOS so is `/dev/stdout` when it leads to a file.
            Err(cause) if regular && cause.kind() == ErrorKind::PermissionDenied => open(false),
            outcome => outcome,
        }
    }

    #[cfg(unix)]
    fn is_at(&self, path: &Path) -> bool {
        use std::os::unix::fs::MetadataExt;
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        identity(self.file.metadata()) == identity(fs::metadata(path))
    }

    /// Without a file's identity to compare, it is opened afresh.
    #[cfg(not(unix))]
    fn is_at(&self, _path: &Path) -> bool {
        false
    }

    /// Makes sure that what was just written starts a line.
    fn mend(&mut self, path: &Path, written: &[u8]) -> io::Result<()> {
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
    fn upkeep_follows_a_rotation_and_empties_the_buffer() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("trace");
        let mut trace = TraceFile::open(&path, true).unwrap();
        fs::rename(&path, directory.path().join("old")).unwrap();
        trace.upkeep_due = Instant::now();
        trace.append(b"{ }\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "{ }\n");
    }
}
