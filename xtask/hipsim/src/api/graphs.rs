//! Graphs, captured from streams or built from nodes.

use std::ffi::{c_int, c_uint, c_void};

use super::kernels::launch;
use super::{answer, require, status};
use crate::capture::{Capture, Mode, THREAD_MODE};
use crate::world::{Handle, Result, Status, Work, World};

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, mode: c_int) -> Status {
    status(|world| {
        let capture = Capture::begin(Mode::numbered(mode)?);
        require(stream != 0 && world.stream(stream)?.capture.replace(capture).is_none())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipStreamIsCapturing(stream: Handle, state: *mut c_int) -> Status {
    answer(state, |world| {
        let capture = world.stream(stream)?.capture.as_ref();
        Ok(capture.map_or(0, |capture| 1 + c_int::from(capture.is_invalidated)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipThreadExchangeStreamCaptureMode(mode: *mut c_int) -> Status {
    let Ok(next) = Mode::numbered(*mode) else { return Status::InvalidValue };
    *mode = THREAD_MODE.replace(next) as c_int;
    Status::Success
}

fn add_graph(world: &mut World, work: Option<Vec<Work>>) -> Result<Handle> {
    let handle = world.new_handle();
    world.graphs.insert(handle, work.ok_or(Status::InvalidValue)?);
    Ok(handle)
}

fn remove_graph(graph: Handle) -> Status {
    status(|world| require(world.graphs.remove(&graph).is_some()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status {
    answer(graph, |world| match world.stream(stream)?.capture.take() {
        Some(capture) if capture.is_invalidated => Err(Status::StreamCaptureInvalidated),
        capture => add_graph(world, capture.map(|capture| capture.work)),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphInstantiateWithFlags(
    executable: *mut Handle,
    graph: Handle,
    _flags: u64,
) -> Status {
    answer(executable, |world| add_graph(world, world.graphs.get(&graph).cloned()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Handle, stream: Handle) -> Status {
    status(|world| {
        let captured = world.graphs.get(&executable).ok_or(Status::InvalidHandle)?.clone();
        captured.into_iter().try_for_each(|work| world.enqueue(stream, work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphDestroy(graph: Handle) -> Status {
    remove_graph(graph)
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Handle) -> Status {
    remove_graph(executable)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphCreate(graph: *mut Handle, _flags: c_uint) -> Status {
    answer(graph, |world| add_graph(world, Some(Vec::new())))
}

/// Only chains are modelled: a node depends on the one before it, and is named by its place.
unsafe fn add_node(
    node: *mut Handle,
    graph: Handle,
    after: *const Handle,
    count: usize,
    work: impl FnOnce(&mut World) -> Result<Work>,
) -> Status {
    answer(node, |world| {
        let work = work(world)?;
        let nodes = world.graphs.get_mut(&graph).ok_or(Status::InvalidHandle)?;
        require(if nodes.is_empty() { count == 0 } else { count == 1 && *after == nodes.len() })?;
        nodes.push(work);
        Ok(nodes.len())
    })
}

#[repr(C)]
struct KernelNodeParams {
    blockDim: [c_uint; 3],
    extra: *const c_void,
    func: Handle,
    gridDim: [c_uint; 3],
    kernelParams: *const *const c_void,
    sharedMemBytes: c_uint,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphAddKernelNode(
    node: *mut Handle,
    graph: Handle,
    after: *const Handle,
    count: usize,
    it: &KernelNodeParams,
) -> Status {
    add_node(node, graph, after, count, |world| {
        launch(world, it.func, [it.gridDim, it.blockDim], it.sharedMemBytes, it.kernelParams)
    })
}

#[repr(C)]
struct MemsetParams {
    dst: usize,
    elementSize: c_uint,
    height: usize,
    pitch: usize,
    value: c_uint,
    width: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphAddMemsetNode(
    node: *mut Handle,
    graph: Handle,
    after: *const Handle,
    count: usize,
    it: &MemsetParams,
) -> Status {
    add_node(node, graph, after, count, |_| {
        require(it.elementSize == 1 && it.height == 1 && it.width > 0)?;
        Ok(Work::Fill { into: it.dst, value: it.value as u8, bytes: it.width })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphAddMemcpyNode1D(
    node: *mut Handle,
    graph: Handle,
    after: *const Handle,
    count: usize,
    into: usize,
    from: usize,
    bytes: usize,
    _kind: c_int,
) -> Status {
    add_node(node, graph, after, count, |_| Ok(Work::Copy { from, into, bytes }))
}
