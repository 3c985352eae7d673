//! What `mpiexec` and its like tell a process before MPI has started.

use std::fmt;

/// Those of MPICH and Slurm, of PMIx, of Open MPI and of Cray's launcher.
const RANK_VARIABLES: [&str; 4] = ["PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID"];

/// This process's rank, if a launcher started it.
pub fn rank() -> Option<usize> {
    RANK_VARIABLES.into_iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Whether rank 0 speaks for this process.
pub fn is_follower() -> bool {
    rank().is_some_and(|rank| rank > 0)
}

/// An error that rank 0 has already printed.
#[derive(Debug)]
pub struct Reported;

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("see the message of rank 0")
    }
}

impl std::error::Error for Reported {}
