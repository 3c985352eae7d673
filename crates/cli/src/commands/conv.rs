//! MIOpenDriver's flags, and the convolution that they describe.

use anyhow::{Result, ensure};
use wavelane_dnn::{Convolution, Dnn, Float, Layout, Policy, bf16, f16, reference};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::Specimen;

use super::SAMPLES;
use super::demo::Scale;
use crate::report::Report;
use crate::run::{Common, Run};

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
enum Order {
    Nchw,
    Nhwc,
}

impl Order {
    fn of(self, shape: [usize; 4]) -> Layout<4> {
        match self {
            Self::Nchw => Layout::row_major(shape),
            Self::Nhwc => Layout::channels_last(shape),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PadMode {
    Default,
    Same,
    Valid,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// One convolution in f32, with MIOpenDriver's flags
    Conv(Call),
    /// One convolution in f16
    Convfp16(Call),
    /// One convolution in bf16
    Convbfp16(Call),
}

impl Command {
    pub fn run(&self) -> Result<bool> {
        let (Self::Conv(call) | Self::Convfp16(call) | Self::Convbfp16(call)) = self;
        self.run_on(&call.common.with_switch(call.verification).tuning_if(call.search != 0).open()?)
    }

    /// Follows the options of `run` instead of the call's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        match self {
            Self::Conv(call) => call.run::<f32>(run),
            Self::Convfp16(call) => call.run::<f16>(run),
            Self::Convbfp16(call) => call.run::<bf16>(run),
        }
    }
}

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let images = match scale {
        Scale::Cpu => [4, 128, 28, 28],
        Scale::SmallGpu => [1, 64, 12, 12],
        Scale::LargeGpu => [64, 128, 28, 28],
    };
    let (convolution, filters) = (Convolution::new().padding([1, 1]), [images[1], images[1], 3, 3]);
    let layouts = [images, filters, images].map(Layout::channels_last);
    let forward = Forward { convolution, layouts, policy: Policy::new(), samples: SAMPLES };
    if scale == Scale::Cpu { forward.run::<f32>(run) } else { forward.run::<f16>(run) }
}

#[derive(clap::Args)]
#[command(rename_all = "verbatim", allow_negative_numbers = true)]
pub struct Call {
    #[arg(short = 'n', long, default_value_t = 100)]
    batchsize: usize,
    #[arg(short = 'c', long, default_value_t = 3)]
    in_channels: usize,
    #[arg(short = 'k', long, default_value_t = 32)]
    out_channels: usize,
    #[arg(short = 'H', long, default_value_t = 32)]
    in_h: usize,
    #[arg(short = 'W', long, default_value_t = 32)]
    in_w: usize,
    #[arg(short = 'y', long, default_value_t = 3)]
    fil_h: usize,
    #[arg(short = 'x', long, default_value_t = 3)]
    fil_w: usize,
    #[arg(short = 'p', long, default_value_t = 0)]
    pad_h: usize,
    #[arg(short = 'q', long, default_value_t = 0)]
    pad_w: usize,
    #[arg(short = 'u', long, default_value_t = 1)]
    conv_stride_h: usize,
    #[arg(short = 'v', long, default_value_t = 1)]
    conv_stride_w: usize,
    #[arg(short = 'l', long, default_value_t = 1)]
    dilation_h: usize,
    #[arg(short = 'j', long, default_value_t = 1)]
    dilation_w: usize,
    #[arg(short = 'g', long, default_value_t = 1)]
    group_count: usize,
    #[arg(short = 'z', long, default_value = "default")]
    pad_mode: PadMode,
    #[arg(short = 'I', long, ignore_case = true, default_value = "NCHW")]
    in_layout: Order,
    #[arg(short = 'f', long, ignore_case = true, default_value = "NCHW")]
    fil_layout: Order,
    #[arg(short = 'O', long, ignore_case = true, default_value = "NCHW")]
    out_layout: Order,
    /// The directions: 1 for forward, or 0 for all that there are
    #[arg(short = 'F', long, default_value_t = 0)]
    forw: u8,
    /// A family or solver, as --explain names them: direct, implicit-gemm, …
    #[arg(long)]
    algo: Option<String>,
    /// Timed calls
    #[arg(short = 'i', long, default_value_t = SAMPLES)]
    iter: usize,
    /// 1 does what --tune does
    #[arg(short = 's', long, default_value_t = 0)]
    search: u8,
    /// 0 switches verification off, and 1 on
    #[arg(short = 'V', value_name = "0|1")]
    verification: Option<u8>,
    #[command(flatten)]
    fixed: Fixed,
    #[command(flatten)]
    ignored: Ignored,
    #[command(flatten)]
    common: Common,
}

/// Flags that would change the result, and so are refused at any but their default.
#[derive(clap::Args)]
#[command(rename_all = "verbatim")]
struct Fixed {
    #[arg(short = '_', long, hide = true, value_parser = ["2"])]
    spatial_dim: Option<String>,
    #[arg(short = 'm', long, hide = true, value_parser = ["conv"])]
    mode: Option<String>,
    #[arg(short = 'b', long, hide = true, value_parser = ["0"])]
    bias: Option<String>,
    #[arg(short = 'r', long, hide = true, value_parser = ["0"])]
    pad_val: Option<String>,
    #[arg(short = 'Z', long, hide = true, value_parser = ["0"])]
    tensor_vect: Option<String>,
    #[arg(short = 'L', long, hide = true, value_parser = ["1"])]
    vector_length: Option<String>,
}

/// Flags that mean nothing to a plain 2D convolution, or only steer MIOpenDriver itself.
#[derive(clap::Args)]
#[command(rename_all = "verbatim")]
struct Ignored {
    #[arg(
        short = '!', long, hide = true,
        short_aliases = ['@', '$', '#', '^'],
        aliases = ["fil_d", "pad_d", "conv_stride_d", "dilation_d"],
    )]
    in_d: Option<String>,
    #[arg(short = '%', long, hide = true, short_aliases = ['Y', 'X'], aliases = ["trans_output_pad_h", "trans_output_pad_w"])]
    trans_output_pad_d: Option<String>,
    #[arg(
        short = 't', long, hide = true,
        short_aliases = ['w', 'S', 'P', 'G'],
        aliases = ["wall", "solution", "printconv", "gpualloc"],
    )]
    time: Option<String>,
}

impl Call {
    fn run<T: Float>(&self, run: &Run) -> Result<bool> {
        ensure!(self.forw <= 1, "-F {}: only the forward direction, -F 1, is supported", self.forw);
        let (pixels, taps) = ([self.in_h, self.in_w], [self.fil_h, self.fil_w]);
        let stride = [self.conv_stride_h, self.conv_stride_w];
        let padding = match self.pad_mode {
            PadMode::Default => [self.pad_h, self.pad_w],
            PadMode::Valid => [0, 0],
            PadMode::Same => [0, 1].map(|axis| {
                let last_step = pixels[axis].checked_rem(stride[axis]).filter(|&rest| rest > 0);
                taps[axis].saturating_sub(last_step.unwrap_or(stride[axis])) / 2
            }),
        };
        let convolution = Convolution::new()
            .stride(stride)
            .padding(padding)
            .dilation([self.dilation_h, self.dilation_w])
            .groups(self.group_count);
        let x = [self.batchsize, self.in_channels, pixels[0], pixels[1]];
        let w = [self.out_channels, self.in_channels / self.group_count.max(1), taps[0], taps[1]];
        let layouts = [
            self.in_layout.of(x),
            self.fil_layout.of(w),
            self.out_layout.of(convolution.output_shape(x, w)?),
        ];
        let policy = self.algo.as_deref().map_or_else(Policy::new, |name| Policy::new().only(name));
        run.publish(Forward { convolution, layouts, policy, samples: self.iter }.run::<T>(run)?)
    }
}

pub struct Forward {
    pub convolution: Convolution,
    /// Those of x, w and y.
    pub layouts: [Layout<4>; 3],
    pub policy: Policy,
    pub samples: usize,
}

impl Forward {
    pub fn run<T: Float>(self, run: &Run) -> Result<Report> {
        let Self { convolution, layouts: [x_layout, w_layout, y_layout], policy, samples } = self;
        let x = run.input::<T, 4>("x", x_layout, &x_layout.shape)?;
        let w = run.input::<T, 4>("w", w_layout, &w_layout.shape)?;
        let mut y = run.output::<T, 4>("y", y_layout, &y_layout.shape, false)?;
        let (x_view, w_view) = (x.view()?, w.view()?);

        let dnn = Dnn::new(&run.stream)?.with_policy(policy);
        if let Some(budget) = run.tuning_budget {
            dnn.tune_forward(&convolution, x_view, w_view, y.view()?, budget)?;
        }
        let solver =
            run.explain(&dnn.explain_forward(&convolution, x_view, w_view, y.view()?)?)?;
        let apply =
            |y: &mut Specimen<T, 4>| dnn.forward(&convolution, x_view, w_view, y.view_mut()?);
        apply(&mut y)?;
        let expected = reference::Forward { convolution, x: x.initial()?, w: w.initial()? };
        let comparison = run.collect("y", &y, &y_layout.shape, |index| expected.output(index))?;
        let time = median_time(&run.stream, samples, || apply(&mut y))?;

        let [x_shape, w_shape] =
            [x_layout, w_layout].map(|layout| layout.shape.map(|size| size.to_string()).join("×"));
        let problem = format!("{} {x_shape} with {w_shape}", T::TYPE);
        let flops = Some(
            2.0 * y_layout.len() as f64 * w_layout.shape[1..].iter().product::<usize>() as f64,
        );
        Ok(Report {
            op: "conv-forward",
            problem,
            solver,
            time,
            flops,
            comparison,
            ..Report::default()
        })
    }
}
