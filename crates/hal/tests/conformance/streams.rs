use std::time::Duration;

use proptest::prelude::*;
use testkit::Simulator;
use wavelane_hal::{Device, Error, Geometry, Slice};
use wavelane_kcache::{Cache, Kernel, Source};

use crate::{Accumulate, gpu_streams};

proptest! {
    #![proptest_config(testkit::cases(64))]

    /// Each step reads one buffer and writes or replaces another, on any stream, with no events.
    #[test]
    fn work_across_streams_has_the_order_of_the_calls(
        steps in prop::collection::vec((0..3usize, 0..4usize, 1..4usize, prop::bool::weighted(0.2)), 1..40),
    ) {
        for device in testkit::gpus() {
            let streams = [(); 3].map(|()| device.stream().unwrap());
            let (accumulate, mut model) = (Accumulate::new(&streams[0]), [1u32, 2, 3, 4]);
            let mut buffers = model.map(|value| streams[0].upload(&[value]).unwrap());
            for &(stream, target, distance, replace) in &steps {
                let (stream, source) = (&streams[stream], (target + distance) % 4);
                if replace {
                    (buffers[target], model[target]) = (stream.zeros(1).unwrap(), 0);
                }
                let [y, x] = buffers.get_disjoint_mut([target, source]).unwrap();
                accumulate.run(stream, y, 3, &*x).unwrap();
                model[target] = model[target].wrapping_add(model[source].wrapping_mul(3));
            }
            prop_assert_eq!(buffers.each_ref().map(|buffer| streams[1].download(buffer).unwrap()[0]), model);
        }
    }
}

#[test]
fn threads_share_a_stream_and_an_input() {
    for stream in gpu_streams() {
        let (accumulate, x) = (Accumulate::new(&stream), stream.upload(&[1; 8]).unwrap());
        let mut y = stream.zeros(8).unwrap();
        let (left, right) = y.as_slice_mut().split_at(4).unwrap();
        std::thread::scope(|scope| {
            for (mut half, stream) in
                [(left, stream.clone()), (right, stream.device().stream().unwrap())]
            {
                let (accumulate, x) = (&accumulate, &x);
                scope.spawn(move || {
                    (0..50).for_each(|_| accumulate.run(&stream, half.reborrow(), 1, x).unwrap())
                });
            }
        });
        assert_eq!(stream.download(&y).unwrap(), [50; 8]);
    }
}

#[test]
fn events_order_and_time_work() {
    for stream in testkit::streams() {
        let (other, start) = (stream.device().stream().unwrap(), stream.record().unwrap());
        let _buffer = stream.zeros::<u8>(1 << 24).unwrap();
        let end = stream.record().unwrap();
        other.wait(&end).unwrap();
        other.synchronize().unwrap();
        assert!(end.is_complete().unwrap());
        assert!(end.elapsed_since(&start).unwrap() > Duration::ZERO);
    }
}

#[test]
fn waiting_for_the_device_finishes_every_stream() {
    for device in testkit::devices() {
        let streams = [(); 2].map(|()| device.stream().unwrap());
        let _alone = crate::graphs::NO_CAPTURE.write();
        let events = streams
            .each_ref()
            .map(|stream| (stream.zeros::<u8>(1 << 20), stream.record().unwrap()));
        device.synchronize().unwrap();
        assert!(events.iter().all(|(_, event)| event.is_complete().unwrap()));
    }
}

#[test]
fn kernel_time_is_switched_on_summed_and_reset() {
    for stream in testkit::streams() {
        let (x, mut y) = (stream.zeros(64).unwrap(), stream.zeros(64).unwrap());
        let mut work = || match stream.device().is_cpu() {
            true => {
                stream.run_on_host(&[], || std::thread::sleep(Duration::from_micros(10))).unwrap()
            }
            false => Accumulate::new(&stream).run(&stream, &mut y, 1, &x).unwrap(),
        };
        work();
        assert_eq!(stream.kernel_time(), Ok(Duration::ZERO));
        stream.set_kernel_timing(true);
        work();
        let once = stream.kernel_time().unwrap();
        work();
        assert!(once > Duration::ZERO && stream.kernel_time().unwrap() > once);
        stream.reset_kernel_time();
        stream.set_kernel_timing(false);
        work();
        assert_eq!(stream.kernel_time(), Ok(Duration::ZERO));
    }
}

#[test]
fn what_belongs_to_another_device_is_refused() {
    let elsewhere = Simulator::private().device().stream().unwrap();
    let (foreign, event) = (elsewhere.zeros::<u32>(1).unwrap(), elsewhere.record().unwrap());
    for stream in testkit::streams() {
        assert!(matches!(stream.download(&foreign), Err(Error::WrongDevice { .. })));
        assert!(matches!(stream.wait(&event), Err(Error::WrongDevice { .. })));
        assert_eq!(
            stream.download(Slice::from(&[1u8][..])).is_ok(),
            stream.device() == &Device::cpu()
        );
    }
    assert!(matches!(foreign.as_slice().into_host(), Err(Error::WrongDevice { .. })));
}

#[test]
fn a_lost_device_is_its_own_error_and_drops_cleanly() {
    if std::env::var("WAVELANE_TEST_BACKENDS").is_ok_and(|wanted| !wanted.contains("sim")) {
        return testkit::skip("the simulator is not selected");
    }
    let simulator = Simulator::private();
    let stream = simulator.device().stream().unwrap();
    let source = Source::new(
        "fail.hip",
        "#include \"prelude.h\"\nextern \"C\" WL_GLOBAL void fail() { wl::expect(false); }",
    );
    let fail =
        Cache::builder().build().load(stream.device(), &Kernel::entry(&source, "fail")).unwrap();
    let buffer = stream.zeros::<u8>(1).unwrap();
    // SAFETY: the kernel has no parameters and touches nothing.
    unsafe { stream.launch(&fail, Geometry::strided(1, 1), &[], &[]) }.unwrap();
    assert!(matches!(stream.download(&buffer), Err(Error::DeviceLost { .. })));
    assert!(matches!(simulator.device().stream(), Err(Error::DeviceLost { .. })));
    drop((buffer, fail, stream));
    let _ = simulator.device().trim_memory();
    assert_eq!(simulator.live_allocations(), 0);
}
