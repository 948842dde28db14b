//! Reads UTF-16 as UTF-8. Windows PowerShell writes UTF-16 when output is redirected to a file.
//!
//! `encoding_rs` does this too, but links in its tables for every legacy encoding.

use std::io::{self, BufRead, Cursor, Read};

/// Makes a code unit of two bytes, in the file's byte order.
pub type ReadUnit = fn([u8; 2]) -> u16;

/// A lone surrogate, or an odd byte at the end, reads as U+FFFD.
pub struct Utf16Reader<R> {
    source: R,
    read_unit: ReadUnit,
    /// The start of a character that the latest read has cut in two.
    undecoded: Vec<u8>,
    decoded: Cursor<String>,
}

impl<R: Read> Utf16Reader<R> {
    pub fn new(source: R, read_unit: ReadUnit) -> Self {
        Self { source, read_unit, undecoded: Vec::new(), decoded: Cursor::default() }
    }

    /// False at the end of the source.
    fn decode_more(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        let length = self.source.read(&mut chunk)?;
        self.undecoded.extend_from_slice(&chunk[..length]);
        let mut units: Vec<_> =
            self.undecoded.as_chunks().0.iter().map(|pair| (self.read_unit)(*pair)).collect();
        units.pop_if(|last| matches!(last, 0xd800..=0xdbff));
        self.undecoded.drain(..2 * units.len());
        let mut text = String::from_utf16_lossy(&units);
        if length == 0 && !std::mem::take(&mut self.undecoded).is_empty() {
            text.push(char::REPLACEMENT_CHARACTER);
        }
        self.decoded = Cursor::new(text);
        Ok(length > 0)
    }
}

impl<R: Read> Read for Utf16Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && self.decode_more()? {}
        self.decoded.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_the_same_wherever_a_read_ends() {
        let units = "a\u{e9}\u{1f600}".encode_utf16().chain([0xd800, 0x62, 0xdc00]);
        let bytes: Vec<_> = units.flat_map(u16::to_be_bytes).chain([0]).collect();
        for cut in 0..=bytes.len() {
            let reader = Utf16Reader::new(bytes[..cut].chain(&bytes[cut..]), u16::from_be_bytes);
            assert_eq!(io::read_to_string(reader).unwrap(), "a\u{e9}\u{1f600}\u{fffd}b\u{fffd}\u{fffd}");
        }
    }
}
