//! The command line, as scripts use it.

use std::path::{Path, PathBuf};
use std::process::Command;

use npyz::{NpyFile, Order, WriteOptions, WriterBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::Simulator;
use wavelane_hal::Device;

/// A working folder with a cache of its own, on one device.
struct Shell {
    folder: TempDir,
    device: Device,
}

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn on(device: Device) -> Self {
        Self { folder: TempDir::new().unwrap(), device }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run_with(&self, line: &str, variables: &[(&str, &str)]) -> Outcome {
        // A packed test has the binary beside it.
        let packed = std::env::current_exe().unwrap().with_file_name("wavelane");
        let mut command = Command::new(if packed.exists() {
            &packed
        } else {
            Path::new(env!("CARGO_BIN_EXE_wavelane"))
        });
        command.args(line.split_whitespace()).current_dir(&self.folder);
        command
            .env("WAVELANE_CACHE_DIR", "cache")
            .env("WAVELANE_DEVICE", self.device.id().to_string());
        let simulator = Simulator::shared();
        if simulator.devices().contains(&self.device) {
            command
                .env("WAVELANE_HIP_LIBRARY", simulator.path())
                .env("WAVELANE_HIPRTC_LIBRARY", simulator.path());
        }
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn results(&self, line: &str, status: i32) -> Vec<Value> {
        let outcome = self.run_with(&format!("{line} --json"), &[]);
        assert_eq!(outcome.status, status, "{line} on {}: {}", self.device, outcome.stderr);
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn result(&self, line: &str) -> Value {
        self.results(line, 0).pop().unwrap()
    }

    fn put(&self, name: &str, shape: &[u64], order: Order, values: &[f32]) {
        let file = std::fs::File::create(self.path(name)).unwrap();
        let mut writer = WriteOptions::new()
            .default_dtype()
            .shape(shape)
            .order(order)
            .writer(file)
            .begin_nd()
            .unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
    }

    fn get<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = NpyFile::new(std::fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }
}

#[test]
fn the_demo_verifies_three_jobs_and_a_second_process_compiles_nothing() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        let [first, second] = [(); 2].map(|()| shell.results("demo", 0));
        assert_eq!(
            first.iter().map(|result| &result["op"]).collect::<Vec<_>>(),
            ["gemm", "conv-forward", "solve"]
        );
        assert_eq!(first[2]["compiled"] == 0, shell.device.is_cpu());
        for result in second {
            assert_eq!(
                (&result["device"], &result["compiled"]),
                (&json!(shell.device.id().to_string()), &json!(0))
            );
            assert!(
                result["us"].as_f64() > Some(0.0) && result["error"].as_f64().unwrap() < 1e-2,
                "{result}"
            );
        }
        let on_tensor_cores =
            first[..2].iter().all(|result| result["solver"].as_str().unwrap().contains("hopper"));
        assert_eq!(on_tensor_cores, shell.device.properties().architecture.is_hopper());
    }
}

#[test]
fn without_a_gpu_the_cpu_takes_over_and_info_says_why() {
    let shell = Shell::on(Device::cpu());
    let absent = [
        ("WAVELANE_DEVICE", ""),
        ("WAVELANE_HIP_LIBRARY", "no-hip"),
        ("WAVELANE_CUDA_LIBRARY", "no-cuda"),
    ];
    assert!(shell.run_with("blas -f dot", &absent).stdout.contains("on cpu"));
    let info = shell.run_with("info", &absent).stdout;
    assert!(
        info.contains("cannot load no-hip")
            && info.contains("compute units")
            && info.contains("cache: cache"),
        "{info}"
    );
    assert_eq!(
        shell.result("info")["devices"].as_array().unwrap().last().unwrap()["device"],
        "cpu"
    );
}

#[test]
fn gemm_loads_and_saves_logical_arrays() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        shell.put("a.npy", &[3, 2], Order::C, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        shell.put("b.npy", &[3, 2], Order::Fortran, &[1.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
        shell.put("c.npy", &[2, 2], Order::C, &[10.0, 20.0, 30.0, 40.0]);
        shell.result("blas -f gemm -r bf16_r -m 2 -n 2 -k 3 --transposeA T --lda 5 --alpha -2 --beta 1 --load . --save out");
        assert_eq!(shell.get::<f32>("out/result.npy"), (vec![2, 2], vec![2.0, 16.0, 10.0, 30.0]));
    }
}

#[test]
fn convolution_loads_and_saves_logical_arrays() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        shell.put("x.npy", &[1, 2, 1, 3], Order::C, &[1.0, 2.0, 3.0, 10.0, 20.0, 30.0]);
        shell.put("w.npy", &[2, 2, 1, 1], Order::C, &[1.0, 1.0, 0.0, -1.0]);
        let line = "conv -n 1 -c 2 -H 1 -W 3 -k 2 -y 1 -x 1 -v 2 -F 1 -I NHWC -O NHWC --algo direct --load . --save .";
        assert!(shell.result(line)["solver"].as_str().unwrap().starts_with("direct"));
        assert_eq!(shell.get::<f32>("y.npy"), (vec![1, 2, 1, 2], vec![11.0, 33.0, -10.0, -30.0]));
    }
}

#[test]
fn the_vendors_flags_are_understood() {
    let shell = Shell::on(Device::cpu());
    for line in [
        "blas -f gemm_strided_batched -r h --transposeB T -m 9 -n 8 -k 7 --lda 9 --stride_a 0 --batch 3 -i 2 -j 1 -v 1",
        "blas -f gemm_ex --a_type d --b_type d --c_type d --d_type d --compute_type d --algo 0 --flags 0 --tune --explain",
        "blas -f axpy -n 50 --alpha -1.5 --incx -2 --verify full",
        "blas -f nrm2 -r f64_r -n 0",
        "convfp16 -n 1 -n 2 -c 4 -k 4 -g 2 -z same -m conv -t 1 --in_d 1 --conv_stride_d 0 -! 1 -$ 0 --spatial_dim 2 -V 1",
        "convbfp16 --batchsize 1 --in_h 5 --in_w 6 --dilation_w 2 --fil_layout NHWC -s 1",
    ] {
        assert!(shell.result(line)["error"].is_number(), "{line}");
    }
    for line in ["blas -f gemm -v 0", "conv -n 1 -V 0", "spmv rmat:4 --verify none"] {
        assert_eq!(shell.result(line).get("error"), None, "{line}");
    }
}

#[test]
fn sparse_commands_read_and_write_files() {
    let shell = Shell::on(Device::cpu());
    std::fs::write(
        shell.path("a.mtx"),
        "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n",
    )
    .unwrap();
    std::fs::write(shell.path("b.txt"), "6\n7\n").unwrap();
    let product = shell.result("spmv a.mtx --save .");
    assert_eq!(
        json!([product["rows"], product["cols"], product["nnz"], product["format"]]),
        json!([2, 2, 4, "csr"])
    );
    assert_eq!(shell.get::<f64>("y.npy"), (vec![2], vec![6.0, 7.0]));

    for rhs in ["b.txt", "y.npy"] {
        let solve =
            shell.result(&format!("solve a.mtx --precond jacobi --rhs {rhs} --out x.mtx --save ."));
        assert_eq!(json!([solve["status"], solve["iterations"]]), json!(["converged", 2]));
        let written = wavelane_sparse::market::read_vector::<f64>(
            std::fs::File::open(shell.path("x.mtx")).unwrap(),
        )
        .unwrap();
        assert!(
            written == shell.get::<f64>("x.npy").1
                && (written[0] - 1.0).hypot(written[1] - 2.0) < 1e-12
        );
    }
    assert_eq!(shell.results("solve poisson2d:30 --max-iter 3", 1)[0]["status"], "iteration-limit");
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    shell.put("a.npy", &[2, 3], Order::C, &[0.0; 6]);
    for (line, cause) in [
        ("demo --device tpu", "unknown device 'tpu'"),
        ("demo --device cuda:99", "unavailable"),
        ("blas -f gemm -m 3 -n 2 -k 2 --load .", "has the shape [2, 3], and [3, 2] is needed"),
        ("blas -f gemm -m 2000000 -n 2000000 -k 2000000", "out of memory"),
        ("blas -f gemm -m 9999999999999999999 -n 4", "too large"),
        ("blas -f gemm_strided_batched --batch_count 2 --stride_c 1", "overlap"),
        ("blas -f gemm_ex --a_type h", "mixed element types"),
        ("conv -u 0", "invalid stride"),
        ("conv -c 3 -g 2", "invalid groups"),
        ("conv -m trans", "trans"),
        ("conv -F 2", "only the forward direction"),
        ("conv -n 1 --algo abacus", "only abacus was asked for"),
        ("spmv absent.mtx", "cannot read absent.mtx"),
        ("spmv poisson9d:4", "invalid generator"),
        ("solve rmat:5 --precond jacobi", "cannot invert the diagonal"),
        ("solve poisson2d:3 --rtol -1", "relative tolerance"),
    ] {
        let Outcome { status, stdout, stderr } = shell.run_with(line, &[]);
        assert!(
            status == 2 && stdout.is_empty() && stderr.contains(cause),
            "{line}: {status}, {stderr}"
        );
    }
    for variable in ["WAVELANE_DEVICE", "WAVELANE_COMPILE", "WAVELANE_BUNDLES"] {
        let Outcome { status, stderr, .. } =
            shell.run_with("blas -f dot", &[(variable, "nonsense")]);
        assert!(status == 2 && stderr.contains(variable), "{stderr}");
    }
}
