//! Lets the calling thread, which alone receives Ctrl-C, report on and cancel a search that runs on other
//! threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use crate::base::cores;
use crate::recordings::{ProgressListener, ReadError};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Progress {
    fits: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Progress {
    /// `None` once the search is to end.
    pub fn check_cancelled(&self) -> Option<()> {
        (!self.is_cancelled.load(Relaxed)).then_some(())
    }

    /// Counts one fit, and then is as [`Self::check_cancelled`].
    pub fn advance(&self) -> Option<()> {
        self.fits.fetch_add(1, Relaxed);
        self.check_cancelled()
    }
}

/// The result of `search`, which makes at most `fits` fits.
pub fn watched<T: Send>(
    listener: &mut dyn ProgressListener,
    fits: usize,
    search: impl FnOnce(&Progress) -> Option<T> + Send,
) -> Result<T, ReadError> {
    let (progress, (alive, ended)) = (&Progress::default(), channel::<()>());
    thread::scope(|scope| {
        let work = move || {
            let _alive = alive;
            search(progress)
        };
        let worker = thread::Builder::new().spawn_scoped(scope, work);
        let worker =
            worker.map_err(|error| ReadError::Io { file: "the runs on more threads".into(), error })?;
        while ended.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let heard = listener.fitted(progress.fits.load(Relaxed), fits as u64);
            heard.inspect_err(|_| progress.is_cancelled.store(true, Relaxed))?;
        }
        cores::joined(worker).ok_or(ReadError::Interrupted)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Impatient;

    impl ProgressListener for Impatient {
        fn advanced(&mut self, _input_bytes: u64) -> Result<(), ReadError> {
            Ok(())
        }

        fn fitted(&mut self, done: u64, _total: u64) -> Result<(), ReadError> {
            if done > 0 { Err(ReadError::Interrupted) } else { Ok(()) }
        }
    }

    #[test]
    fn a_watch_hears_of_fits_and_ends_an_endless_search() {
        let endless = |progress: &Progress| std::iter::repeat(()).try_for_each(|()| progress.advance());
        assert!(matches!(watched(&mut Impatient, 1, endless), Err(ReadError::Interrupted)));
    }
}
