//! The walk for values that are deep, huge or cyclic: no recursion, and each container visited once.
//! On a value without cycles it gives the same hash as the ordinary walk.

use std::collections::HashMap;
use std::ops::ControlFlow::Continue;

use super::{Excerpt, Fold, Hashing, Tag, opaque, scalar};
use crate::base::hash;
use crate::base::value::{Value, View, new_serial};

/// An object can invent new objects each time that it is opened. Inside this many others, one is
/// not read.
const OBJECT_DEPTH: u32 = 10_000;
/// Likewise once this many objects have been opened for their private state.
const PRIVATE_OBJECTS: u32 = 100_000;

enum Seen {
    Open { depth: usize },
    Done { hash: u64 },
}

/// A container whose members are being visited.
struct Frame<V> {
    identity: usize,
    fold: Fold,
    /// The label under which the member being visited is folded in.
    label: u64,
    members: std::vec::IntoIter<(u64, V)>,
    /// [`Graph::addresses`] when the container was entered.
    addresses: usize,
}

struct Graph<'a, V> {
    hashing: Hashing,
    ignored: &'a [u64],
    excerpt: Option<&'a mut Excerpt>,
    /// Holding each value keeps its identity from passing to a newer one.
    seen: HashMap<usize, (Seen, V)>,
    stack: Vec<Frame<V>>,
    object_depth: u32,
    private_objects: u32,
    /// How many objects have been hashed by their address, for want of a serial number. A new object may
    /// get the address of a freed one, so the serial number of the object that holds them is hashed too.
    addresses: usize,
}

#[cold]
pub(super) fn hash<V: Value>(
    root: &V,
    hashing: Hashing,
    ignored: &[u64],
    mut excerpt: Option<&mut Excerpt>,
) -> u64 {
    if let Some(excerpt) = &mut excerpt {
        excerpt.clear();
    }
    let mut graph = Graph {
        hashing,
        ignored,
        excerpt,
        seen: HashMap::new(),
        stack: vec![],
        object_depth: 0,
        private_objects: 0,
        addresses: 0,
    };
    let mut finished = graph.enter(root.clone());
    while let Some(frame) = graph.stack.last_mut() {
        if let Some(hash) = finished {
            frame.fold.add(frame.label, hash);
        }
        finished = match frame.members.next() {
            Some((label, member)) => {
                frame.label = label;
                graph.enter(member)
            }
            None => graph.leave(),
        };
    }
    match graph.addresses {
        0 => finished.unwrap_or_default(),
        // Nothing proves that this value was seen before, so it must not count as a repeat.
        _ => opaque(new_serial(), graph.excerpt),
    }
}

impl<V: Value> Graph<'_, V> {
    /// Gives the value's hash if that is known at once, and otherwise opens a frame for it.
    fn enter(&mut self, value: V) -> Option<u64> {
        let tag = match scalar(&value, self.hashing, self.excerpt.as_deref_mut()) {
            Ok(hash) => return Some(hash),
            Err(tag) => tag,
        };
        let identity = value.identity();
        match self.seen.get(&identity) {
            Some((Seen::Done { hash }, _)) => return Some(*hash),
            Some((Seen::Open { depth }, _)) => return Some(Tag::Cycle.on((self.stack.len() - depth) as u64)),
            None => {}
        }
        let addresses = self.addresses;
        let Some(members) = self.members(&value, tag) else {
            return Some(opaque(self.serial_or_address(&value), self.excerpt.as_deref_mut()));
        };
        self.object_depth += u32::from(tag == Tag::Object);
        self.seen.insert(identity, (Seen::Open { depth: self.stack.len() }, value));
        self.stack.push(Frame {
            identity,
            fold: Fold::new(tag),
            label: 0,
            members: members.into_iter(),
            addresses,
        });
        None
    }

    fn members(&mut self, value: &V, tag: Tag) -> Option<Vec<(u64, V)>> {
        let mut members = vec![];
        match tag {
            Tag::Object if self.object_depth >= OBJECT_DEPTH || self.private_objects >= PRIVATE_OBJECTS => {
                return None;
            }
            Tag::Object => {
                let inside = value.expand()?;
                self.private_objects += u32::from(!inside.public);
                members.push((hash::bytes(inside.type_name.as_bytes()), inside.content));
            }
            Tag::Map => {
                let _ = value.entries(|key, member| {
                    members.push((self.label(&key), member));
                    Continue(())
                });
                members.retain(|(label, _)| !self.ignored.contains(label));
                members.sort_by_key(|(label, _)| *label);
            }
            _ => {
                let _ = value.items(|item| {
                    members.push((0, item));
                    Continue(())
                });
            }
        }
        Some(members)
    }

    fn serial_or_address(&mut self, value: &V) -> u64 {
        value.serial().unwrap_or_else(|| {
            self.addresses += 1;
            value.identity() as u64
        })
    }

    /// A key's hash. A key that is itself too big for the ordinary walk is not read.
    fn label(&mut self, key: &V) -> u64 {
        if self.private_objects < PRIVATE_OBJECTS || !matches!(key.view(), View::Object) {
            let mut tree = super::Tree::new(self.hashing, self.ignored, None);
            let (hash, _) = tree.key(key, 0);
            if !tree.too_big {
                return hash;
            }
            // Many keys may each link to the same large object.
            self.private_objects = self.private_objects.saturating_add(super::TREE_NODES - tree.nodes_left);
        }
        opaque(self.serial_or_address(key), None)
    }

    fn leave(&mut self) -> Option<u64> {
        let frame = self.stack.pop()?;
        let (seen, value) = self.seen.get_mut(&frame.identity)?;
        let mut hash = frame.fold.finish();
        if frame.fold.tag == Tag::Object {
            self.object_depth -= 1;
            if self.addresses > frame.addresses
                && let Some(serial) = value.serial()
            {
                self.addresses = frame.addresses;
                hash = hash::pair(hash, opaque(serial, self.excerpt.as_deref_mut()));
            }
        }
        *seen = Seen::Done { hash };
        Some(hash)
    }
}
