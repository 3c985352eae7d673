#!/usr/bin/env bash
# Runs what `cargo xtask pack` gathered: run.sh PART...
#   demo, tests, memcheck, racecheck   check the libraries on this GPU
#   capi      calls every routine of the C libraries on this GPU
#   capture   has PyTorch capture graphs around librocblas.so
#   records   tunes the listed workloads, into blas.bundle and dnn.bundle
#   figures   runs the listed benchmarks of docs/performance.md, into results.csv and results.svg
#   gpu-figures, cpu-figures   run half of them; the CPU's take two cores, and need no GPU
#   sweeps, cpu-sweep   run the problems that SEED draws, into sweeps.csv
# Files go to the current folder. The real matrices and DeepBench's lists are in WAVELANE_TEST_DATA.
set -u
here=$(cd "$(dirname "$0")" && pwd)
export WAVELANE_TEST_BACKENDS=${WAVELANE_TEST_BACKENDS:-gpu}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

status=0
step() {
  echo "== [${SECONDS}s] ${*#"$here"/}"
  "$@" || status=1
}

# Compiling on all cores beforehand only shortens the run.
prebuild() {
  [ -z "${WAVELANE_BUNDLES:-}" ] || return 0
  step "$here/wavelane" bundle --arch sm_90a --out "$scratch/kernels.bundle"
  export WAVELANE_BUNDLES=$scratch/kernels.bundle
}

# The tests read no bundle, and have a cache of their own.
warm_tests() {
  [ ! -d "$here/test-kernels" ] || return 0
  prebuild
  WAVELANE_CACHE_DIR=$here/test-kernels step "$here/wavelane" cache import "$WAVELANE_BUNDLES"
}

blas_log() {
  for type in bf16 f32 f64; do
    while IFS=, read -r _ m n k a b batch; do
      echo "wavelane blas -f gemm_strided_batched -r ${type}_r -m $m -n $n -k $k" \
        "--transposeA $a --transposeB $b --batch_count $batch"
    done < <(tail -n +2 "$here/gemm.csv")
  done
  for sizes in {"-m 4096 -k 4096","-m 14336 -k 4096","-m 4096 -k 14336"}" -n "{1,16,128,4096}; do
    echo "wavelane blas -f gemm_ex3 -r bf16_r --a_type f8e4m3 --b_type f8e4m3 --transposeA T $sizes"
  done
}

dnn_log() {
  for command in "convfp16 -I NHWC -f NHWC -O NHWC" conv; do
    while IFS=, read -r _ n c h w k r s stride pad dilation groups _; do
      echo "wavelane $command -n $n -c $c -H $h -W $w -k $k -y $r -x $s -u $stride -v $stride" \
        "-p $pad -q $pad -l $dilation -j $dilation -g $groups"
    done < <(tail -n +2 "$here/conv.csv")
  done
}

records() {
  for library in blas dnn; do
    local -x WAVELANE_CACHE_DIR=$scratch/$library
    "${library}_log" >"$scratch/$library.log"
    step "$here/wavelane" tune "$scratch/$library.log" --accuracy normwise
    step "$here/wavelane" cache export --records-only "$library.bundle"
  done
}

peers() {
  "$here/peers" --results results.csv "$@"
}

gpu_figures() {
  local -x WAVELANE_CACHE_DIR=$scratch/cache
  local data=${WAVELANE_TEST_DATA:?}
  step peers gemm --type bf16,f32,f64
  step peers gemm --type f16,f32 --deepbench "$data/blas/deepbench_gemm.csv"
  step peers gemm --type bf16 --without-hopper
  step peers gemm --type f32 --without-hopper --only 4096x4096x4096
  step peers triton
  step peers gelu
  step peers fp8
  step peers conv
  step peers conv --type f16 --without-hopper
  step peers conv --type f16 --brief --deepbench "$data/dnn/deepbench_conv.csv"
  step peers layers
  step peers attention
  step peers attention --without-hopper
  step "$here/example-dnn-transformer_rates"
  step peers resnet
  step peers resnet --compiled
  step peers routines
  step peers overhead
  WAVELANE_BUNDLES='' step peers conv --type f16,f32 --new-sizes
  WAVELANE_BUNDLES='' step peers startup
  step peers spmv --set generated,real
  step peers cg
  step peers ilu
  step peers amg
  step peers several
}

sweep() {
  step "$here/peers" --results sweeps.csv sweep "$@" --seed "${SEED:?name a seed that nothing was fitted on}"
}

sweeps() {
  local -x WAVELANE_CACHE_DIR=$scratch/cache
  sweep gemm --brief --count 500 --type f16,bf16,f32,f64
  sweep gemm --brief --count 100 --type c32,c64,i8
  sweep conv --brief --count 300 --type f16
}

cpu_figures() (
  export WAVELANE_CACHE_DIR=$scratch/cache
  taskset -c -p 0,1 $BASHPID >/dev/null || exit
  step peers gemm --cpu --deepbench "${WAVELANE_TEST_DATA:?}/blas/deepbench_gemm.csv" \
    --set inference_server,inference_device
  step python3 "$here/conv_cpu.py" "$here/wavelane" "$here/conv.csv" results.csv
  step python3 "$here/scipy_race.py" "$here/sparse-bench"
  step peers layers --cpu
  step peers routines --cpu
  step "$here/peers" system-blas "$here/capi"
  step "$here/peers" system-blas "$here/capi" --set lapack --threads 2
  exit $status
)

for part in "${@:-tests}"; do
  case $part in
    demo) step "$here/wavelane" demo ;;
    tests)
      for test in "$here"/test-*-*; do WAVELANE_BUNDLES='' step "$test" --quiet; done
      for example in "$here"/example-*-{own_kernel,with_cudarc}; do step "$example"; done
      ;;
    capi) WAVELANE_DEVICE=${WAVELANE_DEVICE:?name the GPU, such as cuda:0} step "$here/capi/checks/run.sh" ;;
    capture) step python3 "$here/torch_capture.py" "$here/capi" ;;
    memcheck | racecheck) warm_tests && step "$here/sanitize.sh" "$part" ;;
    records) prebuild && records ;;
    sweeps) prebuild && sweeps ;;
    cpu-sweep) (taskset -c -p 0,1 $BASHPID >/dev/null && sweep conv --cpu && exit $status) || status=1 ;;
    figures | gpu-figures | cpu-figures)
      [ "$part" = cpu-figures ] || { prebuild && gpu_figures; }
      [ "$part" = gpu-figures ] || cpu_figures || status=1
      step peers report results.csv
      ;;
    *) echo "unknown part '$part'" >&2; exit 2 ;;
  esac
done
exit $status
