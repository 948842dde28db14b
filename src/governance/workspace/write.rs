//! Writing, which must reach neither git's own files nor an audit log under any of their names.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions, Permissions};

use super::{Failure, Workspace, edit, is_absent, open_regular};
use crate::governance::audit::FIRST_BYTES;

const MAX_EDITED_BYTES: u64 = 64 << 20;
const IS_GIT: Failure = Failure::Denied("belongs to git, whose files are not writable");
const IS_PROTECTED: Failure = Failure::Denied("is an audit log or a protected path, and is not writable");

/// Files and directories that are refused by what they are, whatever name leads to them.
#[derive(Default)]
struct ForbiddenFiles {
    git: Vec<(u64, u64)>,
    protected: Vec<(u64, u64)>,
}

impl ForbiddenFiles {
    fn check(&self, found: &Metadata) -> Result<(), Failure> {
        match identity(found) {
            id if self.git.contains(&id) => Err(IS_GIT),
            id if self.protected.contains(&id) => Err(IS_PROTECTED),
            _ => Ok(()),
        }
    }

    fn enter(&mut self, directory: &Dir) -> Result<(), Failure> {
        self.check(&directory.dir_metadata()?)?;
        // A `.git` file can point at a directory of any name, so that is known as git knows it.
        let has = |name| directory.symlink_metadata(name).is_ok();
        if has("HEAD") && (has("commondir") || has("objects") && has("refs")) {
            return Err(IS_GIT);
        }
        self.git.extend(directory.metadata(".git").as_ref().map(identity));
        Ok(())
    }
}

/// A place that may be written, and the file that is there now.
struct Target {
    directory: Dir,
    name: OsString,
    old: Option<(File, Permissions)>,
}

impl Workspace {
    /// Replaces or creates a file, and its directories. `protected` holds resolved paths within the root.
    ///
    /// The content goes to a new file that is then renamed, so no existing file is ever written to. A hard
    /// link therefore cannot carry a write elsewhere, and a failure leaves the old content whole.
    pub fn write(&self, path: &Path, content: &[u8], protected: &[PathBuf]) -> Result<(), Failure> {
        let Target { directory, name, old } = self.target(path, protected, true)?;
        let permissions = old.map(|(_, permissions)| permissions);
        Ok(replace(&directory, &name, content, permissions)?)
    }

    /// Replaces the one occurrence of `old` in a file, which is then written as by `write`.
    pub fn edit(&self, path: &Path, old: &str, new: &str, protected: &[PathBuf]) -> Result<(), Failure> {
        let target = self.target(path, protected, false)?;
        let (mut file, permissions) = target.old.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let invalid = |why: &str| Failure::Invalid(format!("{} was not edited: {why}", path.display()));
        let mut content = Vec::new();
        file.rewind()?;
        if file.take(MAX_EDITED_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_EDITED_BYTES {
            return Err(invalid("the file is larger than the limit of 64 MiB"));
        }
        let edited = edit::replaced(&content, old, new).map_err(|why| invalid(&why))?;
        Ok(replace(&target.directory, &target.name, &edited, Some(permissions))?)
    }

    /// Fails as `edit` would at this path, and changes nothing.
    pub fn check_writable(&self, path: &Path, protected: &[PathBuf]) -> Result<(), Failure> {
        self.target(path, protected, false).map(drop)
    }

    fn target(&self, path: &Path, protected: &[PathBuf], may_create: bool) -> Result<Target, Failure> {
        let place = self.resolve(path)?;
        if path.iter().chain(&place).any(names_git) {
            return Err(IS_GIT);
        }
        let mut forbidden = ForbiddenFiles::default();
        for other in protected {
            // By name as well, since it may not exist yet.
            if folded(&place).starts_with(folded(other)) {
                return Err(IS_PROTECTED);
            }
            forbidden.protected.extend(self.root.metadata(other).as_ref().map(identity));
        }
        let (Some(parent), Some(name)) = (place.parent(), place.file_name()) else {
            return Err(Failure::Io(io::ErrorKind::IsADirectory.into()));
        };
        let mut directory = self.root.try_clone()?;
        forbidden.enter(&directory)?;
        for step in parent {
            if may_create && directory.symlink_metadata(step).is_err() {
                let raced = |error: io::Error| if directory.is_dir(step) { Ok(()) } else { Err(error) };
                directory.create_dir(step).or_else(raced)?;
            }
            // `place` had no links. One that is here now came after the checks, and is not followed.
            directory = directory.open_dir_nofollow(step)?;
            forbidden.enter(&directory)?;
        }
        let old = match open_regular(&directory, name.as_ref()) {
            Ok(mut old) => {
                let found = old.metadata()?;
                forbidden.check(&found)?;
                let mut first = [0; FIRST_BYTES.len()];
                if old.read_exact(&mut first).is_ok() && first == FIRST_BYTES {
                    return Err(IS_PROTECTED);
                }
                if found.permissions().readonly() {
                    return Err(Failure::Denied("is a read-only file"));
                }
                Some((old, found.permissions()))
            }
            Err(Failure::Io(error)) if may_create && is_absent(&error) => None,
            Err(failure) => return Err(failure),
        };
        Ok(Target { directory, name: name.into(), old })
    }
}

fn replace(
    directory: &Dir,
    name: &OsStr,
    content: &[u8],
    permissions: Option<Permissions>,
) -> io::Result<()> {
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let draft = format!(".stepguard-{random:016x}.tmp");
    let mut file = directory.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    let written = permissions
        .map_or(Ok(()), |permissions| file.set_permissions(without_special_bits(permissions)))
        .and_then(|()| file.write_all(content))
        .and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| directory.rename(&draft, directory, name)).inspect_err(|_| {
        let _ = directory.remove_file(&draft);
    })
}

/// New content does not inherit set-user-id, just as it would not if written in place.
fn without_special_bits(permissions: Permissions) -> Permissions {
    #[cfg(unix)]
    let permissions = {
        use cap_std::fs::PermissionsExt;
        Permissions::from_mode(permissions.mode() & 0o777)
    };
    permissions
}

fn identity(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn folded(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

/// Whether any common file system takes this name for `.git`. HFS+ ignores some invisible characters;
/// NTFS ignores final dots and spaces, and has streams and short names.
fn names_git(name: &OsStr) -> bool {
    let is_invisible = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = name.to_string_lossy().chars().filter(|c| !is_invisible(c)).collect();
    let stem = name.split([':', '\\']).next().unwrap_or_default().trim_end_matches(['.', ' ']);
    stem.eq_ignore_ascii_case(".git") || stem.eq_ignore_ascii_case("git~1")
}
