//! Finding rocblas-bench, MIOpenDriver and our own command lines in a log. No shell ever sees them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, Subcommand};
use encoding_rs_io::DecodeReaderBytesBuilder;
use wavelane_blas::classic::Function;
use wavelane_dnn::find_db::{FindDb, Skipped};

use crate::commands::{blas, conv};
use crate::report::Report;
use crate::run::Run;

/// A longer line is read in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;
const MOST_COMMANDS: usize = 1_000_000;
/// Of the commands' words. Other text is not kept, so a log may be of any length.
const MOST_BYTES: usize = 1 << 30;
/// The flags that take no value.
const SWITCHES: [&str; 3] = ["--atomics_not_allowed", "--atomics_allowed", "--outofplace"];

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
enum Command {
    Blas(Box<blas::Flags>),
    #[command(flatten)]
    Conv(Box<conv::Command>),
}

/// A command of ours, and where the log has it.
pub struct Line {
    pub number: usize,
    /// The subcommand and its flags.
    pub words: Vec<String>,
}

#[derive(Default)]
pub struct CommandLog {
    pub lines: Vec<Line>,
    /// How often each operation that Wavelane has no command for comes.
    pub skipped: BTreeMap<String, usize>,
    kept_bytes: usize,
}

impl Line {
    /// Follows the options of `run`, and never the line's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        let first_line = |error: clap::Error| {
            let text = error.render().to_string();
            let cause =
                Vec::from_iter(text.lines().map(str::trim).take_while(|line| !line.is_empty()));
            anyhow!("{}", cause.join(" ").trim_start_matches("error: "))
        };
        let outcome = match Command::try_parse_from(&self.words).map_err(first_line) {
            Ok(Command::Blas(flags)) => flags.run_on(run),
            Ok(Command::Conv(command)) => command.run_on(run),
            Err(error) => Err(error),
        };
        outcome.with_context(|| format!("line {}", self.number))
    }

    /// The one result of a dry run.
    pub fn select_on(&self, run: &Run) -> Result<Report> {
        Report::merged(run.gather(|| self.run_on(run))?).context("a line with nothing to run")
    }
}

impl CommandLog {
    /// A file with no command line at all must be a find-db, whose keys then stand for commands.
    pub fn open(path: &Path) -> Result<Self> {
        let log = File::open(path)
            .and_then(Self::read)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if !log.lines.is_empty() || !log.skipped.is_empty() {
            return Ok(log);
        }
        let lack = format!("{} has no rocblas-bench or MIOpenDriver command line", path.display());
        // A pipe cannot be read a second time.
        ensure!(path.is_file(), lack);
        FindDb::open(path).map(Self::of_keys).context(lack + ", and is no find-db")
    }

    fn of_keys(find_db: FindDb) -> Self {
        let mut log = Self::default();
        for entry in find_db.entries {
            let words = entry.command_line().split(' ').skip(1).map(str::to_owned).collect();
            log.lines.push(Line { number: entry.line, words });
        }
        for Skipped { line, key, reason, .. } in find_db.skipped {
            log::warn!("skipping line {line}, {key}: {reason}");
            *log.skipped.entry("unusable keys".to_owned()).or_default() += 1;
        }
        log
    }

    pub fn read(text: impl Read) -> std::io::Result<Self> {
        let mut reader =
            BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(text));
        let (mut log, mut joined, mut bytes) = (Self::default(), String::new(), Vec::new());
        let (mut number, mut first_number) = (0, 1);
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
            for line in String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).split('\r') {
                number += 1;
                joined += line.trim_end();
                if joined.ends_with('\\') && joined.len() < LONGEST_LINE as usize {
                    joined.push(' ');
                } else {
                    log.add(
                        std::mem::replace(&mut first_number, number + 1),
                        &std::mem::take(&mut joined),
                    );
                }
            }
            bytes.clear();
            if log.lines.len() + log.skipped.len() > MOST_COMMANDS || log.kept_bytes > MOST_BYTES {
                return Err(std::io::Error::other(
                    "it has more than a million commands, or 1 GiB of them",
                ));
            }
        }
        log.add(first_number, &joined);
        Ok(log)
    }

    fn add(&mut self, number: usize, line: &str) {
        let tokens = line.split_whitespace().map(|token| token.replace(['"', '\'', '`', '\\'], ""));
        let mut tokens = tokens.filter(|token| !token.is_empty()).peekable();
        while let Some(token) = tokens.next() {
            let program = token.trim_end_matches(".exe");
            let subcommand = if program.ends_with("rocblas-bench") {
                Some("blas".to_owned())
            } else if program.ends_with("MIOpenDriver") {
                tokens.next_if(|word| word.starts_with(char::is_alphabetic))
            } else if program.ends_with("wavelane") {
                tokens.next_if(|word| word == "blas" || conv::Command::has_subcommand(word))
            } else {
                None
            };
            let Some(subcommand) = subcommand else { continue };

            let mut words = vec![subcommand];
            while let Some(flag) = tokens.next_if(|word| word.len() > 1 && word.starts_with('-')) {
                let is_list = flag.starts_with("--activation") || flag.contains("_strides");
                let flag = without_punctuation(&flag, is_list);
                let takes_value = !SWITCHES.contains(&&*flag) && !flag.contains('=');
                words.push(flag);
                let value = tokens.next_if(|_| takes_value);
                words.extend(value.map(|value| without_punctuation(&value, is_list)));
            }
            self.kept_bytes +=
                words.iter().map(|word| word.len() + size_of::<String>()).sum::<usize>();
            match foreign_operation(&words) {
                // Prose that only mentions the program.
                _ if words.len() == 1 => {}
                Some(operation) => *self.skipped.entry(operation.to_owned()).or_default() += 1,
                None => self.lines.push(Line { number, words }),
            }
        }
    }

    /// A sentence that counts the skipped operations.
    pub fn skipped_summary(&self) -> String {
        let each =
            Vec::from_iter(self.skipped.iter().map(|(name, count)| format!("{count} {name}")));
        let detail =
            if each.is_empty() { String::new() } else { format!(" ({})", each.join(", ")) };
        format!("skipped {}{detail}", self.skipped.values().sum::<usize>())
    }
}

/// Drops what a shell, a table or a JSON string puts after a command's last word.
fn without_punctuation(word: &str, is_list: bool) -> String {
    let ends = |mark: char| ";)]}|>&".contains(mark) || (mark == ',' && !is_list);
    word.split(ends).next().unwrap_or(word).trim_end_matches(',').to_owned()
}

fn foreign_operation(words: &[String]) -> Option<&str> {
    if words[0] != "blas" {
        return (!conv::Command::has_subcommand(&words[0])).then_some(&words[0]);
    }
    let named = words.windows(2).rfind(|pair| ["-f", "--function"].contains(&&*pair[0]))?;
    named[1].parse::<Function>().is_err().then_some(&named[1])
}
