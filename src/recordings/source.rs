//! The text of an input: unpacked, and in UTF-8.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

use super::utf16::{ReadUnit, Utf16Reader};
use super::{Input, ProgressListener, ReadError, archive};

/// The longest line, the largest JSON document, and the largest member of an archive.
pub const MAX_TEXT_BYTES: usize = 256 << 20;
/// Past this size, gzip data may unpack to no more than [`MAX_RATIO`] times its own.
const ANY_RATIO_BYTES: u64 = 512 << 20;
const MAX_RATIO: u64 = 200;
/// How much of a file the first read gives.
const HEAD_BYTES: usize = 16 << 10;

pub type Source = Box<dyn Read + Send>;

/// A failure that costs the rest of one input, and does not end the read.
pub fn damaged(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

/// `count` gains the bytes that come from the input, as [`Input::size`] measures them.
pub fn open(
    input: &Input,
    count: Arc<AtomicU64>,
    listener: &mut dyn ProgressListener,
) -> Result<Source, ReadError> {
    let file = |path| File::open(path).map(|file| Box::new(file) as Source);
    let opened: io::Result<Source> = match input {
        // Opening a pipe would wait for a writer.
        Input::Found(path) if !path.is_file() => Ok(Box::new(io::empty())),
        Input::File(path) | Input::Found(path) => file(path),
        Input::Stdin => Ok(Box::new(io::stdin())),
        Input::Memory(bytes) => Ok(Box::new(Cursor::new(bytes.clone()))),
        Input::Packed(packed) => packed.open().map(|members| Box::new(members) as Source),
        Input::Unreadable { reason, .. } => Ok(failing(damaged(reason))),
    };
    let source = match opened {
        Ok(source) => source,
        Err(error) if input.is_found() => failing(damaged(format!("it cannot be opened ({error})"))),
        Err(error) => return Err(ReadError::Io { file: input.name(), error }),
    };
    let (magic, source) =
        ahead(Box::new(Counted { source, count: count.clone() }), archive::MAGIC.len(), listener)?;
    let source: Source = match &magic[..] {
        [0x1f, 0x8b, ..] => {
            Box::new(Gzip { decoder: MultiGzDecoder::new(source), packed: count, unpacked: 0 })
        }
        archive::MAGIC if !input.is_found() => {
            failing(damaged("a zip archive cannot be piped; name its file"))
        }
        _ => source,
    };
    let text = as_utf8(source, listener)?;
    // A pipe may be slow to give more.
    let head = if input.size().is_some() { HEAD_BYTES } else { 8 };
    ahead(text, head, listener).map(|(_, source)| source)
}

/// Drops a byte order mark, and decodes the rest if the mark is that of UTF-16.
fn as_utf8(source: Source, listener: &mut dyn ProgressListener) -> Result<Source, ReadError> {
    let (start, mut source) = ahead(source, 3, listener)?;
    let (mark_length, read_unit): (_, Option<ReadUnit>) = match start[..] {
        [0xef, 0xbb, 0xbf] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
        _ => return Ok(source),
    };
    // These bytes have been read ahead, so this cannot fail.
    let _ = source.read_exact(&mut [0; 3][..mark_length]);
    Ok(match read_unit {
        Some(read_unit) => Box::new(Utf16Reader::new(source, read_unit)),
        None => source,
    })
}

/// The first `length` bytes, and a source whose first read gives them again.
fn ahead(
    mut source: Source,
    length: usize,
    listener: &mut dyn ProgressListener,
) -> Result<(Vec<u8>, Source), ReadError> {
    let (mut head, mut filled) = (vec![0; length], 0);
    // Not `read_exact`, which would sit out Ctrl-C while a terminal is silent.
    while filled < length {
        match source.read(&mut head[filled..]) {
            Ok(0) => {
                source = Box::new(io::empty());
                break;
            }
            Ok(more) => filled += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => listener.signalled()?,
            Err(error) => {
                source = failing(error);
                break;
            }
        }
    }
    head.truncate(filled);
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

fn failing(error: io::Error) -> Source {
    struct Failing(io::Error);
    impl Read for Failing {
        fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::new(self.0.kind(), self.0.to_string()))
        }
    }
    Box::new(Failing(error))
}

struct Counted {
    source: Source,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.count.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

struct Gzip {
    decoder: MultiGzDecoder<Source>,
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        if self.unpacked > ANY_RATIO_BYTES.max(self.packed.load(Ordering::Relaxed).saturating_mul(MAX_RATIO))
        {
            return Err(damaged(format!(
                "the gzip data unpacks to more than the limit of {MAX_RATIO} times its size; unpack it first"
            )));
        }
        let length = self.decoder.read(buffer).map_err(|error| match error.kind() {
            UnexpectedEof | InvalidInput | InvalidData => {
                damaged(format!("the gzip data is damaged ({error}); the rest is unreadable"))
            }
            _ => error,
        })?;
        self.unpacked += length as u64;
        Ok(length)
    }
}
