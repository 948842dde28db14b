//! Reads traces in order, with the parsing, which is half of the work, spread over threads.
//!
//! The threads form a ring, and pass the reader and the visitor round it. Each reads a batch of lines, parses
//! it, and gives it to the visitor, so records never leave the thread whose buffer they borrow.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::as_trace::{AsTrace, RecordVisitor};
use super::dispatch::Dispatch;
use super::opening::{self, FileStart};
use super::{
    Damages, Input, Lines, Outcomes, Place, ProgressListener, ReadError, Record, record,
    without_lone_surrogates,
};
use crate::base::cores;

/// With its records, a batch fits a core's own cache.
const BATCH_BYTES: u64 = 256 << 10;
/// Reading and visiting are serial, so more would only wait.
const MOST_THREADS: usize = 3;

/// Shows `visit` every record of the inputs, in order, `meta` records included. The runs of other formats
/// come as records too. A record whose cost or token count is impossible is damage, and is still shown,
/// without that amount.
pub fn read_traces(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    mut visit: impl FnMut(&Record<'_>, Place<'_>) -> Result<(), ReadError> + Send,
) -> Result<Damages, ReadError> {
    read_all(inputs, listener, &mut visit)
}

fn read_all(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    visit: RecordVisitor<'_>,
) -> Result<Damages, ReadError> {
    let mut visitor =
        Visitor { sink: AsTrace::new(visit), dispatch: Dispatch::new(), damages: Damages::default() };
    visitor.sink.outcomes = Outcomes::load(None, inputs)?;
    for input in inputs {
        let mut lines = Lines::open(input, listener)?;
        if opening::of(&mut lines)? != FileStart::Records {
            visitor.dispatch.file(lines, &mut visitor.sink, &mut visitor.damages)?;
            continue;
        }
        // Only the calling thread hears Ctrl-C while it waits for a pipe, so it reads those alone.
        let threads = match input.size() {
            Some(size) if size > BATCH_BYTES => cores::count().min(MOST_THREADS),
            _ => 1,
        };
        let file = &lines.name.clone();
        let mut links = ring(lines, threads).zip(ring(&mut visitor, threads));
        let own = links.next();
        thread::scope(|scope| {
            let helpers =
                links.map(|link| thread::Builder::new().spawn_scoped(scope, move || work(link, file)));
            let helpers: Result<Vec<_>, _> = helpers.collect();
            let helpers = helpers.map_err(|error| ReadError::Io { file: file.clone(), error })?;
            let outcomes = helpers.into_iter().map(cores::joined);
            own.map_or(Ok(()), |link| work(link, file)).and(outcomes.collect::<Result<(), _>>())
        })?;
    }
    let Visitor { mut sink, dispatch, mut damages } = visitor;
    dispatch.finish(&mut sink, &mut damages).map(|_| damages)
}

/// What only one thread at a time may use.
struct Visitor<'v> {
    sink: AsTrace<'v>,
    /// It gets the lines of a trace that are no records, since they may be in another format.
    dispatch: Dispatch,
    damages: Damages,
}

/// Where a thread gets something from, and where it passes it on.
type Link<T> = (Receiver<T>, Sender<T>);

/// Channels in a ring, of which the first has `token`.
fn ring<T>(token: T, size: usize) -> impl Iterator<Item = Link<T>> {
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| channel()).unzip();
    let _ = senders[0].send(token);
    senders.rotate_left(1);
    receivers.into_iter().zip(senders)
}

/// A thread that ends breaks the ring, so the others end quietly and only the first error is reported.
fn work((reader, visitor): (Link<Lines<'_>>, Link<&mut Visitor<'_>>), file: &str) -> Result<(), ReadError> {
    let (mut text, mut spans) = (String::new(), Vec::new());
    while let Ok(mut lines) = reader.0.recv() {
        text.clear();
        spans.clear();
        let mut found = Damages::default();
        let more = lines.read_some(BATCH_BYTES, &mut found, |line, number, _| {
            spans.push((text.len()..text.len() + line.len(), number));
            text.push_str(line);
            Ok(())
        });
        let end = Place { file, line: lines.number };
        if matches!(more, Ok(true)) {
            let _ = reader.1.send(lines);
        }

        let cleaned: Vec<_> =
            spans.iter().map(|(span, _)| without_lone_surrogates(&text[span.clone()])).collect();
        let mut records = Vec::with_capacity(spans.len());
        let parsed = spans.iter().zip(&cleaned).try_for_each(|(&(ref span, line), cleaned)| {
            let place = Place { file, line };
            records.push((record::try_read(&text[span.clone()], cleaned, place, &mut found)?, place));
            Ok(())
        });

        let Ok(turn) = visitor.0.recv() else { break };
        let Visitor { sink, dispatch, damages } = &mut *turn;
        let visited = records.iter().zip(&cleaned).try_for_each(|((record, place), cleaned)| match record {
            Ok(record) => (sink.visit)(record, *place),
            Err(_) => dispatch.text(cleaned, *place, sink, &mut found),
        });
        visited.and(parsed)?;
        damages.append(found);
        if !more? {
            return dispatch.end_file(end, sink, damages);
        }
        let _ = visitor.1.send(turn);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Enough lines for many batches, of which every thousandth is damaged in one of two ways.
    fn trace(last: &str) -> [Input; 1] {
        let line = |number: u64| match number % 2000 {
            0 => b"{torn\n".to_vec(),
            1000 => b"\xff\n".to_vec(),
            _ => {
                format!(r#"{{"v":1,"kind":"event","name":"tool.a","step":{number}}}{:40}{}"#, "", "\n").into()
            }
        };
        [Input::Memory((1..=30_000).flat_map(line).chain(last.bytes()).collect())]
    }

    #[test]
    fn records_and_damage_come_in_order_across_batches() {
        let mut seen = vec![];
        let damages = read_traces(&trace(""), &mut (), |record, place| {
            assert_eq!(record.step, Some(place.line));
            seen.push(place.line);
            Ok(())
        });
        assert!(seen.into_iter().eq((1..=30_000).filter(|line| line % 1000 != 0)));
        assert!(damages.unwrap().named.iter().map(|damage| damage.line).eq((1..=30).map(|n| n * 1000)));
    }

    #[test]
    fn the_first_error_ends_the_read() {
        for stop_at in [1, 4001, 8001, 29_999] {
            let mut last = 0;
            let outcome = read_traces(&trace(r#"{"v":99}"#), &mut (), |_, place| {
                last = place.line;
                if last == stop_at { Err(ReadError::Interrupted) } else { Ok(()) }
            });
            assert!(matches!(outcome, Err(ReadError::Interrupted)) && last == stop_at);
        }
        let outcome = read_traces(&trace(r#"{"v":99}"#), &mut (), |_, _| Ok(()));
        assert!(matches!(outcome, Err(ReadError::Newer { line: 30_001, .. })));
    }
}
