//! The defaults that the environment supplies. MIOpen's variables count where ours are unset.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use parking_lot::Mutex;
use wavelane_kcache::select::{Accuracy, Effort, Find, Policy, Reuse};

use crate::{Result, Search};

/// The time that MIOpen's `TRUST_VERIFY` mode has for one problem.
const VERIFY_BUDGET: Duration = Duration::from_secs(10);

/// Each variable switches off these solvers.
const SWITCHES: [(&str, &[&str]); 6] = [
    ("MIOPEN_DEBUG_CONV_DIRECT", &["direct"]),
    ("MIOPEN_DEBUG_CONV_GEMM", &["gemm"]),
    ("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", &["implicit-gemm"]),
    ("MIOPEN_DEBUG_CONV_WINOGRAD", &["winograd"]),
    ("MIOPEN_DEBUG_CONV_FFT", &["fft"]),
    (
        "MIOPEN_DEBUG_OPENCL_CONVOLUTIONS",
        &["direct/1x1", "direct/3x3", "direct/depthwise", "direct/large-filter"],
    ),
];

/// A solver of MIOpen's stands for the family of the first of these that its name holds.
const MIOPEN_SOLVERS: [(&str, &str); 9] = [
    ("Wino", "winograd"),
    ("ImplicitGemm", "implicit-gemm"),
    ("Igemm", "implicit-gemm"),
    ("Gemm", "gemm"),
    ("FFT", "fft"),
    ("Naive", "direct"),
    ("Direct", "direct"),
    ("ConvAsm", "direct"),
    ("ConvOcl", "direct"),
];

pub(crate) struct Settings {
    pub policy: Policy,
    pub find_mode: Find,
    pub search: Search,
    pub command_log: Option<fn(&str)>,
}

struct Environment<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Environment<'_> {
    /// Parses the first of these variables that is set.
    fn parse<T>(
        &self,
        names: &[&'static str],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let set =
            |&name: &&'static str| Some((name, self.0(name).filter(|text| !text.is_empty())?));
        let Some((variable, value)) = names.iter().find_map(set) else { return Ok(None) };
        let reason = || format!("{value:?} is not {expected}");
        let parsed = value.to_str().map(str::trim).and_then(parse);
        Ok(Some(parsed.ok_or_else(|| wavelane_hal::Error::Setting { variable, reason: reason() })?))
    }

    /// As [`parse`](Self::parse), for our variable and then MIOpen's. MIOpen goes on past some values
    /// that mean nothing here, and so do we.
    fn parse_either<T>(
        &self,
        [ours, theirs]: [&'static str; 2],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
        miopen_accepts: fn(&str) -> bool,
    ) -> Result<Option<T>> {
        static WARNED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
        if let Some(found) = self.parse(&[ours], expected, &parse)? {
            return Ok(Some(found));
        }
        self.parse(&[theirs], expected, parse).or_else(|error| {
            let value = self.0(theirs).unwrap_or_default();
            if !miopen_accepts(value.to_string_lossy().trim()) {
                return Err(error);
            }
            let mut warned = WARNED.lock();
            if !warned.contains(&theirs) {
                warned.push(theirs);
                log::warn!("{error}; going on without it");
            }
            Ok(None)
        })
    }

    fn switch(&self, names: &[&'static str]) -> Result<Option<bool>> {
        self.parse(names, "0 or 1", |text| match &*text.to_ascii_lowercase() {
            "0" | "off" | "no" | "false" | "disable" | "disabled" => Some(false),
            "1" | "on" | "yes" | "true" | "enable" | "enabled" => Some(true),
            _ => None,
        })
    }

    fn is_off(&self, name: &'static str) -> Result<bool> {
        Ok(self.switch(&[name])? == Some(false))
    }

    fn policy(&self) -> Result<Policy> {
        let mut policy = Policy::new()
            .architecture_specific(!self.is_off("MIOPEN_DEBUG_GCN_ASM_KERNELS")?)
            .bundles(!self.is_off("MIOPEN_DEBUG_AMD_ROCM_PRECOMPILED_BINARIES")?)
            .user_records(self.switch(&["MIOPEN_DEBUG_DISABLE_USER_DB"])? != Some(true))
            .installed_records(self.switch(&["MIOPEN_DEBUG_DISABLE_SYSTEM_DB"])? != Some(true));
        let names = ["WAVELANE_CONV_SOLVER", "MIOPEN_DEBUG_FIND_ONLY_SOLVER"];
        let either =
            |text: &str| text.split_terminator(';').map(str::trim).map(solver_name).collect();
        // We cannot tell which of the other names and ids are MIOpen's.
        let allowed =
            self.parse_either(names, "the name of a solver or a family", either, |_| true)?;
        if let Some(allowed) = allowed {
            policy = only_these(policy, allowed);
        }
        let list = |text: &str| text.split(',').map(solver_name).collect::<Option<Vec<_>>>();
        if let Some(names) = self.parse(&["WAVELANE_CONV_EXCLUDE"], "a list of solvers", list)? {
            return Ok(names.iter().fold(policy, |policy, name| policy.exclude(name)));
        }
        for (variable, solvers) in SWITCHES {
            if self.is_off(variable)? {
                policy = solvers.iter().fold(policy, |policy, name| policy.exclude(name));
            }
        }
        Ok(policy)
    }
}

fn is_under(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A policy can name one solver or family. Several are what remains when the others are excluded.
fn only_these(policy: Policy, names: BTreeSet<String>) -> Policy {
    if let [name] = Vec::from_iter(&names)[..] {
        return policy.only(name);
    }
    let is_named =
        |solver: &str| names.iter().any(|it| is_under(solver, it) || is_under(it, solver));
    let others = crate::solvers::ALL.iter().map(|solver| solver.name()).filter(|it| !is_named(it));
    let policy = others.fold(policy, Policy::exclude);
    if is_named("winograd") || is_named("fft") {
        policy.accuracy(Accuracy::Normwise)
    } else {
        policy
    }
}

fn starts_as_a_number(text: &str) -> bool {
    text.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit())
}

/// One of our names, or our family for one of MIOpen's.
fn solver_name(text: &str) -> Option<String> {
    let mut ours = crate::solvers::ALL.iter().map(|solver| solver.name());
    if ours.any(|name| is_under(name, text) || is_under(text, name)) {
        return Some(text.to_owned());
    }
    MIOPEN_SOLVERS.iter().find(|(part, _)| text.contains(part)).map(|&(_, family)| family.into())
}

fn find_mode(text: &str) -> Option<Find> {
    let mode = |reuse, effort| Find::new().reuse(reuse).effort(effort);
    Some(match &*text.to_ascii_uppercase() {
        "1" | "NORMAL" => mode(Reuse::Nothing, Effort::Generic),
        "2" | "FAST" => mode(Reuse::AllRecords, Effort::Estimate),
        "3" | "HYBRID" => mode(Reuse::AllRecords, Effort::Full),
        // MIOpen has retired the fourth.
        "4" | "FAST_HYBRID" | "5" | "DYNAMIC_HYBRID" => usual_find_mode(),
        "6" | "TRUST_VERIFY" => mode(Reuse::UserRecords, Effort::Full).budget(VERIFY_BUDGET),
        "7" | "TRUST_VERIFY_FULL" => mode(Reuse::UserRecords, Effort::Full),
        _ => return None,
    })
}

fn usual_find_mode() -> Find {
    Find::new().reuse(Reuse::AllRecords).effort(Effort::Generic)
}

fn enforce(text: &str, mode: Find) -> Option<(Search, Find)> {
    Some(match &*text.to_ascii_uppercase() {
        "1" | "NONE" => (Search::OnRequest, mode),
        "2" | "DB_UPDATE" => (Search::OnRequest, mode.reuse(Reuse::Nothing)),
        "3" | "SEARCH" => (Search::WhereUnknown, mode.effort(Effort::Full)),
        "4" | "SEARCH_DB_UPDATE" => {
            (Search::Always, mode.effort(Effort::Full).reuse(Reuse::Nothing))
        }
        "5" | "DB_CLEAN" => (Search::Forget, mode.effort(Effort::Estimate)),
        _ => return None,
    })
}

fn log_to_standard_error(line: &str) {
    // One write keeps the lines of several threads apart. A closed stream must not fail the call.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Settings {
    pub fn read(variable: &dyn Fn(&str) -> Option<OsString>) -> Result<Self> {
        let environment = Environment(variable);
        let modes = "NORMAL, FAST, HYBRID, DYNAMIC_HYBRID, TRUST_VERIFY or TRUST_VERIFY_FULL";
        let mode = environment.parse_either(
            ["WAVELANE_FIND_MODE", "MIOPEN_FIND_MODE"],
            modes,
            find_mode,
            starts_as_a_number,
        )?;
        let mode = mode.unwrap_or_else(usual_find_mode);
        let enforced = environment.parse_either(
            ["WAVELANE_FIND_ENFORCE", "MIOPEN_FIND_ENFORCE"],
            "NONE, DB_UPDATE, SEARCH, SEARCH_DB_UPDATE or DB_CLEAN",
            |text| enforce(text, mode),
            starts_as_a_number,
        )?;
        let (search, find_mode) = enforced.unwrap_or((Search::OnRequest, mode));
        let logs = environment.switch(&["WAVELANE_CONV_LOG", "MIOPEN_ENABLE_LOGGING_CMD"])?;
        let command_log = (logs == Some(true)).then_some(log_to_standard_error as fn(&str));
        Ok(Self { policy: environment.policy()?, find_mode, search, command_log })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::read(&|name| variables.iter().find(|(set, _)| *set == name).map(|v| v.1.into()))
    }

    #[test]
    fn an_empty_environment_gives_the_defaults() {
        let settings = read(&[("MIOPEN_FIND_MODE", "")]).unwrap();
        assert_eq!((settings.policy, settings.search), (Policy::new(), Search::OnRequest));
        assert!(settings.find_mode == usual_find_mode() && settings.command_log.is_none());
    }

    #[test]
    fn miopens_switches_shape_the_policy() {
        for (variable, value, policy) in [
            ("MIOPEN_DEBUG_CONV_WINOGRAD", "0", Policy::new().exclude("winograd")),
            ("MIOPEN_DEBUG_CONV_GEMM", "1", Policy::new()),
            ("MIOPEN_DEBUG_GCN_ASM_KERNELS", "off", Policy::new().architecture_specific(false)),
            ("MIOPEN_DEBUG_AMD_ROCM_PRECOMPILED_BINARIES", "0", Policy::new().bundles(false)),
            (
                "MIOPEN_DEBUG_FIND_ONLY_SOLVER",
                "direct/general",
                Policy::new().only("direct/general"),
            ),
            ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "GemmFwdRest", Policy::new().only("gemm")),
        ] {
            assert_eq!(read(&[(variable, value)]).unwrap().policy, policy, "{variable}={value}");
        }
    }

    #[test]
    fn ours_outrank_miopens_and_enforcing_changes_the_mode() {
        let fast = read(&[("WAVELANE_FIND_MODE", "fast"), ("MIOPEN_FIND_MODE", "1")]).unwrap();
        assert_eq!(fast.find_mode, Find::new().reuse(Reuse::AllRecords).effort(Effort::Estimate));
        let always = read(&[("MIOPEN_FIND_ENFORCE", "4")]).unwrap();
        assert_eq!((always.search, always.find_mode), (Search::Always, Find::new()));
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for (variable, value) in [
            ("WAVELANE_FIND_MODE", "9"),
            ("MIOPEN_FIND_ENFORCE", "often"),
            ("MIOPEN_DEBUG_CONV_FFT", "2"),
            ("WAVELANE_CONV_SOLVER", "85"),
            ("WAVELANE_CONV_EXCLUDE", "direct,abacus"),
        ] {
            let error = read(&[(variable, value)]).err().unwrap().to_string();
            assert!(error.starts_with(variable) && error.contains(value), "{error}");
        }
    }
}
