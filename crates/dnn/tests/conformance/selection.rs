//! Finding, listing, compiling ahead, and the handle's settings.

use std::sync::Mutex;
use std::time::Duration;

use wavelane_dnn::hal::ElementType::F32;
use wavelane_dnn::kcache::Cache;
use wavelane_dnn::kcache::select::Basis;
use wavelane_dnn::{
    Activation, Convolution, Device, Direction, Dnn, Layout, Options, Policy, Problem, Search,
};

use crate::case::{Case, NCHW, NHWC, handles_for};

/// Records may not go into the cache that the tests share.
fn private(device: &Device) -> (Dnn, Cache) {
    let cache = Cache::builder().build();
    let options = Options::new().cache(cache.clone());
    (Dnn::with_options(&device.stream().unwrap(), options).unwrap(), cache)
}

fn layer() -> Case {
    Case::square([2, 16, 8, 8], [16, 3, 1, 1], NHWC)
}

#[test]
fn find_ranks_solvers_and_decides_later_calls() {
    let (dnn, _) = private(&Device::cpu());
    for problem in Direction::ALL.map(|direction| layer().going(direction).problem(F32)) {
        assert_eq!(dnn.solutions(&problem).unwrap()[0].basis, Basis::Estimate);
        let found = dnn.find(&problem).unwrap();
        assert!(found.len() > 1 && found.is_sorted_by_key(|solution| solution.time), "{found:?}");
        assert_eq!(dnn.explain(&problem).chosen(), Some(&*found[0].solver));
        assert_eq!(dnn.find(&problem).unwrap()[0].basis, Basis::UserRecord);
        assert_eq!(dnn.tune(&problem, Duration::ZERO).unwrap()[0].basis, Basis::Measurement);
        dnn.forget(&problem);
        assert_eq!(dnn.solutions(&problem).unwrap()[0].basis, Basis::Estimate);
    }
}

#[test]
fn plain_calls_search_and_forget_only_when_told_to() {
    let ((mut dnn, _), case) = (private(&Device::cpu()), layer());
    for (search, family, basis) in [
        (Search::OnRequest, "direct", Basis::Estimate),
        (Search::WhereUnknown, "direct", Basis::UserRecord),
        (Search::Forget, "direct", Basis::Estimate),
    ] {
        dnn.set_search(search);
        case.check(&dnn, F32, &case.solutions(&dnn, F32, family)[0]);
        assert_eq!(case.solutions(&dnn, F32, family)[0].basis, basis, "{search:?}");
    }
}

#[test]
fn listing_compiles_nothing_and_a_compiled_solution_runs_at_once() {
    for device in
        handles_for(F32).iter().map(|dnn| dnn.stream().device()).filter(|device| !device.is_cpu())
    {
        let ((dnn, cache), case) = (private(device), layer());
        let solution = case.solutions(&dnn, F32, "direct/3x3").swap_remove(0);
        assert_eq!(cache.stats().compiled, 0);
        dnn.compile(&case.problem(F32), &solution.solver).unwrap();
        let compiled = cache.stats().compiled;
        case.check(&dnn, F32, &solution);
        assert!(compiled > 0 && cache.stats().compiled == compiled);
    }
}

#[test]
fn a_handle_moves_to_another_stream_which_times_its_kernels() {
    for mut dnn in handles_for(F32) {
        let [old, new] = [dnn.stream().clone(), dnn.stream().device().stream().unwrap()];
        old.set_kernel_timing(true);
        new.set_kernel_timing(true);
        dnn.set_stream(&new).unwrap();
        layer().check_default(&dnn, F32);
        assert!(old.kernel_time().unwrap().is_zero() && !new.kernel_time().unwrap().is_zero());
    }
}

#[test]
fn calls_are_logged_as_commands() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (mut dnn, _) = private(&Device::cpu());
    dnn.set_command_log(Some(|line| LINES.lock().unwrap().push(line.to_owned())));
    let case =
        Case { fusion: Some(Activation::Relu), ..Case::square([2, 4, 5, 6], [8, 3, 2, 2], NCHW) };
    case.check_default(&dnn.with_policy(Policy::new().only("gemm")), F32);
    assert_eq!(
        *LINES.lock().unwrap(),
        [
            "wavelane conv -n 2 -c 4 -k 8 -H 5 -y 3 -p 1 -u 2 -l 1 -W 6 -x 3 -q 1 -v 2 -j 1 -m conv -g 2 -F 1 \
          -b 1 --batch_norm 0.125 --residual --activation relu --algo gemm/cpu"
        ]
    );
}

#[test]
fn a_call_that_falls_back_on_a_full_device_is_logged_once() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let simulator = testkit::Simulator::private();
    let (mut dnn, _) = private(&simulator.device());
    dnn.set_command_log(Some(|line| LINES.lock().unwrap().push(line.to_owned())));
    let (layer, image, filter) = (Convolution::new(), [1, 2, 100, 200], [2, 2, 1, 1]);
    let [x, w, y] = [image, filter, image].map(Layout::row_major);
    let problem = Problem::new::<f32, 4>(Direction::BackwardWeights, &layer, x, w, y).unwrap();
    assert!(dnn.solutions(&problem).unwrap()[0].workspace > 0);
    let ones = dnn.stream().upload(&vec![1.0f32; x.len()]).unwrap();
    let (ones, mut dw) = (ones.view(x).unwrap(), dnn.stream().zeros(w.len()).unwrap());
    simulator.device().set_memory_limit(Some(0));
    dnn.backward_weights(&layer, ones, ones, dw.view_mut(w).unwrap()).unwrap();
    assert_eq!(dnn.stream().download(&dw).unwrap(), [20_000.0; 4]);
    assert_eq!(LINES.lock().unwrap().len(), 1);
}
