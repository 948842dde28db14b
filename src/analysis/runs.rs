//! Exact totals for any number of runs, however their records interleave.
//!
//! No record says that a run is over for good: a stream may settle, or an outcome be marked, after its end.
//! So when memory is full the summaries go to a temporary file as one sorted batch, and the batches are merged
//! at the end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use super::by_hash::ByHash;
use super::run_summary::RunSummary;
use crate::recordings::{ProgressListener, ReadError, Record};

/// About 8 MB of usual summaries, and 38 MB with every name at its longest.
const MOST_IN_MEMORY: usize = 16_384;
const BATCH_BUFFER_BYTES: usize = 8 << 10;

/// How many runs were found in each format.
#[derive(Default, serde::Serialize)]
pub struct Formats(BTreeMap<String, u64>);

impl Formats {
    pub fn add(&mut self, run: &RunSummary) {
        *self.0.entry(run.format().into()).or_default() += 1;
    }
}

#[derive(Default)]
pub struct Runs {
    summaries: Vec<RunSummary>,
    places: ByHash<usize>,
    latest: usize,
    /// Each [`RunSummary::last_tool`] of the latest batch, since a step and its `tool.error` may fall either side.
    last_tools: ByHash<u64>,
    file: Option<File>,
    /// Where each batch starts in the file, and how many summaries it has.
    batches: Vec<(u64, usize)>,
}

impl Runs {
    #[inline]
    pub fn of(&mut self, record: &Record<'_>) -> Result<&mut RunSummary, ReadError> {
        let key = record.run_key();
        if self.summaries.get(self.latest).is_none_or(|latest| latest.key != key) {
            if self.summaries.len() == MOST_IN_MEMORY && !self.places.contains_key(&key) {
                self.spill().map_err(failed)?;
            }
            self.latest = *self.places.entry(key).or_insert_with(|| {
                let mut summary = RunSummary::new(key, record);
                summary.last_tool = self.last_tools.remove(&key).unwrap_or(0);
                self.summaries.push(summary);
                self.summaries.len() - 1
            });
        }
        Ok(&mut self.summaries[self.latest])
    }

    /// Hands over each run, whole.
    pub fn finish(
        mut self,
        listener: &mut dyn ProgressListener,
        mut visit: impl FnMut(RunSummary),
    ) -> Result<(), ReadError> {
        if self.file.is_some() {
            self.spill().map_err(failed)?;
        }
        let Some(file) = &self.file else {
            self.summaries.into_iter().for_each(visit);
            return Ok(());
        };
        let mut merge = Merge::new(file, &self.batches).map_err(failed)?;
        let mut visited = 0;
        while let Some(run) = merge.next_run().map_err(failed)? {
            visit(run);
            visited += 1;
            if visited % MOST_IN_MEMORY == 0 {
                listener.advanced(0)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        let mut order: Vec<_> = self.places.drain().collect();
        order.sort_unstable();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.batches.push((file.stream_position()?, order.len()));
        let mut bytes = Vec::new();
        for some in order.chunks(1024) {
            bytes.clear();
            some.iter().for_each(|(_, place)| self.summaries[*place].write(&mut bytes));
            file.write_all(&bytes)?;
        }
        self.last_tools = self.summaries.drain(..).map(|summary| (summary.key, summary.last_tool)).collect();
        Ok(())
    }
}

fn failed(error: io::Error) -> ReadError {
    let place = std::env::temp_dir();
    ReadError::Io { file: format!("so many runs without a temporary file in {}", place.display()), error }
}

/// One of many readers of one file.
struct Cursor<'f> {
    file: &'f File,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.position))?;
        let length = self.file.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

struct Batch<'f> {
    source: BufReader<Cursor<'f>>,
    left: usize,
    head: RunSummary,
}

struct Merge<'f> {
    batches: Vec<Batch<'f>>,
    /// The key of each batch's head. Among equal keys, the earlier batch comes first.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    scratch: Vec<u8>,
}

impl<'f> Merge<'f> {
    fn new(file: &'f File, batches: &[(u64, usize)]) -> io::Result<Self> {
        let batch = |&(position, left): &(u64, usize)| {
            let source = BufReader::with_capacity(BATCH_BUFFER_BYTES, Cursor { file, position });
            Batch { source, left, head: RunSummary::default() }
        };
        let batches = batches.iter().map(batch).collect();
        let mut merge = Self { batches, heads: BinaryHeap::new(), scratch: Vec::new() };
        for number in 0..merge.batches.len() {
            merge.advance(number)?;
        }
        Ok(merge)
    }

    /// Returns the head that the batch had.
    fn advance(&mut self, number: usize) -> io::Result<RunSummary> {
        let batch = &mut self.batches[number];
        if batch.left == 0 {
            return Ok(std::mem::take(&mut batch.head));
        }
        batch.left -= 1;
        let next = RunSummary::read(&mut batch.source, &mut self.scratch)?;
        self.heads.push(Reverse((next.key, number)));
        Ok(std::mem::replace(&mut batch.head, next))
    }

    fn next_run(&mut self) -> io::Result<Option<RunSummary>> {
        let Some(Reverse((key, number))) = self.heads.pop() else { return Ok(None) };
        let mut run = self.advance(number)?;
        while let Some(&Reverse((next, number))) = self.heads.peek()
            && next == key
        {
            self.heads.pop();
            run.merge(self.advance(number)?);
        }
        Ok(Some(run))
    }
}
