//! Times Wavelane beside the vendors' libraries. The method is in docs/performance.md.

mod attention;
mod calls;
mod cg;
mod conv;
mod gemm;
mod ilu;
mod layers;
mod pytorch;
mod race;
mod report;
mod resnet;
mod results;
mod rig;
mod routines;
mod solves;
mod spmv;
mod sweep;
mod system_blas;
mod table;
mod vendor;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// Keeps each problem's times in this file, in place of any earlier ones
    #[arg(long, global = true, value_name = "CSV")]
    results: Option<std::path::PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// GEMM beside cuBLAS, or on an AMD card beside rocBLAS
    Gemm(gemm::Benchmark),
    /// GEMM with a bias and GELU beside cuBLASLt
    Gelu,
    /// GEMM without Hopper's instructions beside Triton without them
    Triton,
    /// GEMM in fp8 beside cuBLASLt
    Fp8,
    /// Attention beside cuDNN and FlashAttention-2
    Attention(attention::Benchmark),
    /// Convolutions beside cuDNN
    Conv(conv::Benchmark),
    /// GEMMs or convolutions that a seed draws, beside PyTorch
    Sweep(sweep::Benchmark),
    /// Softmax, batch normalisation, pooling and element-wise layers beside PyTorch
    Layers(layers::Benchmark),
    /// ResNet-50 inference in f16 beside PyTorch, both as graphs
    Resnet(resnet::Benchmark),
    /// Sparse products in f64 beside cuSPARSE
    Spmv(spmv::Benchmark),
    /// CG to 1e-8 beside CG written on cuSPARSE and cuBLAS
    Cg(cg::Benchmark),
    /// Applying ILU(0) beside cuSPARSE's two triangular solves
    Ilu(ilu::Benchmark),
    /// Multigrid's set-up, solve and refresh from a matrix on the device, beside plain CG
    Amg(solves::Multigrid),
    /// CG for several right-hand sides together, beside one after another
    Several(solves::Several),
    /// BLAS routines of each level beside cuBLAS, or on the CPU beside OpenBLAS
    Routines(routines::Benchmark),
    /// libblas.so.3 beside OpenBLAS, alone and under the reference LAPACK
    SystemBlas(system_blas::Benchmark),
    /// A repeated 32³ GEMM call beside a bare kernel launch
    Overhead,
    /// A handle and its first GEMM in a new process, with an empty cache and a warm one
    Startup,
    /// Prints the table of a results file, and draws its chart
    Report(report::Report),
    #[command(hide = true)]
    FirstCall { element: gemm::Element, size: usize },
    #[command(hide = true)]
    SystemBlasSide,
}

fn main() -> anyhow::Result<()> {
    let Arguments { results, benchmark } = Arguments::parse();
    results.into_iter().for_each(results::keep_in);
    match benchmark {
        Benchmark::Gemm(benchmark) => benchmark.run(),
        Benchmark::Gelu => gemm::rivals::linear_gelu(),
        Benchmark::Triton => gemm::rivals::triton(),
        Benchmark::Fp8 => sweep::fp8(),
        Benchmark::Attention(benchmark) => benchmark.run(),
        Benchmark::Conv(benchmark) => benchmark.run(),
        Benchmark::Sweep(benchmark) => benchmark.run(),
        Benchmark::Layers(benchmark) => benchmark.run(),
        Benchmark::Resnet(benchmark) => benchmark.run(),
        Benchmark::Spmv(benchmark) => benchmark.run(),
        Benchmark::Cg(benchmark) => benchmark.run(),
        Benchmark::Ilu(benchmark) => benchmark.run(),
        Benchmark::Amg(benchmark) => benchmark.run(),
        Benchmark::Several(benchmark) => benchmark.run(),
        Benchmark::Routines(benchmark) => benchmark.run(),
        Benchmark::SystemBlas(benchmark) => benchmark.run(),
        Benchmark::SystemBlasSide => system_blas::serve(),
        Benchmark::Overhead => calls::overhead(),
        Benchmark::Startup => calls::startup(),
        Benchmark::Report(report) => report.run(),
        Benchmark::FirstCall { element, size } => calls::first_call(element, size),
    }
}
