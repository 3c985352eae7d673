//! rocblas-bench's flags that do not describe the call.

use clap::{Arg, ArgMatches, Command, FromArgMatches};

/// They steer rocBLAS or its benchmark: which kernel runs, through which interface, on which test
/// data, how it is timed and what is printed. Some allow less accuracy, and none demands it.
const WITHOUT_EFFECT: [&str; 9] = [
    "algo",
    "solution_index",
    "math_mode",
    "api",
    "use_hipblaslt",
    "flush_batch_count",
    "flush_memory_size",
    "name_filter",
    "function_filter",
];
const SWITCHES_WITHOUT_EFFECT: [&str; 8] = [
    "atomics_allowed",
    "atomics_not_allowed",
    "any_stride",
    "HMM",
    "fortran",
    "log_function_name",
    "log_datatype",
    "z",
];

/// A flag, the values at which it asks for nothing, and why others cannot be served.
const REFUSED: [(&str, &[&str], &str); 6] = [
    ("alpha_stride", &["0"], "a batch has one alpha"),
    ("beta_stride", &["0"], "a batch has one beta"),
    ("group_count", &[], "there is no grouped GEMM"),
    ("parallel_devices", &["0", "1"], "a call runs on one device"),
    ("yaml", &[], "`wavelane replay FILE` runs rocBLAS's YAML"),
    ("data", &[], "`wavelane replay FILE` runs the YAML that this file was made from"),
];

/// Those of `rocblas_gemm_flags` that choose among kernels, by name and bit.
const KERNEL_CHOICES: [(&str, u32); 5] = [
    ("none", 0),
    ("use_cu_efficiency", 0x2),
    ("fp16_alt_impl", 0x4),
    ("check_solution_index", 0x8),
    ("fp16_alt_impl_round", 0x10),
];

fn gemm_flags(text: &str) -> Result<(), &'static str> {
    let known = KERNEL_CHOICES.iter().fold(0, |mask, (_, bit)| mask | bit);
    let is_known = KERNEL_CHOICES.iter().any(|&(name, _)| name == text)
        || text.parse().is_ok_and(|bits: u32| bits & !known == 0);
    is_known.then_some(()).ok_or("there is no packed int8 (1) or stochastic rounding (32)")
}

pub struct Steering;

impl clap::Args for Steering {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &'static str| Arg::new(name).long(name).hide(true);
        let refused = REFUSED.map(|(name, harmless, reason)| {
            let check = move |text: &str| harmless.contains(&text).then_some(()).ok_or(reason);
            hidden(name).value_parser(check)
        });
        command
            .args(WITHOUT_EFFECT.map(hidden))
            .args(SWITCHES_WITHOUT_EFFECT.map(|name| hidden(name).num_args(0..=1)))
            .args(refused)
            .arg(hidden("cold_iters").short('j'))
            .arg(hidden("initialization").alias("init"))
            .arg(hidden("flags").value_parser(gemm_flags))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Steering {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
