//! The CPU's threads, and what a child of `fork` can do.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use wavelane_hal::{Device, Error, threads};

fn use_every_way_of_sharing() {
    assert_eq!(threads::map(100, &|task| 2 * task), Vec::from_iter((0..200).step_by(2)));
    let [mut a, mut b, mut c, mut d] = [0; 4];
    threads::join(&mut || a += 1, &mut || b += 2);
    threads::beside(&mut || c += 3, &mut || d += 4);
    assert_eq!([a, b, c, d], [1, 2, 3, 4]);
}

#[test]
fn stretches_hold_each_item_once() {
    let stream = Device::cpu().stream().unwrap();
    for (count, items) in [1, 3, 8].into_iter().flat_map(|it| [0, 1, 7, 1001].map(|n| (it, n))) {
        let seen = std::sync::Mutex::new(Vec::new());
        let job =
            || threads::for_each_stretch(items, &|stretch| seen.lock().unwrap().extend(stretch));
        stream.with_threads(count.try_into().unwrap()).run_on_host(&[], job).unwrap();
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..items), "{count} threads");
    }
}

#[test]
fn a_callers_own_pool_does_the_work() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| {
        assert_eq!(threads::count(), 3);
        assert!(threads::map(64, &|_| pool.current_thread_index()).iter().all(Option::is_some));
    });
}

#[test]
fn a_streams_own_count_holds_for_its_work_alone() {
    let (stream, usual) = (Device::cpu().stream().unwrap(), threads::count());
    for count in [1, 3] {
        let job = || {
            use_every_way_of_sharing();
            threads::map(64, &|_| (thread::current().id(), threads::count()))
        };
        let limited = stream.with_threads(count.try_into().unwrap());
        let seen =
            std::collections::HashSet::<_>::from_iter(limited.run_on_host(&[], job).unwrap());
        assert!(seen.iter().all(|&(_, inside)| inside == count), "{seen:?}");
        assert!(count > 1 || seen == [(thread::current().id(), 1)].into(), "{seen:?}");
        assert_eq!(stream.run_on_host(&[], threads::count), Ok(usual));
    }
}

#[test]
fn a_job_ends_after_its_last_task_and_passes_on_a_panic() {
    let stream = Device::cpu().stream().unwrap().with_threads(2.try_into().unwrap());
    let (both_have_begun, caller) = (std::sync::Barrier::new(2), thread::current().id());
    let has_finished = AtomicBool::new(false);
    let task = |_| {
        both_have_begun.wait();
        if thread::current().id() != caller {
            thread::sleep(std::time::Duration::from_millis(20));
            has_finished.store(true, Ordering::Relaxed);
            std::panic::resume_unwind(Box::new(7));
        }
    };
    let job =
        std::panic::AssertUnwindSafe(|| stream.run_on_host(&[], || threads::for_each(2, &task)));
    assert_eq!(std::panic::catch_unwind(job).unwrap_err().downcast_ref(), Some(&7));
    assert!(has_finished.load(Ordering::Relaxed));
}

#[test]
fn the_caller_works_alone_when_threads_cannot_start() {
    const STACK: &str = "RUST_MIN_STACK";
    if std::env::var_os(STACK).is_some() {
        assert!(thread::Builder::new().spawn(|| ()).is_err());
        assert_eq!(threads::count(), 5);
        return use_every_way_of_sharing();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap(), "--test-threads=1"]);
    let output = again.env(STACK, (1u64 << 60).to_string()).env("RAYON_NUM_THREADS", "5").output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
}

#[cfg(unix)]
#[test]
fn a_child_computes_whatever_other_threads_were_doing() {
    let (stream, is_over) = (Device::cpu().stream().unwrap(), AtomicBool::new(false));
    let allocate = || assert_eq!(stream.zeros::<u8>(16).unwrap().len(), 16);
    use_every_way_of_sharing();
    let all_ended_well = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                allocate();
            }
        });
        let child = || {
            allocate();
            use_every_way_of_sharing();
        };
        let all_ended_well = (0..30).all(|_| testkit::passes_in_child(child));
        is_over.store(true, Ordering::Relaxed);
        all_ended_well
    });
    assert!(all_ended_well);
}

#[cfg(unix)]
#[test]
fn a_child_is_refused_its_parents_gpu() {
    for stream in crate::gpu_streams() {
        let buffer = stream.upload(&[7u32]).unwrap();
        let refusal = Error::Forked { backend: stream.device().id().backend() };
        assert!(testkit::passes_in_child(|| {
            assert_eq!(stream.download(&buffer), Err(refusal.clone()));
            assert_eq!(stream.device().stream().unwrap_err(), refusal);
        }));
        assert_eq!(stream.download(&buffer).unwrap(), [7]);
    }
}
