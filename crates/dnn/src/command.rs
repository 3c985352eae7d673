//! A call as a command line: MIOpenDriver's flags, and ours for what those cannot say.

use std::fmt;

use wavelane_hal::{ElementType, Layout};
use wavelane_primitives::{Epilogue, PACK_BYTES};

use crate::convolution::AxisSettings;
use crate::problem::CallersTensor;
use crate::{Activation, Direction, Problem};

pub(crate) struct Command<'a> {
    pub problem: &'a Problem,
    pub epilogue: &'a Epilogue<'a>,
    /// Named only where the default policy might choose another.
    pub solver: Option<&'a str>,
}

/// The flags for an axis: pixels, taps, padding, stride and dilation, and the axis's letter.
const AXIS_FLAGS: [([&str; 5], char); 3] = [
    (["--in_d", "--fil_d", "--pad_d", "--conv_stride_d", "--dilation_d"], 'd'),
    (["-H", "-y", "-p", "-u", "-l"], 'h'),
    (["-W", "-x", "-q", "-v", "-j"], 'w'),
];

impl fmt::Display for Command<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { direction, convolution, arrays: [x, w, y], .. } = *self.problem;
        let suffix = match x.element {
            ElementType::F16 => "fp16",
            ElementType::Bf16 => "bfp16",
            ElementType::F64 => "fp64",
            ElementType::I8 => "int8",
            _ => "",
        };
        write!(f, "wavelane conv{suffix} -n {} -c {} -k {}", x.shape[0], x.shape[1], y.shape[1])?;
        let settings = |spatial: usize| {
            let own = (spatial + x.rank).checked_sub(5);
            own.map_or(AxisSettings::UNIT, |axis| convolution.along(axis))
        };
        let is_flat = settings(0) == AxisSettings::UNIT && x.shape[2] == 1 && w.shape[2] == 1;
        for (spatial, (flags, letter)) in AXIS_FLAGS.iter().enumerate().skip(is_flat.into()) {
            let AxisSettings { stride, dilation, before, after, output_padding } =
                settings(spatial);
            let values = [x.shape[2 + spatial], w.shape[2 + spatial], before, stride, dilation];
            flags.iter().zip(values).try_for_each(|(flag, value)| write!(f, " {flag} {value}"))?;
            if after != before {
                write!(f, " --pad_end_{letter} {after}")?;
            }
            if output_padding > 0 {
                write!(f, " --trans_output_pad_{letter} {output_padding}")?;
            }
        }
        if !is_flat {
            write!(f, " --spatial_dim 3")?;
        }
        for (array, name) in [(x, "in"), (w, "fil"), (y, "out")] {
            write_layout(f, &array, name, is_flat)?;
        }
        let mode = if convolution.is_transposed { "trans" } else { "conv" };
        let bit = match direction {
            Direction::Forward => 1,
            Direction::BackwardData => 2,
            Direction::BackwardWeights => 4,
        };
        write!(f, " -m {mode} -g {} -F {bit}", convolution.groups)?;
        write_epilogue(f, self.epilogue)?;
        self.solver.map_or(Ok(()), |solver| write!(f, " --algo {solver}"))
    }
}

fn write_layout(
    f: &mut fmt::Formatter<'_>,
    array: &CallersTensor,
    name: &str,
    is_flat: bool,
) -> fmt::Result {
    let is = |layout: Layout<5>| {
        (0..5).all(|axis| array.shape[axis] <= 1 || layout.strides[axis] == array.strides[axis])
    };
    if !array.at.is_aligned_to(PACK_BYTES) {
        write!(f, " --misalign {name}")?;
    }
    if is(Layout::row_major(array.shape)) {
        Ok(())
    } else if is(Layout::channels_last(array.shape)) {
        write!(f, " --{name}_layout {}", if is_flat { "NHWC" } else { "NDHWC" })
    } else {
        write!(f, " --{name}_strides={}", array.strides.map(|stride| stride.to_string()).join(","))
    }
}

fn write_epilogue(f: &mut fmt::Formatter<'_>, epilogue: &Epilogue<'_>) -> fmt::Result {
    if !epilogue.overwrites() {
        let [alpha, beta] = epilogue.factors.map(|factor| factor.value().unwrap_or_default().re);
        write!(f, " --alpha={alpha} --beta={beta}")?;
    }
    if epilogue.bias.is_some() {
        write!(f, " -b 1")?;
    }
    if epilogue.statistics.is_some() {
        write!(f, " --batch_norm {}", epilogue.epsilon)?;
    }
    if epilogue.residual.is_some() {
        write!(f, " --residual")?;
    }
    if epilogue.activation != Activation::Identity {
        write!(f, " --activation {}", epilogue.activation)?;
    }
    Ok(())
}
