//! Taking a command's flags from the text around them.

use std::collections::HashSet;
use std::iter::Peekable;
use std::sync::LazyLock;

use clap::CommandFactory;

use super::{Command, Program, hipblaslt};

/// What ends a command in a shell, a table or a JSON string.
const ENDS: [char; 7] = [';', ')', ']', '}', '|', '>', '&'];
/// With those that a word processor puts in a hyphen's place, so that their flags are refused.
const DASHES: [char; 6] = ['-', '‐', '‑', '–', '—', '−'];

/// The long flags that need no value.
static SWITCHES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut command = Command::command();
    command.build();
    let arguments = command.get_subcommands().flat_map(clap::Command::get_arguments);
    let ours = arguments.filter(|flag| flag.get_num_args().is_some_and(|n| n.min_values() == 0));
    let names = ours.filter_map(clap::Arg::get_long_and_visible_aliases).flatten();
    names.chain(hipblaslt::SWITCHES.split(' ')).map(|name| format!("--{name}")).collect()
});

pub struct Flag {
    /// With its dashes.
    pub name: String,
    pub value: Option<String>,
}

impl Flag {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: Some(value.to_owned()) }
    }

    pub fn word(self) -> String {
        self.value.map_or(self.name.clone(), |value| format!("{}={value}", self.name))
    }
}

/// The value of the last flag with one of these names.
pub fn value_of<'a>(flags: &'a [Flag], names: &[&str]) -> Option<&'a str> {
    flags.iter().rfind(|flag| names.contains(&&*flag.name))?.value.as_deref()
}

pub fn tokens(line: &str) -> Vec<String> {
    let tokens = line.split_whitespace().map(|token| token.replace(['"', '\'', '`', '\\'], ""));
    tokens.filter(|token| !token.is_empty()).collect()
}

fn is_flag(token: &str) -> bool {
    let Some(rest) = token.strip_prefix(DASHES).filter(|rest| !rest.is_empty()) else {
        return false;
    };
    !rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') && rest.parse::<f64>().is_err()
}

/// Takes flags up to the command's end. What would cut it short unnoticed stays, to be refused.
pub fn flags<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str> + Clone>) -> Vec<Flag> {
    let mut flags = Vec::new();
    loop {
        let is_stray = |token: &str, mut rest: Peekable<_>| {
            token.chars().all(|c| c.is_alphanumeric() || c == '.')
                && Program::named(token).is_none()
                && Iterator::nth(&mut rest, 1).is_some_and(is_flag)
        };
        let rest = tokens.clone();
        let Some(token) =
            tokens.next_if(|token| is_flag(token) || (!flags.is_empty() && is_stray(token, rest)))
        else {
            return flags;
        };
        let (name, mut value) = token.split_once('=').map_or((token, None), |(n, v)| (n, Some(v)));
        // MIOpenDriver has a flag `-&`.
        let (name, mut has_ended) = if name == "-&" { (name, false) } else { before_end(name) };
        let name = name.split(',').next().unwrap_or(name);
        if value.is_none() && !has_ended && is_flag(name) {
            let is_switch = SWITCHES.contains(name);
            let is_truth = |word| ["0", "1", "false", "true"].contains(&before_end(word).0);
            value = tokens.next_if(|next| if is_switch { is_truth(next) } else { !is_flag(next) });
        }
        let value = value.map(|value| {
            let (value, ends) = before_end(value);
            has_ended |= ends;
            let is_last = has_ended || !tokens.peek().is_some_and(|next| is_flag(next));
            let value = value.trim_end_matches(',');
            if is_last { without_columns(name, value) } else { value }.to_owned()
        });
        flags.push(Flag { name: name.to_owned(), value });
        if has_ended {
            return flags;
        }
    }
}

fn before_end(word: &str) -> (&str, bool) {
    word.split_once(ENDS).map_or((word, false), |(before, _)| (before, true))
}

/// Drops a table's further columns, unless the comma may be a list's or a number's own.
fn without_columns<'a>(flag: &str, value: &'a str) -> &'a str {
    let Some((first, rest)) = value.split_once(',') else { return value };
    let is_list = flag == "--activation" || flag.ends_with("_strides");
    let next = rest.split(',').next().unwrap_or(rest);
    let is_real = flag.starts_with("--alpha") || flag.starts_with("--beta");
    let may_go_on = next.bytes().all(|byte| byte.is_ascii_digit())
        && if is_real { !first.contains('.') } else { next.len() == 3 && first.len() <= 3 };
    if is_list || may_go_on { value } else { first }
}
