//! Reading MIOpen's find-db text, in the formats from before and after ROCm 5.6.
//!
//! ```
//! use wavelane_dnn::find_db::FindDb;
//! use wavelane_dnn::kcache::Cache;
//!
//! let text = "64-56-56-3x3-64-56-56-32-1x1-1x1-1x1-0-NCHW-FP32-F=\
//!             ConvBinWinograd3x3U:0.2,0,miopenConvolutionFwdAlgoWinograd";
//! let find_db = FindDb::read(text.as_bytes())?;
//! let hints = find_db.hints(&"gfx90a".parse()?, 104);
//! assert_eq!(Cache::builder().build().import(&hints)?.hints, 1);
//! # Ok::<(), wavelane_dnn::Error>(())
//! ```

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use wavelane_hal::{Architecture, Layout, bf16, f16};
use wavelane_kcache::select::Problem as _;
use wavelane_kcache::{Bundle, Hint};
use wavelane_primitives::Epilogue;

use crate::command::Command;
use crate::error::require;
use crate::{Convolution, Direction, Error, Problem, Result};

const MOST_BYTES: u64 = 512 << 20;
const MOST_LINES: usize = 1_000_000;
const LONGEST_LINE: usize = 64 << 10;
/// How much of a line a report quotes.
const LONGEST_QUOTE: usize = 120;

/// MIOpen's algorithms, and our families of solvers.
const FAMILIES: [(&str, &str); 5] = [
    ("Direct", "direct"),
    ("GEMM", "gemm"),
    ("ImplicitGEMM", "implicit-gemm"),
    ("Winograd", "winograd"),
    ("FFT", "fft"),
];

/// The contents of a find-db.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FindDb {
    /// The convolutions that Wavelane can run.
    pub entries: Vec<Entry>,
    /// Every other line that is not blank or a `#` comment.
    pub skipped: Vec<Skipped>,
}

/// One convolution in one direction, and MIOpen's times for it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The line's number, from one.
    pub line: usize,
    /// The convolution. MIOpen stores a transposed one as the plain one that it is the gradient of.
    pub problem: Problem,
    /// The best time in each family of solvers, fastest first.
    pub times: Vec<(&'static str, Duration)>,
}

/// A line that is of no use.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The line's number, from one.
    pub line: usize,
    /// Its key, or its start.
    pub key: String,
    /// What is wrong with it.
    pub reason: String,
}

impl FindDb {
    /// Reads a file, as [`read`](Self::read) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(File::open(path).map_err(unreadable)?)
    }

    /// Reads at most 512 MiB and a million lines, and skips any line longer than 64 KiB.
    /// Text with no usable line at all is an error.
    pub fn read(reader: impl Read) -> Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(reader);
        let mut reader = BufReader::new(decoded).take(MOST_BYTES + 1);
        let (mut find_db, mut bytes) = (Self::default(), Vec::new());
        for line in 1.. {
            bytes.clear();
            let mut limited = reader.by_ref().take(LONGEST_LINE as u64 + 1);
            if limited.read_until(b'\n', &mut bytes).map_err(unreadable)? == 0 {
                break;
            }
            require(line > 1 || !bytes.starts_with(b"BZh"), "find-db", || {
                "it is compressed: unpack it with bunzip2".to_owned()
            })?;
            if bytes.len() > LONGEST_LINE && !bytes.ends_with(b"\n") {
                reader.skip_until(b'\n').map_err(unreadable)?;
            }
            require(line <= MOST_LINES && reader.limit() > 0, "find-db", || {
                "it has more than a million lines or 512 MiB".to_owned()
            })?;
            find_db.add(line, &bytes);
        }
        require(!find_db.entries.is_empty(), "find-db", || match find_db.skipped.first() {
            Some(Skipped { line, reason, .. }) => {
                format!("no line is of use; line {line}: {reason}")
            }
            None => "it is empty".to_owned(),
        })?;
        Ok(find_db)
    }

    /// The times as hints, for [`Cache::import`](wavelane_kcache::Cache::import) or to embed.
    pub fn hints(&self, architecture: &Architecture, compute_units: u32) -> Bundle {
        let hints = self.entries.iter().flat_map(|entry| {
            let signature = entry.problem.form().signature();
            entry.times.iter().map(move |&(family, time)| {
                Hint::new(architecture, compute_units, signature.clone(), family, time)
            })
        });
        hints.collect()
    }

    fn add(&mut self, line: usize, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            return;
        }
        let (key, values) = text.split_once('=').unwrap_or((text, ""));
        let entry = || match bytes.len() {
            0..=LONGEST_LINE => {
                Ok(Entry { line, problem: problem(key.trim())?, times: times(values)? })
            }
            _ => Err("it is longer than 64 KiB".to_owned()),
        };
        match entry() {
            Ok(entry) => self.entries.push(entry),
            Err(reason) => self.skipped.push(Skipped { line, key: quote(key), reason }),
        }
    }
}

impl Entry {
    /// The `wavelane` command that runs this convolution.
    pub fn command_line(&self) -> String {
        Command { problem: &self.problem, epilogue: &Epilogue::OVERWRITE, solver: None }.to_string()
    }
}

/// The architecture and compute units that MIOpen puts in a file's name: after an underscore in
/// decimal, as in `gfx906_60.HIP.fdb.txt`, or else in hexadecimal, as in `gfx942130.HIP.fdb.txt`.
pub fn device_in_name(path: impl AsRef<Path>) -> Option<(Architecture, u32)> {
    let base = path.as_ref().file_name()?.to_str()?.split('.').next()?;
    let digits = if base.starts_with("gfx1") { 4 } else { 3 };
    let (processor, count) = base.split_at_checked("gfx".len() + digits)?;
    let count = count.strip_prefix('_').map_or_else(|| u32::from_str_radix(count, 16), str::parse);
    Some((processor.parse().ok()?, count.ok().filter(|&count| count > 0)?))
}

fn unreadable(error: std::io::Error) -> Error {
    Error::Invalid { field: "find-db", reason: error.to_string() }
}

/// The start of some text, fit for a terminal.
fn quote(text: &str) -> String {
    text.chars().take(LONGEST_QUOTE).map(|it| if it.is_control() { '?' } else { it }).collect()
}

fn problem(key: &str) -> Result<Problem, String> {
    let mut parts = key.split('_');
    let fields: Vec<_> = parts.next().unwrap_or_default().split('-').collect();
    let mut groups = 1;
    for suffix in parts {
        groups = match suffix.strip_prefix('g') {
            Some(count) => number(count)?,
            None if suffix.starts_with('c') => return Err("it casts a tensor".to_owned()),
            None => return Err(NOT_A_KEY.to_owned()),
        };
    }
    // The filter follows the channels and the sizes of the first tensor.
    match fields.iter().position(|field| field.contains('x')) {
        Some(3) => Key::<4>::parse(&fields, groups)?.problem(),
        Some(4) => Key::<5>::parse(&fields, groups)?.problem(),
        _ => Err(NOT_A_KEY.to_owned()),
    }
}

const NOT_A_KEY: &str = "it is not a convolution's key";

fn number(text: &str) -> Result<usize, String> {
    let number = text.parse::<u32>().map_err(|_| format!("'{}' is not a size", quote(text)))?;
    Ok(number as usize)
}

/// A key for tensors of `N` axes.
struct Key<'a, const N: usize> {
    direction: Direction,
    convolution: Convolution,
    /// Those of x, w and y.
    layouts: [Layout<N>; 3],
    element: &'a str,
}

impl<'a, const N: usize> Key<'a, N> {
    fn parse(fields: &[&'a str], groups: usize) -> Result<Self, String> {
        let (first, rest) = fields.split_at_checked(N - 1).ok_or(NOT_A_KEY)?;
        let (filter, rest) = rest.split_first().ok_or(NOT_A_KEY)?;
        let (second, rest) = rest.split_at_checked(N - 1).ok_or(NOT_A_KEY)?;
        let [batch, padding, stride, dilation, _bias, orders @ .., element, direction] = rest
        else {
            return Err(NOT_A_KEY.to_owned());
        };
        let direction = match *direction {
            "F" => Direction::Forward,
            "B" => Direction::BackwardData,
            "W" => Direction::BackwardWeights,
            other => return Err(format!("the direction '{}' is not F, B or W", quote(other))),
        };
        let [first_order, w_order, second_order] = match *orders {
            [all] => [all; 3],
            [first, w, second] => [first, w, second],
            _ => return Err(NOT_A_KEY.to_owned()),
        };
        let image = |sizes: &[&str]| Self::shape([*batch].iter().chain(sizes).map(|it| number(it)));
        let mut images = [(image(first)?, first_order), (image(second)?, second_order)];
        // Both gradients name y first.
        if direction != Direction::Forward {
            images.reverse();
        }
        let [(x, x_order), (y, y_order)] = images;
        let channels = [Ok(y[1]), Ok(x[1].div_ceil(groups.max(1)))];
        let w = Self::shape(channels.into_iter().chain(filter.split('x').map(number)))?;
        let convolution = Convolution::new()
            .padding(Self::per_axis(padding)?)
            .stride(Self::per_axis(stride)?)
            .dilation(Self::per_axis(dilation)?)
            .groups(groups);
        let layouts = [layout(x, x_order)?, layout(w, w_order)?, layout(y, y_order)?];
        Ok(Self { direction, convolution, layouts, element })
    }

    fn shape(sizes: impl Iterator<Item = Result<usize, String>>) -> Result<[usize; N], String> {
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        if sizes.contains(&0) {
            return Err("a tensor is empty".to_owned());
        }
        Ok(sizes.try_into().map_err(|_| NOT_A_KEY)?)
    }

    fn per_axis(field: &str) -> Result<Vec<usize>, String> {
        let values = field.split('x').map(number).collect::<Result<Vec<_>, _>>()?;
        if values.len() == N - 2 { Ok(values) } else { Err(NOT_A_KEY.to_owned()) }
    }

    fn problem(&self) -> Result<Problem, String> {
        let new = match self.element {
            "FP32" => Problem::new::<f32, N>,
            "FP16" => Problem::new::<f16, N>,
            "BF16" => Problem::new::<bf16, N>,
            "FP64" => Problem::new::<f64, N>,
            "INT8" | "INT8INT8INT32" => Problem::new::<i8, N>,
            other => return Err(format!("the type {} is not supported", quote(other))),
        };
        let [x, w, y] = self.layouts;
        new(self.direction, &self.convolution, x, w, y).map_err(|error| error.to_string())
    }
}

fn layout<const N: usize>(shape: [usize; N], order: &str) -> Result<Layout<N>, String> {
    match (order, N) {
        ("NCHW", _) | ("NCDHW", 5) => Ok(Layout::row_major(shape)),
        ("NHWC", 4) | ("NDHWC", 5) => Ok(Layout::channels_last(shape)),
        _ => Err(format!("the layout {} is not supported", quote(order))),
    }
}

fn times(values: &str) -> Result<Vec<(&'static str, Duration)>, String> {
    let mut times = Vec::new();
    for value in values.split(';').map(str::trim).filter(|value| !value.is_empty()) {
        let fields: Vec<_> = value.split([':', ',']).map(str::trim).collect();
        let (family, time) = match fields[..] {
            [_solver, time, _workspace, algorithm] => {
                family(algorithm).zip(time.parse::<f64>().ok())
            }
            [algorithm, _solver, time, _workspace, ..] => family(algorithm).zip(time.parse().ok()),
            _ => None,
        }
        .ok_or_else(|| {
            format!("'{}' is not a time and an algorithm (a perf-db has none)", quote(value))
        })?;
        // A negative time marks a solver that was never measured.
        times.extend(Duration::try_from_secs_f64(time / 1e3).map(|time| (family, time)));
    }
    times.sort_unstable();
    times.dedup_by_key(|(family, _)| *family);
    times.sort_by_key(|(_, time)| *time);
    if times.is_empty() { Err("it has no times".to_owned()) } else { Ok(times) }
}

fn family(algorithm: &str) -> Option<&'static str> {
    let (_direction, name) = algorithm.strip_prefix("miopenConvolution")?.split_once("Algo")?;
    FAMILIES.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "8-10-12-3x3-16-10-12-2-1x1-1x1-1x1-0-NCHW-FP32-F";
    const TIME: &str = "Solver<3-2>:0.5,0,miopenConvolutionFwdAlgoWinograd";

    fn read(text: impl AsRef<[u8]>) -> Result<FindDb> {
        FindDb::read(text.as_ref())
    }

    #[test]
    fn both_formats_give_each_familys_best_time() {
        let old = "miopenConvolutionFwdAlgoGEMM:G,3,64,MIOpenGEMM,0_1;\
                   miopenConvolutionFwdAlgoImplicitGEMM:I,1e0,0,name,<unused>";
        let new = "G2:7,0,miopenConvolutionFwdAlgoGEMM;G:3,64,miopenConvolutionFwdAlgoGEMM;\
                   F:-1,0,miopenConvolutionFwdAlgoFFT;I:1,0,miopenConvolutionFwdAlgoImplicitGEMM";
        let find_db = read(format!("\u{feff}{KEY}={old}\r\n\r\n# note\n {KEY} = {new};")).unwrap();
        let times =
            [("implicit-gemm", 1), ("gemm", 3)].map(|(it, ms)| (it, Duration::from_millis(ms)));
        let found = find_db.entries.iter().map(|entry| (entry.line, &entry.times[..]));
        assert!(found.eq([(1, &times[..]), (4, &times[..])]), "{find_db:?}");
        assert_eq!(find_db.skipped, []);
    }

    #[test]
    fn both_gradients_swap_the_tensors_and_their_layouts() {
        let convolution =
            Convolution::new().padding([3, 1]).stride([2, 1]).dilation([1, 2]).groups(3);
        let (x, w, y) = (Layout::channels_last([5, 6, 20, 9]), [12, 2, 7, 3], [5, 12, 10, 7]);
        for (key, direction) in [
            ("6-20-9-7x3-12-10-7-5-3x1-2x1-1x2-0-NHWC-NCHW-NCHW-FP16-F_g3", Direction::Forward),
            (
                "12-10-7-7x3-6-20-9-5-3x1-2x1-1x2-0-NCHW-NCHW-NHWC-FP16-B_g3",
                Direction::BackwardData,
            ),
            (
                "12-10-7-7x3-6-20-9-5-3x1-2x1-1x2-0-NCHW-NCHW-NHWC-FP16-W_g3",
                Direction::BackwardWeights,
            ),
        ] {
            assert_eq!(
                problem(key),
                Ok(Problem::new::<f16, 4>(direction, &convolution, x, w, y).unwrap())
            );
        }
        let deep = read(format!("2-5-6-7-3x1x2-4-3-6-6-8-0x0x0-1x1x1-1x1x1-0-NCDHW-BF16-F={TIME}"));
        let command = deep.unwrap().entries[0].command_line();
        assert!(
            command.starts_with("wavelane convbfp16 -n 8 -c 2 -k 4 --in_d 5 --fil_d 3"),
            "{command}"
        );
    }

    #[test]
    fn a_useless_line_is_reported_with_its_cause_and_spoils_no_other() {
        let changed = |from, to| format!("{}={TIME}", KEY.replace(from, to));
        for (line, cause) in [
            (changed("16-10-12", "16-9-12"), "invalid output"),
            (changed("3x3", "13x3"), "invalid filter"),
            (changed("1x1-0", "0x1-0"), "invalid dilation"),
            (changed("32-F", "32-F_g3"), "invalid groups"),
            (changed("32-F", "32-F_g0"), "invalid groups"),
            (changed("32-F", "32-F_ciFP8"), "casts"),
            (changed("FP32", "FP8"), "type FP8"),
            (changed("NCHW", "NCHWc"), "layout NCHWc"),
            (changed("-2-", "-0-"), "empty"),
            (changed("-2-", "-99999999999999999999-"), "not a size"),
            (changed("10-12", "4000000000-4000000000"), "too large"),
            (changed("3x3", "3x3x3"), NOT_A_KEY),
            (KEY.to_owned(), "no times"),
            (format!("{KEY}=ConvAsm1x1U:2,8,4"), "perf-db"),
            (format!("{KEY}={TIME};Cut:0.1,0,miopenConv"), "not a time and an algorithm"),
            (format!("{KEY}={TIME}{}", ";".repeat(3 * LONGEST_LINE)), "longer than 64 KiB"),
        ] {
            let FindDb { entries, skipped } = read(format!("{line}\n{KEY}={TIME}")).unwrap();
            assert!(matches!(entries[..], [Entry { line: 2, .. }]), "{cause}");
            assert!(
                matches!(&skipped[..], [it] if it.reason.contains(cause)),
                "{cause}: {skipped:?}"
            );
        }
    }

    #[test]
    fn other_files_and_endless_ones_are_refused() {
        let refusal = |outcome: Result<FindDb>| outcome.unwrap_err().to_string();
        assert!(refusal(read("")).contains("it is empty"));
        assert!(refusal(read("BZh91AY&SY")).contains("bunzip2"));
        assert!(refusal(read("a,b\n1,2")).contains("line 1: it is not a convolution's key"));
        assert!(refusal(FindDb::read(std::io::repeat(b'\n'))).contains("a million lines"));
        assert!(refusal(FindDb::read(std::io::repeat(0))).contains("512 MiB"));
    }

    #[test]
    fn a_files_name_gives_its_device() {
        for (name, device) in [
            ("db/gfx906_60.OpenCL.fdb.txt", Some(("gfx906", 60))),
            ("gfx90878.HIP.fdb.txt", Some(("gfx908", 120))),
            ("gfx90a68.HIP.3_2_0_abc.ufdb.txt", Some(("gfx90a", 104))),
            ("gfx942130.HIP.fdb.txt", Some(("gfx942", 304))),
            ("gfx1030_36.HIP.fdb.txt", Some(("gfx1030", 36))),
            ("gfx942.txt", None),
            ("mine.fdb.txt", None),
        ] {
            assert_eq!(
                device_in_name(name),
                device.map(|(it, units)| (Architecture::new(it), units))
            );
        }
    }

    proptest! {
        #[test]
        fn any_sizes_give_hints_or_a_reason(
            sizes in prop::array::uniform9(prop::sample::select(&[1u64, 2, 65_536, 1 << 31, u32::MAX as u64][..])),
            direction in "[FBW]",
        ) {
            let [n, c, k, h, w, pad, stride, dilation, groups] = sizes;
            let [p, q] = [h, w].map(|pixels| (pixels + 2 * pad - 1) / stride + 1);
            let [first, second] = [format!("{c}-{h}-{w}"), format!("{k}-{p}-{q}")];
            let (first, second) = if direction == "F" { (first, second) } else { (second, first) };
            let settings = format!("{pad}x{pad}-{stride}x{stride}-{dilation}x{dilation}");
            let key = format!("{first}-1x1-{second}-{n}-{settings}-0-NHWC-FP16-{direction}_g{groups}");
            let find_db = read(format!("{KEY}={TIME}\n{key}={TIME}")).unwrap();
            let hints = find_db.hints(&Architecture::new("gfx942"), 304).contents().hints;
            prop_assert_eq!(hints + find_db.skipped.len(), 2);
        }
    }
}
