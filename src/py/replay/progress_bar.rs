//! A progress bar on one line of standard error.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

/// With this many cells the whole line fits in 60 columns, and so does not wrap.
const CELLS: usize = 20;

pub struct ProgressBar {
    total_bytes: Option<u64>,
    /// The length of the longest line so far, which a shorter one has to cover.
    width: usize,
}

impl ProgressBar {
    /// `None` unless standard error is a terminal that can redraw a line.
    pub fn new(total_bytes: Option<u64>) -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        (io::stderr().is_terminal() && !is_dumb).then(|| Self { total_bytes, width: 0 })
    }

    pub fn show_reading(&mut self, bytes: u64, elapsed: Duration) {
        let line = match self.total_bytes.filter(|_| bytes > 0) {
            Some(total) => {
                let seconds_left = elapsed.as_secs_f64() * total.saturating_sub(bytes) as f64 / bytes as f64;
                format!(
                    "reading {} {}/{} MiB, {seconds_left:.0} s left",
                    bar(bytes, total),
                    bytes >> 20,
                    total >> 20
                )
            }
            None => format!("reading {} MiB", bytes >> 20),
        };
        self.draw(&line);
    }

    pub fn show_fitting(&mut self, done: u64, total: u64) {
        self.draw(&format!("fitting {} {}%", bar(done, total), 100 * done / total.max(1)));
    }

    fn draw(&mut self, line: &str) {
        self.width = self.width.max(line.len());
        // A terminal that has gone away is no reason to end the read.
        let _ = io::stderr().write_all(format!("\r{line:width$}\r", width = self.width).as_bytes());
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }
}

fn bar(done: u64, total: u64) -> String {
    let filled = (CELLS as f64 * done as f64 / total.max(1) as f64) as usize;
    format!("[{:-<CELLS$}]", "#".repeat(filled.min(CELLS)))
}
