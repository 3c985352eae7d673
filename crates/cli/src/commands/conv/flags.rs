//! MIOpenDriver's flags, ours for what those cannot say, and the job that they describe.

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use wavelane_dnn::{Activation, Blend, Convolution, Direction, Layout};

use super::job::Job;
use crate::commands::SAMPLES;
use crate::run::Common;

#[derive(clap::Args)]
#[command(rename_all = "verbatim", allow_negative_numbers = true)]
pub struct Call {
    #[arg(short = 'n', long, default_value_t = 100)]
    batchsize: usize,
    #[arg(short = 'c', long, default_value_t = 3)]
    in_channels: usize,
    #[arg(short = 'k', long, default_value_t = 32)]
    out_channels: usize,
    #[arg(short = 'g', long, default_value_t = 1)]
    group_count: usize,
    /// 2 ignores the flags for the depth
    #[arg(short = '_', long, default_value_t = 2, value_parser = value_parser!(u8).range(2..=3))]
    spatial_dim: u8,
    #[arg(short = 'm', long, default_value = "conv")]
    mode: Mode,
    #[arg(short = 'z', long, default_value = "default")]
    pad_mode: PadMode,
    /// The directions: the sum of 1 for forward, 2 for data and 4 for weights, or 0 for all
    #[arg(short = 'F', long, default_value_t = 0, value_parser = value_parser!(u8).range(..8))]
    forw: u8,
    /// A family or solver, as --explain names them: direct, gemm, implicit-gemm, winograd, fft, …
    #[arg(long)]
    algo: Option<String>,
    /// Timed calls
    #[arg(short = 'i', long, default_value_t = SAMPLES)]
    iter: usize,
    /// 1 does what --tune does
    #[arg(short = 's', long, default_value_t = 0)]
    search: u8,
    /// 3 and 4 do that too
    #[arg(short = '&', long, default_value_t = 0, value_parser = value_parser!(u8).range(..5))]
    tuning_policy: u8,
    /// The line is from MIOpen's log, where a transposed convolution's -k is for one group
    #[arg(long, hide = true)]
    logged: bool,
    /// 0 switches verification off, and 1 on
    #[arg(short = 'V', value_name = "0|1")]
    verification: Option<u8>,
    #[command(flatten)]
    axes: Box<Axes>,
    #[command(flatten)]
    layouts: Box<Layouts>,
    #[command(flatten)]
    fusion: Fusion,
    #[command(flatten)]
    unused: Unused,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Conv,
    Trans,
}

#[derive(Clone, Copy, ValueEnum)]
enum PadMode {
    Default,
    Same,
    Valid,
}

#[derive(clap::Args)]
#[command(rename_all = "verbatim", next_help_heading = "Depth, height and width")]
struct Axes {
    #[arg(short = '!', long, default_value_t = 32)]
    in_d: usize,
    #[arg(short = 'H', long, default_value_t = 32)]
    in_h: usize,
    #[arg(short = 'W', long, default_value_t = 32)]
    in_w: usize,
    #[arg(short = '@', long, default_value_t = 3)]
    fil_d: usize,
    #[arg(short = 'y', long, default_value_t = 3)]
    fil_h: usize,
    #[arg(short = 'x', long, default_value_t = 3)]
    fil_w: usize,
    #[arg(short = '$', long, default_value_t = 0)]
    pad_d: usize,
    #[arg(short = 'p', long, default_value_t = 0)]
    pad_h: usize,
    #[arg(short = 'q', long, default_value_t = 0)]
    pad_w: usize,
    #[arg(long)]
    pad_end_d: Option<usize>,
    /// The padding at the end, if it differs from that at the start
    #[arg(long)]
    pad_end_h: Option<usize>,
    #[arg(long)]
    pad_end_w: Option<usize>,
    #[arg(short = '#', long, default_value_t = 1)]
    conv_stride_d: usize,
    #[arg(short = 'u', long, default_value_t = 1)]
    conv_stride_h: usize,
    #[arg(short = 'v', long, default_value_t = 1)]
    conv_stride_w: usize,
    #[arg(short = '^', long, default_value_t = 1)]
    dilation_d: usize,
    #[arg(short = 'l', long, default_value_t = 1)]
    dilation_h: usize,
    #[arg(short = 'j', long, default_value_t = 1)]
    dilation_w: usize,
    #[arg(short = '%', long, default_value_t = 0)]
    trans_output_pad_d: usize,
    #[arg(short = 'Y', long, default_value_t = 0)]
    trans_output_pad_h: usize,
    #[arg(short = 'X', long, default_value_t = 0)]
    trans_output_pad_w: usize,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Order {
    Nchw,
    Nhwc,
    Ncdhw,
    Ndhwc,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tensor {
    In,
    Fil,
    Out,
}

#[derive(clap::Args)]
#[command(rename_all = "verbatim", next_help_heading = "Layouts")]
struct Layouts {
    #[arg(short = 'I', long, ignore_case = true, default_value = "NCHW")]
    in_layout: Order,
    #[arg(short = 'f', long, ignore_case = true, default_value = "NCHW")]
    fil_layout: Order,
    #[arg(short = 'O', long, ignore_case = true, default_value = "NCHW")]
    out_layout: Order,
    /// Any strides, in place of a layout
    #[arg(long, value_parser = parse_strides, value_name = "N,C,D,H,W")]
    in_strides: Option<[isize; 5]>,
    #[arg(long, value_parser = parse_strides, value_name = "K,C,D,H,W")]
    fil_strides: Option<[isize; 5]>,
    #[arg(long, value_parser = parse_strides, value_name = "N,K,D,H,W")]
    out_strides: Option<[isize; 5]>,
    /// Starts this tensor one element after an aligned address
    #[arg(long)]
    misalign: Vec<Tensor>,
}

fn parse_strides(text: &str) -> Result<[isize; 5]> {
    let strides: Vec<isize> = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
    strides.try_into().ok().context("expected five strides")
}

impl Layouts {
    fn of(&self, tensor: Tensor, shape: [usize; 5]) -> Layout<5> {
        /// Elements of any type that make a multiple of 16 bytes.
        const ALIGNED: usize = 16;
        let layout = match match tensor {
            Tensor::In => (self.in_strides, self.in_layout),
            Tensor::Fil => (self.fil_strides, self.fil_layout),
            Tensor::Out => (self.out_strides, self.out_layout),
        } {
            (Some(strides), _) => Layout::strided(shape, strides),
            (None, Order::Nchw | Order::Ncdhw) => Layout::row_major(shape),
            (None, Order::Nhwc | Order::Ndhwc) => Layout::channels_last(shape),
        };
        let to_aligned = layout.offset.wrapping_neg() % ALIGNED;
        layout.shifted(to_aligned + usize::from(self.misalign.contains(&tensor)))
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(rename_all = "verbatim", next_help_heading = "Epilogue")]
pub struct Fusion {
    /// Scales the sums [default: 1]
    #[arg(long)]
    alpha: Option<f64>,
    /// Adds this multiple of the old result [default: 0]
    #[arg(long)]
    beta: Option<f64>,
    /// 1 adds a bias going forward, and computes its gradient with that of the weights
    #[arg(short = 'b', long, default_value_t = 0, value_parser = value_parser!(u8).range(..2))]
    bias: u8,
    /// Normalises each channel going forward
    #[arg(long, value_name = "EPSILON")]
    pub batch_norm: Option<f64>,
    /// Adds a second image going forward
    #[arg(long)]
    pub residual: bool,
    /// Applied last going forward: relu, leaky-relu:0.1, clamp:-1,1, …
    #[arg(long, default_value_t)]
    pub activation: Activation,
}

impl Fusion {
    pub fn is_more_than_blend(&self) -> bool {
        self.has_bias() || self.is_only_forward()
    }

    fn is_only_forward(&self) -> bool {
        self.batch_norm.is_some() || self.residual || self.activation != Activation::Identity
    }

    pub fn blend(&self) -> Blend {
        Blend::new(self.alpha.unwrap_or(1.0), self.beta.unwrap_or(0.0))
    }

    pub fn expect_integers(&self) -> Result<()> {
        let inexact = self.alpha.iter().chain(&self.beta).find(|&&it| it != f64::from(it as i32));
        inexact.map_or(Ok(()), |it| bail!("a factor is {it:?}, which i32 cannot hold"))
    }

    pub fn reads_result(&self) -> bool {
        self.beta.is_some_and(|beta| beta != 0.0)
    }

    pub fn has_bias(&self) -> bool {
        self.bias != 0
    }
}

/// Flags that would change the result are refused at any but their default. Those that only steer
/// MIOpenDriver itself are ignored.
#[derive(clap::Args)]
#[command(rename_all = "verbatim")]
struct Unused {
    #[arg(short = 'r', long, hide = true, value_parser = ["0"])]
    pad_val: Option<String>,
    #[arg(short = 'Z', long, hide = true, value_parser = ["0"])]
    tensor_vect: Option<String>,
    #[arg(short = 'L', long, hide = true, value_parser = ["1"])]
    vector_length: Option<String>,
    #[arg(
        short = 'U', long, hide = true, value_parser = ["-1"],
        short_aliases = ['R', 'T'], aliases = ["wei_cast_type", "out_cast_type"],
    )]
    in_cast_type: Option<String>,
    #[arg(
        short = 'd', long, hide = true, value_parser = refuse_file,
        short_aliases = ['e', 'a', 'D'], aliases = ["weights", "in_bias", "dout_data"],
    )]
    in_data: Option<String>,
    /// 0 allows TF32, and none demands it.
    #[arg(short = 'M', long, hide = true, value_parser = ["-1", "0", "1"])]
    math_type: Option<String>,
    #[arg(
        short = 't', long, hide = true,
        short_aliases = ['w', 'S', 'P', 'G', 'o', 'C', 'N', '~', 'J'],
        aliases = [
            "wall", "solution", "printconv", "gpualloc", "dump_output", "verification_cache",
            "init_output_nan", "gpubuffer_check", "use_hip_graph",
        ],
    )]
    time: Option<String>,
}

fn refuse_file(_: &str) -> Result<String, &'static str> {
    Err("MIOpenDriver's raw files are not read, but --load takes the inputs from .npy files")
}

impl Call {
    pub fn common(&self) -> Common {
        self.common
            .with_switch(self.verification)
            .tuning_if(self.search != 0 || self.tuning_policy >= 3)
    }

    pub fn directions(&self, has_gradients: bool) -> impl Iterator<Item = Direction> {
        let bits = match self.forw {
            0 if has_gradients => 7,
            bits => bits.max(1),
        };
        (0..3).filter(move |bit| bits >> bit & 1 != 0).map(|bit| Direction::ALL[bit])
    }

    pub fn job(&self) -> Result<Job> {
        let (axes, is_flat, groups) = (&self.axes, self.spatial_dim == 2, self.group_count);
        let along = |unit: usize, [depth, height, width]: [usize; 3]| {
            [if is_flat { unit } else { depth }, height, width]
        };
        let pixels @ [d, h, w] = along(1, [axes.in_d, axes.in_h, axes.in_w]);
        let taps @ [t, r, s] = along(1, [axes.fil_d, axes.fil_h, axes.fil_w]);
        let stride = along(1, [axes.conv_stride_d, axes.conv_stride_h, axes.conv_stride_w]);
        let dilation = along(1, [axes.dilation_d, axes.dilation_h, axes.dilation_w]);
        let extra =
            along(0, [axes.trans_output_pad_d, axes.trans_output_pad_h, axes.trans_output_pad_w]);
        let is_transposed = self.mode == Mode::Trans;
        ensure!(is_transposed || extra == [0; 3], "output padding needs -m trans");
        ensure!(
            self.forw == 0 || self.forw & 1 != 0 || !self.fusion.is_only_forward(),
            "--batch_norm, --residual and --activation apply going forward, which -F {} leaves out",
            self.forw
        );
        // MIOpenDriver passes over the mode there, so nobody can tell which padding is meant.
        let is_plain = !is_transposed && (dilation == [1; 3] || taps == [1; 3]);
        ensure!(
            is_plain || matches!(self.pad_mode, PadMode::Default),
            "--pad_mode does not apply to a dilated or transposed convolution: give -p and -q"
        );
        let before = match self.pad_mode {
            PadMode::Default => along(0, [axes.pad_d, axes.pad_h, axes.pad_w]),
            PadMode::Valid => [0; 3],
            PadMode::Same => [0, 1, 2].map(|axis| {
                let last_step = pixels[axis].checked_rem(stride[axis]).filter(|&rest| rest > 0);
                taps[axis].saturating_sub(last_step.unwrap_or(stride[axis])) / 2
            }),
        };
        let ends = [axes.pad_end_d, axes.pad_end_h, axes.pad_end_w];
        let after = along(0, [0, 1, 2].map(|axis| ends[axis].unwrap_or(before[axis])));
        let mut convolution = Convolution::new()
            .stride(stride)
            .asymmetric_padding(before, after)
            .dilation(dilation)
            .groups(groups);
        let (mut whole, mut shared) = (self.out_channels, self.in_channels);
        if is_transposed {
            convolution = convolution.transposed().output_padding(extra);
            // A count that the groups do not divide can only be one group's.
            let is_for_one_group = self.logged || !whole.is_multiple_of(groups);
            (whole, shared) =
                (shared, whole.saturating_mul(if is_for_one_group { groups } else { 1 }));
        }
        let x = [self.batchsize, self.in_channels, d, h, w];
        let filter = [whole, shared / groups.max(1), t, r, s];
        let y = convolution.output_shape(x, filter)?;
        Ok(Job {
            convolution,
            layouts: [(Tensor::In, x), (Tensor::Fil, filter), (Tensor::Out, y)]
                .map(|(tensor, shape)| self.layouts.of(tensor, shape)),
            spatial_axes: self.spatial_dim.into(),
            fusion: self.fusion,
            solver: self.algo.clone(),
            samples: self.iter,
        })
    }
}
