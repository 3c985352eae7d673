//! The pattern of ILU(p).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Result;
use crate::host::{HostPattern, check_size};
use crate::memory::{filled, try_push, with_room};

/// The matrix's entries and the diagonal have level zero, and an entry that two others fill in has
/// one more than their sum. `admit` may refuse each count of entries on the way.
pub(super) fn pattern(
    matrix: &HostPattern,
    highest: u8,
    admit: &dyn Fn(usize) -> Result<()>,
) -> Result<HostPattern> {
    let size = matrix.width;
    let mut factors =
        HostPattern { width: size, offsets: with_room(size + 1)?, columns: Vec::new() };
    let (mut levels, mut diagonals) = (Vec::<u8>::new(), with_room::<usize>(size)?);
    // For each column, the last row that had it and its level there.
    let (mut known, mut pending) = (filled(size, (u32::MAX, 0u8))?, BinaryHeap::new());
    factors.offsets.push(0);
    for row in 0..size as u32 {
        let note = |known: &mut [(u32, u8)],
                    pending: &mut BinaryHeap<_>,
                    column: u32,
                    level: u8| match &mut known[column as usize] {
            (owner, least) if *owner == row => *least = level.min(*least),
            new => {
                *new = (row, level);
                pending.push(Reverse(column));
            }
        };
        matrix
            .row(row as usize)
            .iter()
            .chain([&row])
            .for_each(|&j| note(&mut known, &mut pending, j, 0));
        while let Some(Reverse(column)) = pending.pop() {
            let own = known[column as usize].1;
            if column == row {
                diagonals.push(levels.len());
            } else if column < row && own < highest {
                let upper = diagonals[column as usize] + 1..factors.entries(column as usize).end;
                for (&next, &level) in factors.columns[upper.clone()].iter().zip(&levels[upper]) {
                    if level < highest - own {
                        note(&mut known, &mut pending, next, own + level + 1);
                    }
                }
            }
            try_push(&mut factors.columns, column)?;
            try_push(&mut levels, own)?;
        }
        admit(levels.len())?;
        check_size([size as u128; 2], levels.len() as u128)?;
        factors.offsets.push(levels.len() as u32);
    }
    Ok(factors)
}
