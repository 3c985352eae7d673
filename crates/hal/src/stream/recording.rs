//! Describing a graph to the driver.
//!
//! While any HIP stream captures, every thread's `hipMemcpy`, `hipMemset` and
//! `hipDeviceSynchronize` fail, and ruin the capture. So on HIP a graph is built from nodes, and only
//! another library's work is captured. On CUDA, all of it is captured on a private stream.

use std::ffi::c_int;

use super::Queue;
use crate::driver::{Context, FillNode, Handle, KernelNode, RELAXED_CAPTURE, call};
use crate::error::log_in_drop;
use crate::{DevicePtr, RawStream, Result};

/// `hipMemcpyDeviceToDevice`.
const ON_DEVICE: c_int = 3;

/// Work that HIP can add to a graph without a capture.
pub(crate) enum Node {
    Kernel(KernelNode),
    Fill { target: DevicePtr, bytes: usize },
    Copy { from: DevicePtr, into: DevicePtr, bytes: usize },
}

/// A graph that is ready to launch.
pub(super) struct Executable {
    context: &'static Context,
    handle: Handle,
}

impl Executable {
    /// # Safety
    /// The stream and all that the graph touches are alive.
    pub unsafe fn launch(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, graph_launch(self.handle, stream)) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: we created the graph, and its owner has waited for its kernels.
        log_in_drop(unsafe { call!(self.context, graph_release(self.handle)) });
    }
}

/// A graph in the making, as parts that are launched one after another.
pub(super) struct Recording {
    context: &'static Context,
    finished: Vec<Executable>,
    open: Option<Part>,
}

enum Part {
    Captured(Queue),
    Built { graph: Handle, last_node: Option<Handle> },
}

impl Recording {
    pub fn new(context: &'static Context) -> Self {
        Self { context, finished: Vec::new(), open: None }
    }

    pub fn takes_nodes(&self) -> bool {
        self.context.table().graph_create.is_some()
    }

    /// A stream whose work comes next in the graph.
    pub fn stream(&mut self) -> Result<RawStream> {
        if let Some(Part::Captured(queue)) = &self.open {
            return Ok(queue.raw);
        }
        self.close_part()?;
        let queue = Queue::create(self.context)?;
        let raw = queue.raw;
        // SAFETY: the stream is alive and ours alone.
        unsafe { call!(self.context, begin_capture(raw, RELAXED_CAPTURE)) }?;
        self.open = Some(Part::Captured(queue));
        Ok(raw)
    }

    /// # Safety
    /// The node is valid work for this device, which the caller has made current.
    pub unsafe fn add(&mut self, node: &Node) -> Result<()> {
        const FEATURE: &str = "graph nodes";
        let (context, table) = (self.context, self.context.table());
        let (mut graph, mut last_node) = (Handle::default(), None);
        if let Some(Part::Built { graph: open, last_node: last }) = self.open {
            (graph, last_node) = (open, last);
        } else {
            self.close_part()?;
            let create = context.require(table.graph_create, FEATURE)?;
            // SAFETY: the out-pointer is valid.
            context.check("graph_create", unsafe { create(&mut graph, 0) })?;
            self.open = Some(Part::Built { graph, last_node });
        }

        let (mut added, earlier) = (Handle::default(), last_node.as_slice());
        let (after, count) = (earlier.as_ptr(), earlier.len());
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        let status = unsafe {
            match *node {
                Node::Kernel(ref kernel) => {
                    let add = context.require(table.add_kernel_node, FEATURE)?;
                    add(&mut added, graph, after, count, kernel)
                }
                Node::Fill { target, bytes } => {
                    let add = context.require(table.add_fill_node, FEATURE)?;
                    add(&mut added, graph, after, count, &FillNode::zeros(target, bytes))
                }
                Node::Copy { from, into, bytes } => {
                    let add = context.require(table.add_copy_node, FEATURE)?;
                    add(&mut added, graph, after, count, into, from, bytes, ON_DEVICE)
                }
            }
        };
        context.check("add_node", status)?;
        self.open = Some(Part::Built { graph, last_node: Some(added) });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Executable>> {
        self.close_part()?;
        Ok(std::mem::take(&mut self.finished))
    }

    fn close_part(&mut self) -> Result<()> {
        let context = self.context;
        let executable = self.end_part(|graph| {
            let mut handle = Handle::default();
            // SAFETY: the graph is alive and the out-pointer is valid.
            unsafe { call!(context, graph_instantiate(&mut handle, graph, 0)) }?;
            Ok(Executable { context, handle })
        })?;
        self.finished.extend(executable);
        Ok(())
    }

    /// Ends the open part, if there is one, and lends its graph to `consume`.
    fn end_part<R>(&mut self, consume: impl FnOnce(Handle) -> Result<R>) -> Result<Option<R>> {
        let graph = match self.open.take() {
            None => return Ok(None),
            Some(Part::Built { graph, .. }) => graph,
            Some(Part::Captured(queue)) => {
                let mut graph = Handle::default();
                // SAFETY: the stream is capturing, and the out-pointer is valid.
                unsafe { call!(self.context, end_capture(queue.raw, &mut graph)) }?;
                graph
            }
        };
        let outcome = consume(graph);
        // SAFETY: an instantiated graph does not need its description.
        log_in_drop(unsafe { call!(self.context, graph_destroy(graph)) });
        outcome.map(Some)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        log_in_drop(self.end_part(|_| Ok(())).map(drop));
    }
}
