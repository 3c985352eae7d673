//! A Python script that answers each line with one of its own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;
use tempfile::TempDir;
use wavelane_hal::{Buffer, Element, ElementType, Layout, Stream, c64, f16};

use crate::race::{CPU_WARM_UP, median};

const SAMPLES: usize = 64;

/// The same numbers as `pool` in serving.py.
pub fn inputs<T: Element>(count: usize) -> Vec<T> {
    let part = |index: usize| {
        let hash = (index as u64 * 2_654_435_761) % (1 << 32);
        let byte = ((((hash ^ hash >> 15) * 40_503) >> 12) % 256) as f64;
        if T::TYPE == ElementType::I8 { byte - 128.0 } else { (byte - 127.5) / 64.0 }
    };
    let value = |index| T::from_c64(c64::new(part(index), part(index + 1)));
    (0..count).into_par_iter().map(value).collect()
}

/// The indices at which the two sides' results are compared.
pub fn samples<const N: usize>(result: &Layout<N>) -> Vec<Vec<usize>> {
    (0..SAMPLES).map(|sample| result.nth_index(sample * 7_919_993 % result.len()).into()).collect()
}

/// The real parts there. As in serving.py, an f16 that overflowed counts as the largest.
pub fn sampled<T: Element, const N: usize>(
    stream: &Stream,
    result: &Buffer<T>,
    layout: &Layout<N>,
    samples: &[Vec<usize>],
) -> Result<Vec<f64>> {
    let value = |index: &Vec<usize>| {
        let offset = layout.position(index[..].try_into()?);
        let real = stream.download(result.slice(offset..=offset)?)?[0].to_c64().re;
        Ok(if T::TYPE == ElementType::F16 {
            real.clamp(f16::MIN.into(), f16::MAX.into())
        } else {
            real
        })
    };
    samples.iter().map(value).collect()
}

pub fn agree<T: Element>(theirs: &[f64], ours: &[f64]) -> bool {
    let largest = theirs.iter().fold(0.0, |size, value| value.abs().max(size));
    theirs.iter().zip(ours).all(|(a, b)| (a - b).abs() <= largest * (4.0 * T::EPSILON + 1e-4))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// For finding what is slow.
    Brief,
    Thorough,
}

pub struct PyTorch {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    _modules: TempDir,
}

impl PyTorch {
    pub fn start(python: &str, script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let (mut command, modules) = (Command::new(python), tempfile::tempdir()?);
        std::fs::write(modules.path().join("serving.py"), include_str!("../serving.py"))?;
        let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
        let paths = [modules.path().into()].into_iter().chain(std::env::split_paths(&inherited));
        command.env("PYTHONPATH", std::env::join_paths(paths)?);
        // Else each result on the CPU would be fresh pages, which take longer than most layers.
        command.envs([("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "8000000000")]);
        let piped =
            command.args(["-c", script]).arg(argument).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().with_context(|| format!("cannot start {python}"))?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { child, answers, _modules: modules })
    }

    pub fn answer(&mut self) -> Result<String> {
        Ok(self.answers.next().context("PyTorch has stopped")??)
    }

    pub fn ask(&mut self, request: &str) -> Result<String> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{request}")?;
        self.answer()
    }

    /// The microseconds of one of the script's calls, and of all of ours.
    pub fn race(
        &mut self,
        stream: &Stream,
        pace: Pace,
        calls: impl FnMut() -> Result<()>,
    ) -> Result<[f64; 2]> {
        match (stream.device().is_cpu(), pace) {
            (true, Pace::Brief) => self.race_on_cpu(1, CPU_WARM_UP / 2, calls),
            (true, Pace::Thorough) => self.race_on_cpu(3, CPU_WARM_UP, calls),
            (false, Pace::Brief) => self.race_on_gpu(stream, 3, calls),
            (false, Pace::Thorough) => self.race_on_gpu(stream, 11, calls),
        }
    }

    fn race_on_gpu(
        &mut self,
        stream: &Stream,
        rounds: usize,
        calls: impl FnOnce() -> Result<()>,
    ) -> Result<[f64; 2]> {
        let (graph, mut times) = (stream.capture(calls)?, [Vec::new(), Vec::new()]);
        for _ in 0..rounds {
            times[0].push(self.ask("time")?.parse()?);
            stream.replay(&graph)?;
            let start = stream.record()?;
            stream.replay(&graph)?;
            times[1].push(stream.record()?.elapsed_since(&start)?.as_secs_f64() * 1e6);
        }
        Ok(times.map(median))
    }

    /// A turn lasts until the other side's threads have stopped spinning.
    fn race_on_cpu(
        &mut self,
        rounds: usize,
        length: Duration,
        mut calls: impl FnMut() -> Result<()>,
    ) -> Result<[f64; 2]> {
        let turn = |time: &mut dyn FnMut() -> Result<f64>| {
            let (start, mut times) = (Instant::now(), Vec::new());
            while start.elapsed() < length {
                times.push(time()?);
            }
            anyhow::Ok(median(times.split_off(times.len() / 2)))
        };
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            times[0].push(turn(&mut || Ok(self.ask("time")?.parse()?))?);
            times[1].push(turn(&mut || {
                let start = Instant::now();
                calls().map(|()| start.elapsed().as_secs_f64() * 1e6)
            })?);
        }
        Ok(times.map(median))
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }
}
