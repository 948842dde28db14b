//! A list of numbers in shared memory, which any of its processes can replace as a whole.
//!
//! A process may be killed at any instruction. So a record has two buffers, and a change is written to the
//! spare one and then made current by one store. Its lock names the holder, so that others can take it
//! from one that has died.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::ShareError;
use super::memory::Memory;
use crate::base::fork;
use crate::base::sync::lock;

// The words at the start of an arena.
const WORDS_TAKEN: usize = 0;
const MEMBERS: usize = 1;
const ARENA_HEAD: usize = 2;

// The words of a record. A buffer is its capacity, its length and its numbers.
const LOCK: usize = 0;
const FLAG: usize = 1;
const CURRENT: usize = 2;
const BUFFERS: usize = 3;
const RECORD_HEAD: usize = 5;

/// Many records share one descriptor. None is ever freed, since a pickle of it may yet be loaded.
struct Arena {
    memory: Memory,
    token: u64,
    /// Where it was first found, which may outlast this process.
    origin: String,
    /// A fork generation, and the number by which the others know that process.
    member: Mutex<Option<(u32, u64)>>,
}

static ARENAS: Mutex<Vec<&'static Arena>> = Mutex::new(vec![]);

/// The version is that of the layout and of what the limits keep in it. Raise it when either changes.
fn label(token: u64) -> String {
    format!("stepguard-v2-{token:x}")
}

impl Arena {
    fn keep(arenas: &mut Vec<&'static Self>, memory: Memory, token: u64, origin: &str) -> &'static Self {
        let arena =
            Box::leak(Box::new(Self { memory, token, origin: origin.into(), member: Mutex::default() }));
        arenas.push(arena);
        arena
    }

    /// The second half of an arena is left for its records to grow into.
    fn with_room() -> Option<&'static Self> {
        let mut arenas = lock(&ARENAS);
        let has_room = |Self { memory, .. }: &Self| {
            memory.words[WORDS_TAKEN].load(Relaxed) < memory.words.len() as u64 / 2 && memory.is_open()
        };
        arenas.last().copied().filter(|arena| has_room(arena)).or_else(|| {
            let token = getrandom::u64().ok()?;
            let memory = Memory::create(&label(token)).ok()?;
            let origin = memory.place();
            Some(Self::keep(&mut arenas, memory, token, &origin))
        })
    }

    fn allocate(&self, count: usize) -> Result<usize, ShareError> {
        let words = self.memory.words;
        let start = ARENA_HEAD + words[WORDS_TAKEN].fetch_add(count as u64, Relaxed) as usize;
        if start + count <= words.len() { Ok(start) } else { Err(ShareError::NoMemory) }
    }

    /// Numbers are never used again, unlike process ids.
    fn member(&self) -> Result<u64, ShareError> {
        let mut member = lock(&self.member);
        if let Some((_, number)) = member.filter(|(generation, _)| *generation == fork::generation()) {
            return Ok(number);
        }
        let number = self.memory.words[MEMBERS].fetch_add(1, Relaxed) + 1;
        self.memory.mark_alive(number).ok_or(ShareError::Closed)?;
        *member = Some((fork::generation(), number));
        Ok(number)
    }
}

pub type Key = (u64, usize);

#[derive(Clone, Copy)]
pub struct Record {
    arena: &'static Arena,
    start: usize,
}

impl Record {
    /// An empty record.
    pub fn create() -> Result<Self, ShareError> {
        let arena = Arena::with_room().ok_or(ShareError::NoMemory)?;
        Ok(Self { arena, start: arena.allocate(RECORD_HEAD)? })
    }

    pub fn address(&self) -> String {
        let Arena { token, origin, memory, .. } = self.arena;
        format!("{token:x} {} {origin} {}", self.start, memory.place())
    }

    pub fn open(address: &str) -> Result<Self, ShareError> {
        let find = || {
            let mut parts = address.split(' ');
            let token = u64::from_str_radix(parts.next()?, 16).ok()?;
            let start = parts.next()?.parse::<u32>().ok()? as usize;
            let mut arenas = lock(&ARENAS);
            let arena = arenas.iter().copied().find(|arena| arena.token == token).or_else(|| {
                let (memory, place) =
                    parts.find_map(|place| Some((Memory::open(place, &label(token))?, place)))?;
                Some(Arena::keep(&mut arenas, memory, token, place))
            })?;
            (start < arena.memory.words.len() - RECORD_HEAD).then_some(Self { arena, start })
        };
        find().ok_or(if address.is_empty() { ShareError::NoMemory } else { ShareError::NotFound })
    }

    pub(super) fn key(&self) -> Key {
        (self.arena.token, self.start)
    }

    #[inline]
    fn word(&self, index: usize) -> &'static AtomicU64 {
        &self.arena.memory.words[self.start + index]
    }

    /// One bit beside the numbers, which can be read without the lock.
    #[inline]
    pub fn flag(&self) -> bool {
        self.word(FLAG).load(Relaxed) != 0
    }

    /// Whether the process that had this [`Locked::member`] has ended.
    pub fn has_ended(&self, member: u64) -> Result<bool, ShareError> {
        Ok(member != self.arena.member()? && !self.arena.memory.is_alive(member).ok_or(ShareError::Closed)?)
    }

    pub fn lock(self) -> Result<Locked, ShareError> {
        let (member, word) = (self.arena.member()?, self.word(LOCK));
        let (mut expected, mut tries) = (0, 0u64);
        while let Err(holder) = word.compare_exchange(expected, member, Acquire, Relaxed) {
            (expected, tries) = (0, tries + 1);
            if tries < 200 || holder == 0 {
                std::hint::spin_loop();
            } else if self.has_ended(holder)? {
                expected = holder;
            } else {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        Ok(Locked { record: self, member })
    }
}

pub struct Locked {
    record: Record,
    /// This process's number, among those that share the record.
    pub member: u64,
}

impl Locked {
    /// A buffer's length and its room for numbers, if it has been made.
    fn buffer(&self, which: u64) -> Option<(&AtomicU64, &[AtomicU64])> {
        let start = self.record.word(BUFFERS + (which & 1) as usize).load(Acquire) as usize;
        let [capacity, length, rest @ ..] =
            self.record.arena.memory.words.get(start..).filter(|_| start > 0)?
        else {
            return None;
        };
        Some((length, rest.get(..capacity.load(Relaxed) as usize)?))
    }

    pub fn read(&self) -> Vec<u64> {
        let Some((length, numbers)) = self.buffer(self.record.word(CURRENT).load(Acquire)) else {
            return vec![];
        };
        numbers.iter().take(length.load(Relaxed) as usize).map(|number| number.load(Relaxed)).collect()
    }

    pub fn write(&self, numbers: &[u64]) -> Result<(), ShareError> {
        let Record { arena, .. } = self.record;
        let spare = !self.record.word(CURRENT).load(Relaxed) & 1;
        if self.buffer(spare).is_none_or(|(_, room)| room.len() < numbers.len()) {
            let capacity = numbers.len().next_power_of_two();
            let start = arena.allocate(2 + capacity)?;
            arena.memory.words[start].store(capacity as u64, Relaxed);
            self.record.word(BUFFERS + spare as usize).store(start as u64, Release);
        }
        let (length, room) = self.buffer(spare).ok_or(ShareError::NoMemory)?;
        room.iter().zip(numbers).for_each(|(word, number)| word.store(*number, Relaxed));
        length.store(numbers.len() as u64, Relaxed);
        self.record.word(CURRENT).store(spare, Release);
        Ok(())
    }

    pub fn set_flag(&self, on: bool) {
        self.record.word(FLAG).store(on.into(), Relaxed);
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        self.record.word(LOCK).store(0, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_grow_and_shrink_side_by_side() {
        let records = [(); 2].map(|()| Record::create().unwrap());
        for length in [0, 1, 3, 700, 2, 0, 5000] {
            let lists = [7, 9].map(|step| (0..length).map(|n| n * step).collect::<Vec<u64>>());
            records.iter().zip(&lists).for_each(|(record, list)| record.lock().unwrap().write(list).unwrap());
            assert_eq!(
                records.map(|record| Record::open(&record.address()).unwrap().lock().unwrap().read()),
                lists
            );
        }
    }

    #[test]
    fn the_lock_of_a_process_that_has_ended_is_taken_over() {
        let record = Record::create().unwrap();
        record.lock().unwrap().write(&[1, 2]).unwrap();
        record.word(LOCK).store(1 << 30, Relaxed);
        assert_eq!(record.lock().unwrap().read(), [1, 2]);
    }

    #[test]
    fn a_wrong_address_leads_nowhere() {
        let beyond = format!("{:x} {}", Record::create().unwrap().arena.token, u32::MAX);
        let another_file = format!("1 2 {}.0", std::process::id());
        for address in ["x", "1", "1 2", "1 2 ../.. x.y", &beyond, &another_file] {
            assert_eq!(Record::open(address).err(), Some(ShareError::NotFound));
        }
    }
}
