//! What a recording's path tells, and the files that lie beside it.

use std::path::{Path, PathBuf};

use crate::json::without_lone_surrogates;
use crate::recordings::source::MAX_TEXT_BYTES;
use crate::recordings::{Damages, Input, Lines, ReadError};

/// The last part of a path, less `.gz`.
pub fn name(path: &(impl AsRef<Path> + ?Sized)) -> &str {
    path.as_ref().file_name().and_then(|name| name.to_str()).unwrap_or_default().trim_end_matches(".gz")
}

/// `None` for a stream, which lies nowhere.
pub fn folder(file: &str) -> Option<PathBuf> {
    if file.starts_with('<') {
        return None;
    }
    Some(std::path::absolute(file).ok()?.parent()?.to_owned())
}

/// The instance that SWE-bench's agents name a trajectory's file after.
pub fn instance(file: &str) -> &str {
    [".traj", ".traj.json"].iter().find_map(|end| name(file).strip_suffix(end)).unwrap_or_default()
}

/// The file, or its gzipped form, if that is a regular file.
pub fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    [folder.join(name), folder.join(format!("{name}.gz"))].into_iter().find(|path| path.is_file())
}

/// The text of a file, in any encoding that an input may have. `None` if it is damaged or too large.
pub fn text(path: &Path) -> Option<String> {
    let (mut text, mut damages) = (String::new(), Damages::default());
    let add = |line: &str, _: u64, _: &mut Damages| {
        if text.len() + line.len() > MAX_TEXT_BYTES {
            return Err(ReadError::Interrupted);
        }
        text.extend([&*without_lone_surrogates(line), "\n"]);
        Ok(())
    };
    Lines::open(&Input::File(path.into()), &mut ()).ok()?.read_some(u64::MAX, &mut damages, add).ok()?;
    (damages.count == 0).then_some(text)
}
