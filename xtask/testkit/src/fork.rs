use std::panic::{AssertUnwindSafe, catch_unwind};

/// Whether `check` ends without a panic in a child of `fork`. A hang is a failure.
pub fn passes_in_child(check: impl FnOnce()) -> bool {
    const SECONDS: u32 = 60;
    // SAFETY: the child leaves without running anything of the test harness's.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(SECONDS);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        let mut status = 0;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}
