//! A test double for `libamdhip64` and `libhiprtc`.
//!
//! It compiles kernels with the host's C++ compiler (`CXX`, else `c++`) and runs their threads as
//! fibers. `HIPSIM_DEVICES` lists the architectures to show, by default `gfx942,gfx1100,sm_90a`.
//! Its properties, its last error and what it forbids during a capture are as in AMD's runtime.
//!
//! It is stricter than a real runtime, to bring faults out:
//! - work waits until a synchronisation demands it, and freeing memory demands nothing;
//! - fresh global and shared memory holds NaN, and ends at a guard page;
//! - each wave runs as far ahead of the others as barriers allow, and a deadlock is an error;
//! - `hipsim_fail_allocation`, `hipsim_exhaust_memory` and `hipsim_fail_launch` make later calls fail.

mod api;
mod architecture;
mod capture;
mod compile;
mod guarded;
mod machine;
mod module;
mod world;
