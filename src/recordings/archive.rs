//! Zip archives. Inspect's log is one input with a member on each line, and any other is like a folder.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::Crc;
use flate2::bufread::DeflateDecoder;
use ruzstd::decoding::StreamingDecoder;
use zip::result::ZipResult;
use zip::{CompressionMethod, ZipArchive};

use super::input::{Input, drop_repeats_in_trials};
use super::source::{MAX_TEXT_BYTES, damaged};
use crate::collections::sort;

/// The most that the members which are read may unpack to.
const MAX_ARCHIVE_BYTES: u64 = 4 << 30;
pub const MAGIC: &[u8] = b"PK\x03\x04";

/// Members of an archive that are read as one file.
#[derive(Clone, Debug)]
pub struct Packed {
    pub(super) name: String,
    pub(super) archive: PathBuf,
    pub(super) is_log: bool,
    members: Vec<Member>,
}

#[derive(Clone, Debug)]
struct Member {
    name: String,
    start: u64,
    packed_bytes: u64,
    bytes: u64,
    crc: u32,
    /// `None` if it is encrypted.
    method: Option<CompressionMethod>,
}

/// What an input holds if it is an archive, and else the input itself.
pub fn expand(input: Input) -> Vec<Input> {
    let is_meant = |path: &&Path| {
        // Wheels and office documents are zip archives too.
        !input.is_found() || path.extension().is_some_and(|ending| ending == "zip" || ending == "eval")
    };
    let Some(path) = input.path().filter(is_meant).filter(|path| is_zip(path)) else { return vec![input] };
    let listed = members(path).map_err(|error| format!("the zip archive is damaged ({error})"));
    listed
        .and_then(|members| inputs(path, members))
        .unwrap_or_else(|reason| vec![Input::Unreadable { name: input.name(), reason }])
}

fn is_zip(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == MAGIC
}

/// The files that are not hidden, by name.
fn members(path: &Path) -> ZipResult<Vec<Member>> {
    let (mut archive, mut members) = (ZipArchive::new(BufReader::new(File::open(path)?))?, Vec::new());
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        if file.is_file() && !name.split('/').any(|part| part.starts_with('.') && part != ".") {
            members.push(Member {
                name,
                start: file.data_start().unwrap_or_default(),
                packed_bytes: file.compressed_size(),
                bytes: file.size(),
                crc: file.crc32(),
                method: (!file.encrypted()).then(|| file.compression()),
            });
        }
    }
    sort::by(&mut members, |one, other| one.name.cmp(&other.name));
    Ok(members)
}

fn inputs(path: &Path, mut members: Vec<Member>) -> Result<Vec<Input>, String> {
    let named = |name| members.iter().find(|member| member.name == name).cloned();
    let header = named("header.json").or_else(|| named("_journal/start.json"));
    let is_log = header.is_some();
    if let Some(header) = header {
        members.retain(|member| member.name.starts_with("samples/") && member.name.ends_with(".json"));
        members.insert(0, header);
    }
    drop_repeats_in_trials(&mut members, |member| Path::new(&member.name));
    if members.iter().map(|member| member.bytes).fold(0, u64::saturating_add) > MAX_ARCHIVE_BYTES {
        let limit = MAX_ARCHIVE_BYTES >> 30;
        return Err(format!(
            "the archive unpacks to more than the limit of {limit} GiB; split it or unpack it"
        ));
    }
    let packed = |name, members| Input::Packed(Packed { name, archive: path.to_owned(), is_log, members });
    let archive = path.display();
    Ok(match is_log {
        true => vec![packed(archive.to_string(), members)],
        false => {
            members.into_iter().map(|one| packed(format!("{archive}/{}", one.name), vec![one])).collect()
        }
    })
}

impl Packed {
    pub(super) fn size(&self) -> u64 {
        self.members.iter().map(|member| member.bytes).sum()
    }

    pub(super) fn open(&self) -> io::Result<impl Read + Send + use<>> {
        let (file, members) = (File::open(&self.archive)?, self.members.clone().into_iter());
        Ok(Unpacking { file, members, as_lines: self.is_log, current: Cursor::default() })
    }
}

struct Unpacking {
    file: File,
    members: std::vec::IntoIter<Member>,
    as_lines: bool,
    current: Cursor<Vec<u8>>,
}

impl Read for Unpacking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.fill_buf()?.is_empty() {
            let Some(member) = self.members.next() else { break };
            let mut text = member.unpack(&mut self.file)?;
            if self.as_lines {
                // JSON has line breaks only between its tokens.
                text.iter_mut()
                    .for_each(|byte| *byte = if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte });
                text.push(b'\n');
            }
            self.current = Cursor::new(text);
        }
        self.current.read(buffer)
    }
}

impl Member {
    fn unpack(&self, file: &mut File) -> io::Result<Vec<u8>> {
        if self.bytes >= MAX_TEXT_BYTES as u64 {
            let limit = MAX_TEXT_BYTES >> 20;
            return Err(damaged(format!("a member of the archive is above the limit of {limit} MiB")));
        }
        let broken = |error| damaged(format!("the zip archive is damaged ({error}); the rest is unreadable"));
        file.seek(SeekFrom::Start(self.start)).map_err(broken)?;
        let (mut packed, mut text) = (BufReader::new(file.take(self.packed_bytes)), Vec::new());
        // One byte more shows a member that is larger than it claims.
        let room = self.bytes + 1;
        match self.method {
            Some(CompressionMethod::STORE) => packed.take(room).read_to_end(&mut text).map(drop),
            Some(CompressionMethod::DEFLATE) => {
                DeflateDecoder::new(packed).take(room).read_to_end(&mut text).map(drop)
            }
            Some(CompressionMethod::ZSTD) => zstandard(&mut packed, room, &mut text),
            _ => {
                return Err(damaged(
                    "it is encrypted, or packed with neither deflate nor Zstandard; unpack it",
                ));
            }
        }
        .map_err(broken)?;
        let mut crc = Crc::new();
        crc.update(&text);
        match (text.len() as u64, crc.sum()) == (self.bytes, self.crc) {
            true => Ok(text),
            false => Err(broken(io::Error::other("a member has the wrong size or checksum"))),
        }
    }
}

/// A large member has several frames.
fn zstandard(packed: &mut impl BufRead, room: u64, text: &mut Vec<u8>) -> io::Result<()> {
    while (text.len() as u64) < room && !packed.fill_buf()?.is_empty() {
        let frame = StreamingDecoder::new(&mut *packed).map_err(io::Error::other)?;
        frame.take(room - text.len() as u64).read_to_end(text)?;
    }
    Ok(())
}
