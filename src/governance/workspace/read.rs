//! Reading, listing and searching, each with a bound on what it returns.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, File, FileType};
use regex::bytes::Regex;

use super::ignored::Ignored;
use super::{Failure, Workspace, open_regular};
use crate::collections::sort;

const MAX_DEPTH: usize = 64;
/// A longer line is searched in pieces of this size.
const MAX_SEARCHED_LINE_BYTES: u64 = 1 << 20;
const MAX_SHOWN_LINE_BYTES: usize = 400;

/// Lines of output, until they fill `room` bytes.
struct Page {
    lines: Vec<String>,
    room: usize,
}

impl Page {
    fn add(&mut self, line: String) -> ControlFlow<()> {
        let Some(room) = self.room.checked_sub(line.len() + 1) else {
            self.lines.push("[cut at the output limit; ask for less]".into());
            return ControlFlow::Break(());
        };
        self.room = room;
        self.lines.push(line);
        ControlFlow::Continue(())
    }
}

impl Workspace {
    /// Up to `max_lines` lines after the first `skipped`. Bytes that are not UTF-8 read as U+FFFD.
    pub fn read(
        &self,
        path: &Path,
        skipped: u64,
        max_lines: u64,
        max_bytes: usize,
    ) -> Result<String, Failure> {
        let mut reader = BufReader::new(open_regular(&self.root, &self.resolve(path)?)?);
        for _ in 0..skipped {
            if reader.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut reader = reader.take((max_bytes as u64).saturating_add(1));
        let mut text = Vec::new();
        for shown in 0..max_lines {
            let start = text.len();
            if reader.read_until(b'\n', &mut text)? == 0 {
                break;
            }
            if text.len() > max_bytes {
                let line = skipped + shown + 1;
                let notice = if shown == 0 {
                    text.truncate(max_bytes);
                    format!("\n[line {line} is cut at the output limit; go on with start_line={}]", line + 1)
                } else {
                    text.truncate(start);
                    format!("[cut at the output limit; go on with start_line={line}]")
                };
                text.extend(notice.bytes());
                break;
            }
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// The sorted names in a directory, with a slash after each directory.
    pub fn list(&self, path: &Path, max_bytes: usize) -> Result<Vec<String>, Failure> {
        let mut page = Page { lines: Vec::new(), room: max_bytes };
        let _ =
            entries(&self.root.open_dir(self.resolve(path)?)?)?.into_iter().try_for_each(|(name, kind)| {
                page.add(format!("{}{}", name.display(), if kind.is_dir() { "/" } else { "" }))
            });
        Ok(page.lines)
    }

    /// `path:line:text` for each matching line. Links, `.git`, binary files and what `.gitignore` files name
    /// are passed over, but `path` itself is searched even if it is ignored.
    pub fn search(&self, pattern: &str, path: &Path, max_bytes: usize) -> Result<Vec<String>, Failure> {
        let pattern = Regex::new(pattern).map_err(|error| Failure::Invalid(error.to_string()))?;
        let place = self.resolve(path)?;
        let mut search = Search { pattern, ignored: None, page: Page { lines: Vec::new(), room: max_bytes } };
        let _ = if self.root.metadata(&place)?.is_dir() {
            let path = place.strip_prefix(".").unwrap_or(&place);
            search.ignored = self.ignored_above(path)?;
            search.directory(&self.root.open_dir(&place)?, path, 0)?
        } else {
            search.file(open_regular(&self.root, &place)?, &place)?
        };
        Ok(search.page.lines)
    }

    /// The rules of a directory's ancestors. `None` if it or its contents are ignored, since then all of it
    /// is wanted. The root is the default, so to name it lifts no rule.
    fn ignored_above(&self, path: &Path) -> io::Result<Option<Ignored>> {
        let (mut ignored, mut above) = (Ignored::default(), PathBuf::new());
        for name in path {
            ignored.enter(&self.root.open_dir(Path::new(".").join(&above))?, &above);
            above.push(name);
            if ignored.covers(&above, true) {
                return Ok(None);
            }
        }
        ignored.enter(&self.root.open_dir(Path::new(".").join(path))?, path);
        let is_all_wanted = !path.as_os_str().is_empty() && ignored.covers_contents(path);
        ignored.leave();
        Ok((!is_all_wanted).then_some(ignored))
    }
}

struct Search {
    pattern: Regex,
    ignored: Option<Ignored>,
    page: Page,
}

impl Search {
    fn directory(&mut self, directory: &Dir, path: &Path, depth: usize) -> Result<ControlFlow<()>, Failure> {
        if depth > MAX_DEPTH {
            return Err(Failure::Denied("is nested too deeply"));
        }
        let entries = entries(directory)?;
        if let Some(ignored) = &mut self.ignored {
            ignored.enter(directory, path);
        }
        for (name, kind) in entries {
            let path = path.join(&name);
            if self.ignored.as_ref().is_some_and(|ignored| ignored.covers(&path, kind.is_dir())) {
                continue;
            }
            let searched = if kind.is_dir() && name != ".git" {
                let inner = directory.open_dir_nofollow(&name).map_err(Failure::from);
                inner.and_then(|inner| self.directory(&inner, &path, depth + 1))
            } else if kind.is_file() {
                open_regular(directory, name.as_ref()).and_then(|file| self.file(file, &path))
            } else {
                continue;
            };
            let unread = |_| self.page.add(format!("[{} could not be searched]", shown(&path)));
            if searched.unwrap_or_else(unread).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if let Some(ignored) = &mut self.ignored {
            ignored.leave();
        }
        Ok(ControlFlow::Continue(()))
    }

    fn file(&mut self, file: File, path: &Path) -> Result<ControlFlow<()>, Failure> {
        let mut reader = BufReader::new(file);
        let is_binary = reader.fill_buf()?.contains(&0);
        if reader.buffer().starts_with("\u{feff}".as_bytes()) {
            reader.consume(3);
        }
        let (mut piece, mut number) = (Vec::new(), 1_u64);
        while !is_binary && (&mut reader).take(MAX_SEARCHED_LINE_BYTES).read_until(b'\n', &mut piece)? > 0 {
            let line = piece.strip_suffix(b"\n").unwrap_or(&piece);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if self.pattern.is_match(line) {
                let text = String::from_utf8_lossy(&line[..line.len().min(MAX_SHOWN_LINE_BYTES)]);
                let more = if line.len() > MAX_SHOWN_LINE_BYTES { "[...]" } else { "" };
                if self.page.add(format!("{}:{number}:{text}{more}", shown(path))).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            number += u64::from(piece.ends_with(b"\n"));
            piece.clear();
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

fn entries(directory: &Dir) -> io::Result<Vec<(OsString, FileType)>> {
    let mut found = Vec::new();
    for entry in directory.entries()? {
        let entry = entry?;
        found.push((entry.file_name(), entry.file_type()?));
    }
    sort::by(&mut found, |left, right| left.0.cmp(&right.0));
    Ok(found)
}
