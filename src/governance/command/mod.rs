//! Distinguishes commands that only read from all others. Nothing here runs a command.

mod programs;
pub mod syntax;

use std::sync::LazyLock;

use programs::{FIND_ALONE, FIND_VALUED, GIT, Operands, PROGRAMS, Program};
use regex::Regex;
use syntax::{Command, Pipeline};

const MAX_COMMAND_BYTES: usize = 64 << 10;
/// The commands of a pipeline all run at once.
const MAX_COMMANDS: usize = 64;

/// How to run a command that only reads.
pub struct Inspection {
    pub argv: Vec<String>,
    /// Every word that the program could open as a file.
    pub paths: Vec<String>,
}

/// The pipelines of a line whose commands all only read, as far as its text can tell.
///
/// What a glob stands for is not known yet, so each command must pass `inspection` again once it is.
pub fn reading_line(line: &str) -> Option<Vec<Pipeline>> {
    if line.len() > MAX_COMMAND_BYTES {
        return None;
    }
    let pipelines = syntax::parse(line)?;
    let count: usize = pipelines.iter().map(|pipeline| pipeline.commands.len()).sum();
    let only_reads = |pipeline: &Pipeline| {
        pipeline.commands.iter().all(|command| may_only_read(command, pipeline.commands.len() > 1))
    };
    (count <= MAX_COMMANDS && pipelines.iter().all(only_reads)).then_some(pipelines)
}

fn may_only_read(command: &Command, is_piped: bool) -> bool {
    let passes = |matches: usize| {
        let words = command.words.iter().flat_map(|word| {
            std::iter::repeat_n(word.text.as_str(), if word.is_glob() { matches } else { 1 })
        });
        inspection(&owned(words)).is_some()
    };
    match command.words.first().map(|name| name.text.as_str()) {
        // Shells disagree on whether a `cd` in a pipeline lasts.
        Some("cd") => !is_piped && passes(1),
        // `uniq` would write to a glob's second match.
        Some("uniq") => passes(1) && passes(2),
        _ => passes(1),
    }
}

/// `None` unless the allow-list accounts for every word of one command.
pub fn inspection(words: &[String]) -> Option<Inspection> {
    let (name, rest) = words.split_first()?;
    let verbatim = |paths: &[String]| Inspection { argv: words.to_vec(), paths: paths.to_vec() };
    match name.as_str() {
        "cd" => matches!(rest, [path] if !path.is_empty() && !path.starts_with('-')).then(|| verbatim(rest)),
        "echo" => echoes_as_a_shell_does(rest).then(|| verbatim(&[])),
        "true" | "false" => rest.is_empty().then(|| verbatim(&[])),
        "find" => find(rest),
        "git" => git(rest),
        _ => {
            let program = named(PROGRAMS, name)?;
            let Parsed { flags, operands, paths, .. } = parse(program, rest)?;
            // Flags go first and `--` ends them, since BSD's programs would open a late flag's value as a file.
            let argv = [name.as_str()].into_iter().chain(program.forced.iter().copied());
            Some(Inspection { argv: owned(argv.chain(flags).chain(["--"]).chain(operands)), paths })
        }
    }
}

#[derive(Default)]
struct Parsed<'a> {
    /// With their values, as they were written.
    flags: Vec<&'a str>,
    operands: Vec<&'a str>,
    paths: Vec<String>,
    has_dashed_value: bool,
}

fn parse<'a>(program: &Program, words: &'a [String]) -> Option<Parsed<'a>> {
    let mut parsed = Parsed::default();
    let mut needs_pattern = true;
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if word == "--" {
            parsed.operands.extend(words.by_ref());
        } else if word == "-" || !word.starts_with('-') {
            parsed.operands.push(word);
        } else {
            let (name, value_follows) = match word.strip_prefix("--") {
                Some(long) => long_flag(program, long)?,
                None => short_flags(program, &word[1..])?,
            };
            needs_pattern &= !matches!(name, "e" | "regexp" | "files");
            parsed.flags.push(word);
            if value_follows {
                let value = words.next()?;
                parsed.has_dashed_value |= value.starts_with('-');
                parsed.flags.push(value);
            }
        }
    }
    let paths = match program.operands {
        Operands::Paths => &parsed.operands[..],
        Operands::AtMost(most) => (parsed.operands.len() <= most).then_some(&parsed.operands[..])?,
        Operands::Text => &[],
        Operands::PatternThenPaths => parsed.operands.get(usize::from(needs_pattern)..)?,
        Operands::ScriptThenPaths => {
            parsed.operands.split_first().filter(|(script, _)| only_prints(script))?.1
        }
    };
    parsed.paths = owned(paths.iter().copied());
    Some(parsed)
}

/// The flag's name, and whether the next word is its value.
fn long_flag<'a>(program: &Program, word: &'a str) -> Option<(&'a str, bool)> {
    let (name, has_value) = word.split_once('=').map_or((word, false), |(name, _)| (name, true));
    let mut allowed = program.long.iter().flat_map(|group| group.split_ascii_whitespace());
    allowed.find_map(|flag| match flag.strip_prefix(name)? {
        "" if !has_value => Some((name, false)),
        "?" => Some((name, false)),
        "=" => Some((name, !has_value)),
        _ => None,
    })
}

/// The flag of a cluster that takes a value, if one does, and whether that value is the next word.
fn short_flags<'a>(program: &Program, cluster: &'a str) -> Option<(&'a str, bool)> {
    if program.switches.contains('0') && cluster.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(("", false));
    }
    match cluster.char_indices().find(|&(_, flag)| !program.switches.contains(flag)) {
        None => Some(("", false)),
        Some((at, flag)) => {
            let is_last = at + 1 == cluster.len();
            (program.valued.contains(flag) && (is_last || program.joins_values))
                .then(|| (&cluster[at..=at], is_last))
        }
    }
}

/// Whether a sed script is nothing but `p`, `q` and `=` at lines, ranges and plain patterns.
fn only_prints(script: &str) -> bool {
    static PRINTS: LazyLock<Regex> = LazyLock::new(|| {
        // No brackets: seds disagree on whether a slash between them ends the pattern.
        let address = r"(\+?[0-9]+|\$|/([^/\\\[\n]|\\[().*/])+/)";
        let command = format!("({address}(, ?{address})?)? ?[pq=]");
        Regex::new(&format!("^{command}(; ?{command})*;?$")).expect("the pattern is valid")
    });
    PRINTS.is_match(script)
}

/// The program knows two more flags than the builtin, and other escapes.
fn echoes_as_a_shell_does(words: &[String]) -> bool {
    let has_escapes = words.iter().take_while(|word| word.starts_with('-')).any(|flag| flag.contains('e'));
    let is_common = |word: &String| word.split('\\').skip(1).all(|escape| escape.starts_with(['n', 't']));
    !matches!(words, [only] if only == "--help" || only == "--version")
        && (!has_escapes || words.iter().all(is_common))
}

fn git(words: &[String]) -> Option<Inspection> {
    let skipped = words.iter().take_while(|word| *word == "--no-pager").count();
    let (name, rest) = words[skipped..].split_first()?;
    let program = named(GIT, name)?;
    // Some values are optional to git, which would then read the next word as a flag.
    let mut parsed = parse(program, rest).filter(|parsed| !parsed.has_dashed_value)?;
    // `blame` moves a word from after `--` to before it.
    if parsed.operands.iter().any(|operand| operand.starts_with('-')) {
        return None;
    }
    if name == "diff" {
        // For the same reason a value may be read as a path, and `diff` accepts those of any directory.
        parsed.paths.extend(owned(parsed.flags.iter().copied().filter(|word| !word.starts_with('-'))));
    }
    let argv = ["git", name].into_iter().chain(program.forced.iter().copied());
    Some(Inspection { argv: owned(argv.chain(rest.iter().map(String::as_str))), paths: parsed.paths })
}

fn find(words: &[String]) -> Option<Inspection> {
    let roots = words.iter().take_while(|word| !word.starts_with('-') && !lists(FIND_ALONE, word)).count();
    let mut paths = if roots == 0 { vec![".".to_owned()] } else { words[..roots].to_vec() };
    let argv = [&["find".to_owned()], &paths[..], &words[roots..]].concat();
    let mut expression = words[roots..].iter();
    while let Some(word) = expression.next() {
        if word == "-newer" {
            paths.push(expression.next()?.clone());
        } else if lists(FIND_VALUED, word) {
            expression.next()?;
        } else if !lists(FIND_ALONE, word) {
            return None;
        }
    }
    Some(Inspection { argv, paths })
}

fn named(table: &'static [Program], name: &str) -> Option<&'static Program> {
    table.iter().find(|program| lists(program.names, name))
}

fn lists(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

fn owned<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    words.map(str::to_owned).collect()
}
