//! Memory that processes share, and the test of whether one of them is still alive.
//!
//! It has no name in any file system, and the kernel frees it when its last process ends. A fork inherits
//! it. On Linux another process opens it through `/proc`, which the kernel allows to the same user only.
//! A process shows that it is alive by a lock on one byte, which the kernel drops however the process ends.

#[cfg(not(unix))]
pub use private::Memory;
#[cfg(unix)]
pub use shared::Memory;

#[cfg(unix)]
mod shared {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::sync::atomic::AtomicU64;

    /// Only the pages that are written take memory.
    const BYTES: usize = 64 << 20;

    /// Never to be dropped: closing any descriptor of a file drops all the process's locks on it.
    pub struct Memory {
        pub words: &'static [AtomicU64],
        file: File,
        inode: (u64, u64),
    }

    #[cfg(target_os = "linux")]
    fn nameless_file(label: &str) -> io::Result<File> {
        use std::os::fd::FromRawFd;
        let label = std::ffi::CString::new(label)?;
        // SAFETY: the call only reads the label. It is made by number since old C libraries lack it.
        match unsafe { libc::syscall(libc::SYS_memfd_create, label.as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(unsafe { File::from_raw_fd(descriptor as _) }),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn nameless_file(_label: &str) -> io::Result<File> {
        tempfile::tempfile()
    }

    impl Memory {
        pub fn create(label: &str) -> io::Result<Self> {
            let file = nameless_file(label)?;
            file.set_permissions(Permissions::from_mode(0o600))?;
            file.set_len(BYTES as u64)?;
            Self::map(file)
        }

        /// `place` is what [`Self::place`] gave in another process.
        pub fn open(place: &str, label: &str) -> Option<Self> {
            let (process, descriptor) = place.split_once('.')?;
            let descriptor: u32 = descriptor.parse().ok()?;
            // If that process has ended, this one's parent may be a fork of it, as a daemon is.
            [process.parse().ok()?, std::os::unix::process::parent_id()]
                .into_iter()
                .find_map(|process| Self::open_path(&format!("/proc/{process}/fd/{descriptor}"), label))
        }

        fn open_path(path: &str, label: &str) -> Option<Self> {
            // On another host, or once the process has ended, these numbers may lead to anything.
            let expected = format!("/memfd:{label} (deleted)");
            let is_ours = |path: &str| {
                std::fs::read_link(path).is_ok_and(|target| target == std::path::Path::new(&expected))
            };
            let file = is_ours(path).then(|| File::options().read(true).write(true).open(path))?.ok()?;
            is_ours(&format!("/proc/self/fd/{}", file.as_raw_fd())).then(|| Self::map(file))?.ok()
        }

        fn map(opened: File) -> io::Result<Self> {
            // A copy never takes the number of a closed standard stream, to which the program might write.
            let file = opened.try_clone()?;
            let about = file.metadata()?;
            if about.len() != BYTES as u64 {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
            let start = unsafe {
                libc::mmap(std::ptr::null_mut(), BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
            };
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            // SAFETY: the mapping is aligned to a page, the file covers it, and it is never unmapped. Every
            // process reads and writes it through atomics alone.
            let words = unsafe { std::slice::from_raw_parts(start.cast(), BYTES / 8) };
            Ok(Self { words, file, inode: (about.dev(), about.ino()) })
        }

        pub fn place(&self) -> String {
            format!("{}.{}", std::process::id(), self.file.as_raw_fd())
        }

        /// Shows that `member` is alive, until this process ends. A fork does not inherit that.
        pub fn mark_alive(&self, member: u64) -> Option<()> {
            self.lock_byte(libc::F_SETLK, member).map(drop)
        }

        /// Whether another process has claimed `member`.
        pub fn is_alive(&self, member: u64) -> Option<bool> {
            self.lock_byte(libc::F_GETLK, member).map(|found| found.l_type != libc::F_UNLCK as libc::c_short)
        }

        /// False if the program has closed the descriptor, as a daemon does. Its number may be in use again.
        pub fn is_open(&self) -> bool {
            self.file.metadata().is_ok_and(|about| (about.dev(), about.ino()) == self.inode)
        }

        fn lock_byte(&self, command: libc::c_int, byte: u64) -> Option<libc::flock> {
            // SAFETY: all zeroes are a valid `flock`.
            let mut range: libc::flock = unsafe { std::mem::zeroed() };
            (range.l_type, range.l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
            (range.l_start, range.l_len) = (byte as _, 1);
            // SAFETY: both commands take a `flock`, and touch nothing else.
            (self.is_open() && unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut range) } != -1)
                .then_some(range)
        }
    }
}

/// Windows has no fork, and no other process can open this memory, so it serves only pickles that are loaded
/// in the process that made them.
#[cfg(any(not(unix), test))]
#[cfg_attr(unix, expect(dead_code))]
mod private {
    use std::io;
    use std::sync::atomic::AtomicU64;

    pub struct Memory {
        pub words: &'static [AtomicU64],
    }

    impl Memory {
        pub fn create(_label: &str) -> io::Result<Self> {
            Ok(Self { words: (0..1 << 17).map(|_| AtomicU64::new(0)).collect::<Vec<_>>().leak() })
        }

        pub fn open(_place: &str, _label: &str) -> Option<Self> {
            None
        }

        pub fn place(&self) -> String {
            String::new()
        }

        pub fn mark_alive(&self, _member: u64) -> Option<()> {
            Some(())
        }

        pub fn is_alive(&self, _member: u64) -> Option<bool> {
            Some(false)
        }

        pub fn is_open(&self) -> bool {
            true
        }
    }
}
