//! What there is to read, and the files that a folder or an archive stands for.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archive::{self, Packed};
use crate::collections::sort;

/// The endings of the names of recordings, beside `.gz`.
const ENDINGS: [&str; 4] = ["json", "jsonl", "ndjson", "traj"];

#[derive(Clone, Debug)]
pub enum Input {
    File(PathBuf),
    Stdin,
    Memory(Arc<[u8]>),
    /// A file in a folder, which need not be a recording.
    Found(PathBuf),
    Packed(Packed),
    /// A folder or an archive that could not be listed. Reading it gives the damage.
    Unreadable {
        name: String,
        reason: String,
    },
}

impl Input {
    /// The inputs that `paths` stand for, each file once. `-` is standard input.
    pub fn gather(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Self> {
        let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
        for path in paths {
            if path.as_os_str() == "-" {
                inputs.push(Input::Stdin);
            } else if path.is_dir() {
                inputs.extend(walk(path, &mut seen));
            } else if is_new(&path, &mut seen) {
                inputs.push(Input::File(path));
            }
        }
        inputs.into_iter().flat_map(archive::expand).collect()
    }

    pub fn name(&self) -> String {
        match self {
            Input::File(path) | Input::Found(path) => path.display().to_string(),
            Input::Stdin => "<stdin>".to_owned(),
            Input::Memory(_) => "<memory>".to_owned(),
            Input::Packed(Packed { name, .. }) | Input::Unreadable { name, .. } => name.clone(),
        }
    }

    /// The file that holds it.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Input::File(path) | Input::Found(path) => Some(path),
            Input::Packed(packed) => Some(&packed.archive),
            Input::Stdin | Input::Memory(_) | Input::Unreadable { .. } => None,
        }
    }

    /// Whether it merely lies in a folder or an archive that was named.
    pub fn is_found(&self) -> bool {
        matches!(self, Input::Found(_) | Input::Packed(Packed { is_log: false, .. }))
    }

    /// The bytes to read, where that can be known beforehand.
    pub fn size(&self) -> Option<u64> {
        let length = |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        match self {
            Input::File(path) => length(path),
            Input::Found(path) => length(path).or(Some(0)),
            Input::Stdin => None,
            Input::Memory(bytes) => Some(bytes.len() as u64),
            Input::Packed(packed) => Some(packed.size()),
            Input::Unreadable { .. } => Some(0),
        }
    }
}

/// A file's name without its folders, and without the endings that recordings have.
pub fn stem(file: &str) -> &str {
    let mut name = file.rsplit(std::path::is_separator).next().unwrap_or(file).trim_end_matches(".gz");
    while is_named_as_json(name) {
        name = name.rsplit_once('.').map_or("", |(rest, _)| rest);
    }
    name
}

pub fn is_named_as_json(file: &str) -> bool {
    let ending = file.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, ending)| ending);
    ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending))
}

/// Leaves out the rest of each Harbor trial that has trajectories, since the agent's own log repeats them.
pub fn drop_repeats_in_trials<T>(files: &mut Vec<T>, path: impl Fn(&T) -> &Path) {
    fn trial_of(file: &Path) -> Option<&Path> {
        let (name, folder) = (file.file_name()?.to_str()?, file.parent()?);
        let is_trajectory = name.starts_with("trajectory") && name.trim_end_matches(".gz").ends_with(".json");
        folder.parent().filter(|_| is_trajectory && folder.ends_with("agent"))
    }
    let trials: HashSet<_> =
        files.iter().filter_map(|file| trial_of(path(file))).map(Path::to_owned).collect();
    files.retain(|file| {
        trial_of(path(file)).is_some() || !path(file).ancestors().any(|folder| trials.contains(folder))
    });
}

/// All that lies in a folder and is not hidden, depth first and by name.
fn walk(root: PathBuf, seen: &mut HashSet<Identity>) -> Vec<Input> {
    // A link to a folder around the root is a cycle too.
    let real = root.canonicalize().unwrap_or_default();
    let mut entered: HashSet<_> = real.ancestors().skip(1).filter_map(identity).collect();
    let (mut inputs, mut pending) = (Vec::new(), vec![root]);
    while let Some(path) = pending.pop() {
        if !path.is_dir() {
            inputs.push(Input::Found(path));
        } else if is_new(&path, &mut entered) {
            let entries = fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            match entries {
                Ok(entries) => {
                    let is_shown =
                        |entry: &&fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
                    let first = pending.len();
                    pending.extend(entries.iter().filter(is_shown).map(fs::DirEntry::path));
                    sort::by(&mut pending[first..], |one, other| other.cmp(one));
                }
                Err(error) => inputs.push(Input::Unreadable {
                    name: path.display().to_string(),
                    reason: format!("the folder cannot be listed ({error})"),
                }),
            }
        }
    }
    drop_repeats_in_trials(&mut inputs, |input| input.path().unwrap_or(Path::new("/")));
    inputs.retain(|input| input.path().is_none_or(|path| is_new(path, seen)));
    inputs
}

fn is_new(path: &Path, seen: &mut HashSet<Identity>) -> bool {
    identity(path).is_none_or(|identity| seen.insert(identity))
}

/// Equal for all names of one file.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    #[cfg(unix)]
    Inode(u64, u64),
    Path(PathBuf),
}

fn identity(path: &Path) -> Option<Identity> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let file = path.metadata().ok()?;
        if file.ino() != 0 {
            return Some(Identity::Inode(file.dev(), file.ino()));
        }
    }
    path.canonicalize().ok().map(Identity::Path)
}
