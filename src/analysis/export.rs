//! Recordings as trace records, as JSON, JSON Lines or CSV.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::runs::{Formats, Runs};
use crate::recordings::{Damages, Input, Kind, ProgressListener, Raw, ReadError, Record, read_traces};

const CHUNK_BYTES: usize = 256 << 10;
/// Holds the fields that have no column, as one JSON object.
const EXTRA: &str = "extra";
const COLUMNS: &str = "v service session_id kind phase trace_id run_id span_id parent_id name ts duration_ms step \
                       model cost_usd usage data result error extra";
/// These may hold any value, so they are always JSON: the text "1" stays apart from the number.
const JSON_COLUMNS: [&str; 4] = ["usage", "data", "result", "error"];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Jsonl,
    /// With these columns, if not the usual ones.
    Csv(Option<Vec<String>>),
}

#[derive(Serialize)]
pub struct Exported {
    records: u64,
    formats: Formats,
    /// Columns that were asked for, and that neither the format nor any record has.
    unknown_columns: Vec<String>,
    damaged: Damages,
}

/// Hands `write` whole records, many at a time.
pub fn export(
    inputs: &[Input],
    listener: &mut dyn ProgressListener,
    format: &Format,
    mut write: impl FnMut(&str) -> Result<(), ReadError> + Send,
) -> Result<Exported, ReadError> {
    let mut out = String::new();
    let mut csv = match format {
        Format::Csv(columns) => Some(CsvWriter::new(columns.as_deref(), &mut out)),
        _ => None,
    };
    let (mut records, mut runs, mut formats) = (0, Runs::default(), Formats::default());
    let damaged = read_traces(inputs, listener, |record, _| {
        match (&mut csv, format) {
            (Some(csv), _) => csv.add(record, &mut out),
            (None, Format::Json) => {
                out.extend([if records == 0 { "[\n" } else { ",\n" }, &strict(record.text)])
            }
            (None, _) => out.extend([record.text, "\n"]),
        }
        records += 1;
        if record.kind != Kind::Meta {
            runs.of(record)?.note_origin(record);
        }
        if out.len() >= CHUNK_BYTES {
            write(&out)?;
            out.clear();
        }
        Ok(())
    })?;
    if let Format::Json = format {
        out.push_str(if records == 0 { "[]\n" } else { "\n]\n" });
    }
    write(&out)?;
    runs.finish(listener, |run| formats.add(&run))?;
    let unknown = |(column, known): (String, bool)| (!known).then_some(column);
    let unknown_columns = csv.into_iter().flat_map(|csv| csv.columns).filter_map(unknown).collect();
    Ok(Exported { records, formats, unknown_columns, damaged })
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. They become text, as they do in our own traces.
fn strict(json: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#).expect("the pattern is valid"));
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    TOKEN.replace_all(json, |token: &Captures<'_>| match &token[0] {
        text if text.starts_with('"') => text.to_owned(),
        number => format!("\"{number}\""),
    })
}

struct CsvWriter {
    /// Each with whether it is known to be a field.
    columns: Vec<(String, bool)>,
}

impl CsvWriter {
    fn new(columns: Option<&[String]>, out: &mut String) -> Self {
        let usual = || COLUMNS.split(' ').map(str::to_owned).collect();
        let known = |column: String| {
            let known = COLUMNS.split(' ').any(|usual| usual == column);
            (column, known)
        };
        let columns: Vec<_> = columns.map_or_else(usual, <[_]>::to_vec).into_iter().map(known).collect();
        row(out, columns.iter(), |out, (column, _)| text_cell(out, column));
        Self { columns }
    }

    fn add(&mut self, record: &Record<'_>, out: &mut String) {
        let (mut cells, mut extra) = (vec![Raw::NULL; self.columns.len()], String::new());
        record.json.for_each(|key, value| {
            match self.columns.iter().position(|(column, _)| column == key).filter(|_| key != EXTRA) {
                Some(place) => (cells[place], self.columns[place].1) = (value, true),
                None => {
                    let key = serde_json::Value::from(key).to_string();
                    extra.extend([if extra.is_empty() { "{" } else { "," }, &key, ":", value.text()]);
                }
            }
        });
        if !extra.is_empty() {
            extra.push('}');
        }
        row(out, self.columns.iter().zip(cells), |out, ((column, _), value)| match () {
            () if column == EXTRA => text_cell(out, &strict(&extra)),
            () if value.is_null() => out.push_str(if self.columns.len() == 1 { "\"\"" } else { "" }),
            () if value.as_f64().is_some_and(f64::is_finite) => out.push_str(value.text()),
            () if JSON_COLUMNS.contains(&column.as_str()) => text_cell(out, &strict(value.text())),
            () => text_cell(out, &value.to_text()),
        });
    }
}

fn row<T>(out: &mut String, cells: impl Iterator<Item = T>, mut write: impl FnMut(&mut String, T)) {
    for (place, cell) in cells.enumerate() {
        if place > 0 {
            out.push(',');
        }
        write(out, cell);
    }
    out.push_str("\r\n");
}

/// A spreadsheet would run text that starts like a formula, so that gets an apostrophe. So does text that
/// starts with one, so that taking one off always gives the original.
fn text_cell(out: &mut String, text: &str) {
    let is_risky =
        text.starts_with(['\'', '\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    out.extend(["\"", if is_risky { "'" } else { "" }, &text.replace('"', "\"\""), "\""]);
}
