//! A failure on one rank ends all with the same error, and they can then work again.

use std::sync::atomic::{AtomicUsize, Ordering};

use testkit::Simulator;
use wavelane_sparse::distributed::{DistributedMatrix, HostShare, Partition, Ranks, Schwarz};
use wavelane_sparse::{
    Error, Generator, Identity, Jacobi, Method, Operator, Result, Slice, SliceMut, Sparse, Status,
};

use super::{on_ranks, share_of, solve};
use crate::kit::{cpu, diagonal, drawn, handle};

pub const PLANNED: &str = "a planned panic";

/// Checks that all ranks have the same error, and returns it.
#[track_caller]
fn agreed(ranks: &Ranks, error: Error) -> (usize, String) {
    let Error::Rank { rank, message } = error else { panic!("only this rank has {error}") };
    let own = [rank as u64, xxhash_rust::xxh3::xxh3_64(message.as_bytes())];
    assert!(ranks.all_gather(own).unwrap().iter().all(|&other| other == own), "{message}");
    (rank, message)
}

/// Fails when it has been applied so many times.
struct Fuse(Identity, AtomicUsize);

impl Operator<f64> for Fuse {
    fn shape(&self) -> [usize; 2] {
        [self.0.0; 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, f64>, y: SliceMut<'_, f64>) -> Result<()> {
        if self.1.fetch_sub(1, Ordering::Relaxed) == 0 {
            return Err(Error::Operator("blown".into()));
        }
        self.0.apply(sparse, x, y)
    }
}

#[test]
fn errors_panics_and_breakdowns_reach_every_rank() {
    on_ranks(&[4], |ranks| {
        // The halos are long enough for a send to wait for its receiver.
        let (sparse, rows) = (cpu(), Partition::even(ranks, 8192));
        let opposite = |row: u64| [(row, row, 3.0 + (row % 7) as f64), (row, 8191 - row, 1.0)];
        let share = HostShare::from_triplets(&rows, rows.own().flat_map(opposite)).unwrap();
        let (a, b) = (DistributedMatrix::new(&sparse, &share).unwrap(), drawn(8192, 1));
        for (culprits, after) in [(&[0][..], 0), (&[3], 1), (&[2], 4), (&[1, 2], 2)] {
            let after = if culprits.contains(&ranks.rank()) { after } else { usize::MAX };
            let fuse = Fuse(Identity(rows.own_len()), after.into());
            let error = solve(&sparse, (&a, &b), Method::BiCgStab, Some(&fuse)).unwrap_err();
            let (rank, message) = agreed(ranks, error);
            assert!(culprits.contains(&rank) && message == "blown");
        }

        let stray = (ranks.rank() == 2).then_some((0, 0, 1.0));
        let error = agreed(ranks, HostShare::from_triplets(&rows, stray).unwrap_err());
        assert!(error.0 == 2 && error.1.contains("not in this rank's rows"));
        let unequal = Partition::even(ranks, 8 + ranks.rank() as u64 / 3);
        let error = agreed(ranks, HostShare::<f64>::from_triplets(&unequal, []).unwrap_err());
        assert!(error.1.contains("differs between ranks 0 and 3"));

        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            ranks.together(|| {
                (ranks.rank() == 1).then(|| std::panic::panic_any(PLANNED));
                solve(&sparse, (&a, &b), Method::Cg, None)
            })
        }));
        match outcome {
            Ok(result) => assert_eq!(result.unwrap_err().to_string(), "rank 1: it panicked"),
            Err(_) => assert_eq!(ranks.rank(), 1),
        }
        assert!(solve(&sparse, (&a, &b), Method::Cg, None).unwrap().0.converged());

        for (last, status) in [(-3.0, Status::Breakdown), (f64::NAN, Status::NonFinite)] {
            let share = share_of(&Partition::even(ranks, 4), &diagonal(&[1.0, 1.0, 1.0, last]));
            let a = DistributedMatrix::new(&sparse, &share).unwrap();
            for method in [Method::Cg, Method::SingleReductionCg] {
                assert_eq!(solve(&sparse, (&a, &[1.0; 4]), method, None).unwrap().0.status, status);
            }
        }
    });
}

#[test]
fn one_gpu_may_run_out_of_memory_or_refuse_a_launch_at_any_point() {
    on_ranks(&[2], |ranks| {
        let (simulator, rows) = (Simulator::shared(), Partition::even(ranks, 16));
        let (gpu, b) = (simulator.device(), drawn::<f64>(16, 1));
        let (sparse, share) =
            (handle(&gpu), Generator::Poisson2d(4).generate_share(&rows).unwrap());
        let work = || {
            let a = DistributedMatrix::new(&sparse, &share)?;
            let schwarz = Schwarz::new(&sparse, &a, &share, Jacobi::new(&sparse, share.block())?)?;
            solve(&sparse, (&a, &b), Method::Cg, Some(&schwarz))
        };
        let expected = ranks.together(work).unwrap();
        let is_victim = ranks.rank() == 1;
        let fails = || match ranks.together(work) {
            Ok(found) => {
                assert_eq!(found, expected);
                None
            }
            Err(error) => Some(agreed(ranks, error)),
        };
        let in_use = gpu.memory_usage().in_use;
        for room in (0..).step_by(512) {
            gpu.set_memory_limit(is_victim.then_some(in_use + room));
            let Some((rank, message)) = fails() else {
                assert!(room > 5000, "{room}");
                break;
            };
            assert!(rank == 1 && message.starts_with("out of memory"), "{message}");
            assert_eq!(gpu.memory_usage().in_use, in_use);
        }
        for after in 0..50 {
            simulator.fail_launch(if is_victim { after } else { usize::MAX });
            assert_eq!(fails().unwrap().0, 1);
        }
        assert_eq!(ranks.together(work).unwrap(), expected);
    });
}
