//! Tells from its first lines whether a file is a trace, or one of the exports of a trace.

use super::{Lines, ReadError, record};

pub const CSV: &str = "this is a CSV export, which is for spreadsheets and cannot be read back; give the \
                       recording that it came from, or export that as JSON or JSON Lines";
/// Some of the columns of a CSV export, which quotes their names. A spreadsheet may have saved it without.
const CSV_COLUMNS: [&str; 8] = ["v", "kind", "run_id", "name", "ts", "duration_ms", "model", "cost_usd"];

#[derive(PartialEq, Eq)]
pub enum FileStart {
    /// A trace record on each line, which says nothing of what may come later.
    Records,
    Csv,
    Other,
}

/// Leaves the lines unread. Those of a JSON export, which is a list with a record on each line, then come
/// without the list's punctuation, so that it may be of any size.
pub fn of(lines: &mut Lines<'_>) -> Result<FileStart, ReadError> {
    let Some(first) = lines.look_ahead(0)? else { return Ok(FileStart::Other) };
    if record::is_record(first) {
        return Ok(FileStart::Records);
    }
    if is_csv_header(first) {
        return Ok(FileStart::Csv);
    }
    let opens_list = first == "[";
    let mut has_record = |place, comma: &str| {
        let line = lines.look_ahead(place)?;
        Ok(line.is_some_and(|line| record::is_record(line.strip_suffix(comma).unwrap_or(line))))
    };
    if opens_list && has_record(1, ",")? {
        lines.is_list = true;
        return Ok(FileStart::Records);
    }
    // No document has two values in a row, so the first line is torn or stands alone.
    Ok(if has_record(1, "")? && has_record(2, "")? { FileStart::Records } else { FileStart::Other })
}

fn is_csv_header(line: &str) -> bool {
    let cells = || line.split([',', ';']).map(|cell| cell.trim_matches('"'));
    let is_name = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    cells().all(is_name) && cells().filter(|cell| CSV_COLUMNS.contains(cell)).count() >= 2
}
