//! Reduces any value to what guards compare: an exact hash, and text for fuzzy features.
//!
//! Key order, `1` against `1.0` and list against tuple make no difference; everything else does.

mod excerpt;
mod graph;

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

pub use excerpt::{Excerpt, letters};

use crate::base::code_points::{CodePoints, hash_utf8};
use crate::base::value::{Value, View};
use crate::base::{fast_hash, hash};
use crate::text::Text;
use crate::text::lexicon::Caption;

/// Past this depth or this many containers and objects, a value may be cyclic or share its parts
/// exponentially, and is left to the slower [`graph`] walk.
const TREE_DEPTH: u32 = 24;
const TREE_NODES: u32 = 4096;

/// Keeps values of different kinds apart. The numbers are part of the trace format.
#[derive(Clone, Copy, PartialEq)]
enum Tag {
    Null = 1,
    Bool = 2,
    Int = 3,
    BigInt = 4,
    Float = 5,
    Bytes = 6,
    List = 7,
    Set = 8,
    Map = 9,
    Object = 10,
    Cycle = 11,
}

impl Tag {
    #[inline]
    const fn on(self, hash: u64) -> u64 {
        hash::pair(self as u64, hash)
    }
}

/// The hash and the fingerprint of `{}`.
pub const EMPTY_MAP: u64 = Tag::Map.on(0);

/// How strings and bytes are hashed. A string that is a map's key is always hashed as for a fingerprint.
#[derive(Clone, Copy, PartialEq)]
enum Hashing {
    /// For what is stored, such as traces and journals. It needs a string's UTF-8.
    Stable,
    /// For guards.
    Fast,
}

/// The exact hash of a value that is the same in every release.
pub fn fingerprint<V: Value>(value: &V) -> u64 {
    walk(value, Hashing::Stable, &[], None)
}

/// The hash that [`digest`] gives, for a caller that needs no text.
#[inline(always)]
pub fn content_hash<V: Value>(value: &V, ignored: &[u64]) -> u64 {
    value.code_points().map_or_else(|| walk(value, Hashing::Fast, ignored, None), CodePoints::hash)
}

/// The exact hash of a value and its text: a string as it is, anything else as its scalars, a line
/// each, with ids and times captioned. Map entries whose key has a [`fingerprint`] in `ignored` are left
/// out, at any depth.
#[inline(always)]
pub fn digest<'a, V: Value>(value: &'a V, ignored: &[u64], excerpt: &'a mut Excerpt) -> Text<'a> {
    #[inline(never)]
    fn other<'a, V: Value>(value: &'a V, ignored: &[u64], excerpt: &'a mut Excerpt) -> Text<'a> {
        match value.view() {
            View::Text(Cow::Borrowed(text)) => Text::plain(text),
            View::Text(Cow::Owned(text)) => Text::owned(text),
            _ => Text::structure(walk(value, Hashing::Fast, ignored, Some(excerpt)), excerpt.finish()),
        }
    }
    match value.code_points() {
        Some(CodePoints::Ascii(bytes)) => Text::ascii(bytes),
        Some(points) => Text::unencoded(points),
        None => other(value, ignored, excerpt),
    }
}

#[inline(never)]
fn walk<V: Value>(value: &V, hashing: Hashing, ignored: &[u64], excerpt: Option<&mut Excerpt>) -> u64 {
    let mut tree = Tree::new(hashing, ignored, excerpt);
    let hash = tree.visit(value, 0);
    if tree.too_big { graph::hash(value, hashing, ignored, tree.excerpt) } else { hash }
}

/// Hashes a scalar and adds it to the excerpt, or says what kind of container this is.
#[inline(always)]
fn scalar<V: Value>(value: &V, hashing: Hashing, excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    match if hashing == Hashing::Fast { value.code_points() } else { None } {
        Some(CodePoints::Ascii(text)) => noted(fast_hash::bytes(text), text, excerpt),
        Some(points) => Ok(unencoded(points, excerpt)),
        None => viewed(value.view(), hashing, excerpt),
    }
}

#[inline(never)]
fn unencoded(points: CodePoints<'_>, excerpt: Option<&mut Excerpt>) -> u64 {
    let hash = points.hash();
    if let Some(excerpt) = excerpt {
        excerpt.push_code_points(hash, points);
    }
    hash
}

#[inline(always)]
fn viewed(view: View<'_>, hashing: Hashing, excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    #[inline(never)]
    fn raw(bytes: &[u8], hashing: Hashing) -> u64 {
        Tag::Bytes.on(if hashing == Hashing::Fast { fast_hash::bytes(bytes) } else { hash::bytes(bytes) })
    }
    match view {
        View::Text(text) if hashing == Hashing::Fast => noted(hash_utf8(&text), &text, excerpt),
        View::Text(text) => noted(hash::bytes(&text), &text, excerpt),
        View::Int(number) => Ok(integer(number, excerpt)),
        View::Null => Ok(Tag::Null.on(0)),
        View::Bool(flag) => noted(Tag::Bool.on(flag.into()), if flag { b"true" } else { b"false" }, excerpt),
        View::Float(number) => float(number, excerpt),
        View::BigInt(digits) => big_integer(&digits, excerpt),
        View::Bytes(bytes) => noted(raw(&bytes, hashing), &bytes, excerpt),
        View::List => Err(Tag::List),
        View::Set => Err(Tag::Set),
        View::Map => Err(Tag::Map),
        View::Object => Err(Tag::Object),
    }
}

#[inline(always)]
fn integer(number: i64, excerpt: Option<&mut Excerpt>) -> u64 {
    let hash = Tag::Int.on(number as u64);
    if let Some(excerpt) = excerpt {
        excerpt.push_scalar(hash, itoa::Buffer::new().format(number).as_bytes());
    }
    hash
}

#[cold]
fn big_integer(digits: &str, excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    noted(Tag::BigInt.on(hash::bytes(digits.as_bytes())), digits.as_bytes(), excerpt)
}

#[inline(always)]
fn noted(hash: u64, text: &[u8], excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    if let Some(excerpt) = excerpt {
        excerpt.push_scalar(hash, text);
    }
    Ok(hash)
}

#[inline(never)]
fn float(number: f64, excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    if number.fract() == 0.0 {
        return whole(number, excerpt);
    }
    let bits = if number.is_nan() { u64::MAX } else { number.to_bits() };
    noted(Tag::Float.on(bits), ryu::Buffer::new().format(number).as_bytes(), excerpt)
}

/// A float without a fraction counts as the integer that it equals.
fn whole(number: f64, excerpt: Option<&mut Excerpt>) -> Result<u64, Tag> {
    if (i64::MIN as f64..-(i64::MIN as f64)).contains(&number) {
        return Ok(integer(number as i64, excerpt));
    }
    let bits = number.to_bits();
    let mantissa = bits & ((1 << 52) - 1) | 1 << 52;
    let shift = (bits >> 52 & 0x7ff) as usize - 1075;
    let sign = if number < 0.0 { "-" } else { "" };
    big_integer(&format!("{sign}{:#x}{}", mantissa << (shift % 4), "0".repeat(shift / 4)), excerpt)
}

/// Folds the hashes of a container's members into its own.
struct Fold {
    tag: Tag,
    hash: u64,
}

impl Fold {
    #[inline]
    fn new(tag: Tag) -> Self {
        Self { tag, hash: 0 }
    }

    /// `label` is a map's key or an object's type, and zero elsewhere.
    #[inline]
    fn add(&mut self, label: u64, member: u64) {
        self.hash = match self.tag {
            Tag::List => hash::pair(self.hash, member),
            _ => self.hash.wrapping_add(hash::pair(label, member)),
        };
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.tag.on(self.hash)
    }
}

/// Hashes an object that cannot be read, by its serial number.
fn opaque(serial: u64, excerpt: Option<&mut Excerpt>) -> u64 {
    if let Some(excerpt) = excerpt {
        excerpt.push_scalar(serial, &letters(serial));
    }
    Tag::Object.on(serial)
}

/// The walk for ordinary values, which allocates only for a map of many entries.
struct Tree<'a> {
    hashing: Hashing,
    ignored: &'a [u64],
    excerpt: Option<&'a mut Excerpt>,
    nodes_left: u32,
    too_big: bool,
}

impl<'a> Tree<'a> {
    #[inline]
    fn new(hashing: Hashing, ignored: &'a [u64], excerpt: Option<&'a mut Excerpt>) -> Self {
        Self { hashing, ignored, excerpt, nodes_left: TREE_NODES, too_big: false }
    }

    #[inline(always)]
    fn visit<V: Value>(&mut self, value: &V, depth: u32) -> u64 {
        match scalar(value, self.hashing, self.excerpt.as_deref_mut()) {
            Ok(hash) => hash,
            Err(tag) => self.container(value, tag, depth),
        }
    }

    /// A key's hash, and what the key says of its value.
    #[inline(always)]
    fn key<V: Value>(&mut self, key: &V, depth: u32) -> (u64, Option<Caption>) {
        #[inline(never)]
        fn other<V: Value>(tree: &mut Tree<'_>, key: &V, depth: u32) -> u64 {
            let excerpt = tree.excerpt.take();
            let hash = tree.visit(key, depth);
            tree.excerpt = excerpt;
            hash
        }
        let View::Text(name) = key.view() else { return (other(self, key, depth), None) };
        let label = hash::bytes(&name);
        (label, if self.excerpt.is_some() { Caption::of(&name, label) } else { None })
    }

    fn container<V: Value>(&mut self, value: &V, tag: Tag, depth: u32) -> u64 {
        if depth == TREE_DEPTH || self.nodes_left == 0 {
            self.too_big = true;
            return 0;
        }
        self.nodes_left -= 1;
        let mut fold = Fold::new(tag);
        let _ = match tag {
            Tag::Map if self.excerpt.is_some() => self.map_in_order(value, &mut fold, depth),
            Tag::Map => self.map(value, &mut fold, depth),
            Tag::Object => match value.expand() {
                Some(inside) => {
                    self.member(&mut fold, hash::bytes(inside.type_name.as_bytes()), &inside.content, depth)
                }
                None => {
                    let serial = value.serial();
                    // Only the graph walk knows which object holds this one.
                    self.too_big |= serial.is_none();
                    return opaque(serial.unwrap_or_default(), self.excerpt.as_deref_mut());
                }
            },
            _ => value.items(|item| self.member(&mut fold, 0, &item, depth)),
        };
        fold.finish()
    }

    /// `contains` would first get ready for a long list.
    #[inline(always)]
    fn is_ignored(&self, label: u64) -> bool {
        !self.ignored.is_empty() && self.ignored.contains(&label)
    }

    /// The hash is a sum, so it takes the entries as they come.
    fn map<V: Value>(&mut self, value: &V, fold: &mut Fold, depth: u32) -> ControlFlow<()> {
        value.entries(
            #[inline(always)]
            |key, member| match self.key(&key, depth + 1).0 {
                _ if self.too_big => Break(()),
                label if self.is_ignored(label) => Continue(()),
                label => self.member(fold, label, &member, depth),
            },
        )
    }

    /// An excerpt needs them in an order of their own.
    fn map_in_order<V: Value>(&mut self, value: &V, fold: &mut Fold, depth: u32) -> ControlFlow<()> {
        let mut sorted = SmallVec::<[(u64, Option<Caption>, V); 32]>::new();
        value.entries(
            #[inline(always)]
            |key, member| {
                let (label, caption) = self.key(&key, depth + 1);
                if !self.is_ignored(label) {
                    sorted.push((label, caption, member));
                }
                if self.too_big { Break(()) } else { Continue(()) }
            },
        )?;
        // A command goes first, since its verb tells what the call does.
        sorted.sort_unstable_by_key(|(label, caption, _)| (*caption != Some(Caption::Command), *label));
        for (label, caption, member) in &sorted {
            if let (Some(caption), Some(excerpt)) = (caption, &mut self.excerpt) {
                excerpt.push_caption(*caption, member);
            }
            self.member(fold, *label, member, depth)?;
        }
        Continue(())
    }

    #[inline(always)]
    fn member<V: Value>(&mut self, fold: &mut Fold, label: u64, member: &V, depth: u32) -> ControlFlow<()> {
        fold.add(label, self.visit(member, depth + 1));
        if self.too_big { Break(()) } else { Continue(()) }
    }
}
