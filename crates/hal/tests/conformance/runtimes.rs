//! Living with what the vendors' runtimes report and forbid, and with the program around us.

use testkit::Simulator;
use wavelane_hal::{DeviceId, DeviceRequest, Error, Stream, Version, Workspace};

use crate::Accumulate;

#[test]
fn amd_cards_have_their_published_figures() {
    let cards = Simulator::posing_as("mi300x,rx7900xtx,rx7900xtx-windows", Version::new(6, 3));
    let figures = cards.devices().into_iter().map(|device| {
        let card = device.properties();
        (card.memory_bandwidth / 1_000_000_000, card.shared_memory_per_unit >> 10)
    });
    assert_eq!(Vec::from_iter(figures), [(5300, 64), (960, 128), (960, 128)]);
}

#[test]
fn a_discrete_gpu_comes_before_an_integrated_one() {
    for hip in [Version::new(6, 0), Version::new(7, 0)] {
        let machine = Simulator::posing_as("radeon780m,rx7900xtx", hip);
        assert!(machine.device().properties().integrated, "{hip}");
        let chosen = machine.discovery().open(DeviceRequest::Auto).unwrap().device;
        assert_eq!(chosen.id(), DeviceId::Hip(1), "{hip}");
    }
}

#[test]
fn an_error_that_we_recover_from_is_not_left_for_the_program() {
    let simulator = Simulator::private();
    let stream = simulator.device().stream().unwrap();
    drop(stream.zeros::<u8>(1 << 10).unwrap());
    simulator.fail_allocation(0);
    stream.zeros::<u8>(1 << 20).unwrap();
    assert_eq!(simulator.last_error(), 0);
}

#[test]
fn our_graphs_and_other_threads_copies_leave_each_other_alone() {
    let simulator = Simulator::private();
    let stream = simulator.device().stream().unwrap();
    let accumulate = Accumulate::new(&stream);
    let (x, mut y) = (stream.upload(&[1, 2]).unwrap(), stream.zeros(2).unwrap());
    let graph = stream.capture(|| {
        stream.copy(&x, &mut y)?;
        let elsewhere = std::thread::scope(|it| it.spawn(|| simulator.copy_synchronously()).join());
        assert_eq!(elsewhere.unwrap(), 0);
        accumulate.run(&stream, &mut y, 2, &x)
    });
    stream.replay(&graph.unwrap()).unwrap();
    assert_eq!(stream.download(&y).unwrap(), [3, 6]);
}

/// The first stream stands for the program's.
fn borrowed(simulator: &Simulator) -> (Stream, Stream) {
    let owner = simulator.device().stream().unwrap();
    // SAFETY: the callers keep the owner for longer.
    let borrowed = unsafe { Stream::from_raw(owner.device(), owner.as_raw().unwrap()) };
    (owner, borrowed.unwrap())
}

#[test]
fn work_on_a_borrowed_stream_does_not_ruin_a_capture_elsewhere() {
    let simulator = Simulator::private();
    let ((_owner, stream), captured) = (borrowed(&simulator), simulator.device().stream().unwrap());
    let replay = simulator.capture(captured.as_raw().unwrap(), || {
        let (x, mut y) = (stream.upload(&[1, 2]).unwrap(), stream.zeros(2).unwrap());
        Accumulate::new(&stream).run(&stream, &mut y, 3, &x).unwrap();
        drop(x);
        stream.device().trim_memory().unwrap();
        assert_eq!(stream.download(&y).unwrap(), [3, 6]);
    });
    replay();
}

#[test]
fn the_programs_graph_keeps_its_scratch_when_the_workspace_grows() {
    let simulator = Simulator::private();
    let ((_owner, stream), workspace) = (borrowed(&simulator), Workspace::growing());
    let (x, mut y) = (stream.upload(&[1u8, 2]).unwrap(), stream.zeros::<u8>(2).unwrap());
    let replay = simulator.capture(stream.as_raw().unwrap(), || {
        let mut scratch = workspace.lease(&stream, 2).unwrap();
        stream.copy(&x, scratch.bytes().unwrap()).unwrap();
        stream.copy(scratch.bytes().unwrap().as_shared(), &mut y).unwrap();
        assert!(matches!(stream.download(&y), Err(Error::DuringCapture { .. })));
    });
    drop(workspace.lease(&stream, 1 << 20).unwrap());
    let bystanders = [(); 3].map(|()| stream.upload(&[7u8, 7]).unwrap());
    replay();
    assert_eq!(stream.download(&y).unwrap(), [1, 2]);
    assert!(bystanders.iter().all(|buffer| stream.download(buffer).unwrap() == [7, 7]));
}

#[cfg(target_os = "linux")]
#[test]
fn pips_rocm_is_found_in_the_active_environment() {
    use wavelane_hal::{Backend, Discovery};

    const PLANTED: &str = "PLANTED_HIPRTC";
    let search = || Discovery::default().compiler_library(Backend::Hip);
    if let Some(planted) = std::env::var_os(PLANTED) {
        return assert_eq!(search().unwrap().path(), planted);
    }
    if search().is_ok() {
        return testkit::skip("an installed hiprtc comes first");
    }
    let environment = tempfile::tempdir().unwrap();
    let folder = environment.path().join("lib/python3.12/site-packages/_rocm_sdk_core/lib");
    let hiprtc = folder.join("libhiprtc.so.7");
    std::fs::create_dir_all(folder).unwrap();
    std::os::unix::fs::symlink(Simulator::shared().path(), &hiprtc).unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    again.env("VIRTUAL_ENV", environment.path()).env(PLANTED, hiprtc);
    let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
