//! Finding the vendors' command lines and our own in a log. No shell ever sees them.

mod gemm_types;
mod hipblaslt;
mod words;
mod yaml;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, Subcommand};
use encoding_rs_io::DecodeReaderBytesBuilder;
use wavelane_blas::classic::{Batching, Function};
use wavelane_dnn::find_db::{FindDb, Skipped};

use crate::commands::{blas, conv};
use crate::report::Report;
use crate::run::Run;
use gemm_types::GemmTypes;
use words::{Flag, value_of};

/// A longer line is read in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;
const MOST_COMMANDS: usize = 1_000_000;
/// Of the commands' words. Other text is not kept, so a log may be of any length.
const MOST_BYTES: usize = 1 << 30;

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
        let lack = format!(
            "{} has no rocblas-bench, hipblaslt-bench or MIOpenDriver command line, nor their YAML",
            path.display()
        );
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
            log.skip("unusable keys".to_owned());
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
                if goes_on(&joined) && joined.len() < LONGEST_LINE as usize {
                    joined.truncate(joined.trim_end_matches('^').len());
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
        if yaml::is_entry(line) {
            return self.add_blas(number, yaml::translate(line));
        }
        // rocBLAS has logged rot without a space before its first flag, and gemmt under a macro's name.
        let line = line.replace("-f rot", " -f rot").replace("ROCBLAS_API_BENCH", "rocblas-bench");
        let (tokens, is_from_miopen) = (words::tokens(&line), line.contains("[LogCmd"));
        let mut tokens = tokens.iter().map(String::as_str).peekable();
        while let Some(token) = tokens.next() {
            let Some(program) = Program::named(token) else { continue };
            let subcommand = match program {
                Program::RocblasBench | Program::HipblasltBench => Some("blas"),
                Program::MiopenDriver => {
                    tokens.next_if(|word| word.starts_with(char::is_alphabetic))
                }
                Program::Wavelane => {
                    tokens.next_if(|&word| word == "blas" || conv::Command::has_subcommand(word))
                }
            };
            let Some(subcommand) = subcommand else { continue };
            let mut flags = words::flags(&mut tokens);
            if flags.is_empty() {
                // Prose that only mentions the program.
            } else if program == Program::HipblasltBench {
                self.add_blas(number, hipblaslt::translate(flags));
            } else if subcommand == "blas" {
                self.add_blas(number, Ok(flags));
            } else if conv::Command::has_subcommand(subcommand) {
                flags.extend(is_from_miopen.then(|| Flag { name: "--logged".into(), value: None }));
                self.keep(number, subcommand, flags);
            } else {
                self.skip(subcommand.to_owned());
            }
        }
    }

    fn add_blas(&mut self, number: usize, flags: Result<Vec<Flag>, String>) {
        let known = flags.and_then(|flags| match value_of(&flags, &["-f", "--function"]) {
            Some(name) if name.parse::<Function>().is_err() => Err(name.to_owned()),
            // It has more pairs of types than we multiply.
            Some(name) if name.ends_with("_ex3") => {
                let types = GemmTypes::of(&flags, "s");
                let is_ours = types.function(Batching::Single).is_some_and(Function::is_of_fp8);
                if is_ours { Ok(flags) } else { Err(format!("{name} of {types}")) }
            }
            _ => Ok(flags),
        });
        match known {
            Ok(flags) => self.keep(number, "blas", flags),
            Err(operation) => self.skip(operation),
        }
    }

    fn keep(&mut self, number: usize, subcommand: &str, flags: Vec<Flag>) {
        let flags = flags.into_iter().map(Flag::word);
        let words = Vec::from_iter([subcommand.to_owned()].into_iter().chain(flags));
        self.kept_bytes += words.iter().map(|word| word.len() + size_of::<String>()).sum::<usize>();
        self.lines.push(Line { number, words });
    }

    fn skip(&mut self, operation: String) {
        if !self.skipped.contains_key(&operation) {
            self.kept_bytes += operation.len();
        }
        *self.skipped.entry(operation).or_default() += 1;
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

#[derive(Clone, Copy, PartialEq)]
enum Program {
    RocblasBench,
    HipblasltBench,
    MiopenDriver,
    Wavelane,
}

impl Program {
    fn named(token: &str) -> Option<Self> {
        let path = token.trim_end_matches(',').trim_end_matches(".exe");
        let programs = [
            ("rocblas-bench", Self::RocblasBench),
            ("hipblaslt-bench", Self::HipblasltBench),
            ("MIOpenDriver", Self::MiopenDriver),
            ("wavelane", Self::Wavelane),
        ];
        programs.into_iter().find(|(name, _)| path.ends_with(name)).map(|found| found.1)
    }
}

/// Whether the next line belongs to this one: in sh, PowerShell or cmd, or in an open YAML entry.
fn goes_on(line: &str) -> bool {
    let is_entry = line.get(..16).unwrap_or(line).trim_start().starts_with("- {");
    ["\\", " `", " ^"].iter().any(|mark| line.ends_with(mark))
        || (is_entry && line.ends_with([',', '{']) && !line.ends_with("},"))
}
