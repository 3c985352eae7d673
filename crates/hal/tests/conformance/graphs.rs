use std::sync::RwLock;

use wavelane_hal::{Device, Error, Workspace};

use crate::{Accumulate, gpu_streams};

/// Drivers refuse to wait for a whole device while any of its streams is capturing.
pub static NO_CAPTURE: RwLock<()> = RwLock::new(());

#[test]
fn a_graph_runs_only_when_replayed_and_keeps_its_buffers() {
    let _capturing = NO_CAPTURE.read();
    for stream in gpu_streams() {
        let (accumulate, other) = (Accumulate::new(&stream), stream.device().stream().unwrap());
        let (mut x, mut y) = (stream.upload(&[1, 2]).unwrap(), stream.zeros(2).unwrap());
        let graph = stream.capture(|| {
            let mut doubled = stream.zeros(2)?;
            accumulate.run(&stream, &mut doubled, 2, &x)?;
            accumulate.run(&stream, &mut y, 1, &doubled)
        });
        let graph = graph.unwrap();
        assert_eq!(stream.download(&y).unwrap(), [0, 0]);

        stream.replay(&graph).unwrap();
        other.copy(&other.upload(&[10, 20]).unwrap(), &mut x).unwrap();
        drop((x, accumulate));
        let bystanders = [(); 3].map(|()| stream.upload(&[7u32, 7]).unwrap());
        stream.replay(&graph).unwrap();
        drop(graph);
        assert_eq!(other.download(&y).unwrap(), [22, 44]);
        assert!(bystanders.iter().all(|buffer| stream.download(buffer).unwrap() == [7, 7]));
    }
}

#[test]
fn the_host_cannot_read_or_wait_during_a_capture() {
    let _capturing = NO_CAPTURE.read();
    for stream in gpu_streams() {
        let buffer = stream.upload(&[1u8]).unwrap();
        let attempts: [&dyn Fn() -> Result<(), Error>; 5] = [
            &|| stream.download(&buffer).map(drop),
            &|| stream.upload(&[1u8]).map(drop),
            &|| stream.synchronize(),
            &|| stream.device().synchronize(),
            &|| stream.capture(|| Ok(())).map(drop),
        ];
        for attempt in attempts {
            assert!(matches!(stream.capture(attempt), Err(Error::DuringCapture { .. })));
            assert_eq!(stream.download(&buffer).unwrap(), [1]);
        }
    }
}

#[test]
fn a_capture_leaves_the_stream_and_the_workspace_to_others() {
    let _capturing = NO_CAPTURE.read();
    for stream in gpu_streams() {
        let workspace = Workspace::growing();
        let graph = stream.capture(|| {
            let elsewhere = || stream.download(&stream.upload(&[4u8])?);
            assert_eq!(std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?, [4]);
            stream.fill_zero(workspace.lease(&stream, 64)?.bytes().unwrap())
        });
        stream.replay(&graph.unwrap()).unwrap();
        assert_eq!(workspace.size(), 0, "the graph has scratch of its own");
    }
}

#[test]
fn the_cpu_says_that_it_cannot_capture() {
    let stream = Device::cpu().stream().unwrap();
    assert!(!stream.can_capture());
    assert!(matches!(
        stream.capture(|| Ok(())),
        Err(Error::Unsupported { feature: "graph capture", .. })
    ));
}
