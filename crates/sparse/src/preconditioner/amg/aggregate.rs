//! Grouping nodes into aggregates, after Vaněk, Mandel and Brezina.

use wavelane_hal::Field;

use crate::host::HostPattern;
use crate::memory::{collected, filled, try_push, with_room, zeroed};
use crate::scalar::Scalar;
use crate::{HostCsr, Result};

const FREE: u32 = u32::MAX;

/// The unknowns of each aggregate, as the rows of a pattern. `nodes` says where each node's
/// unknowns start. A node without strong neighbours is left out, since smoothing solves for it.
/// Columns past the last row are other ranks'. A node whose neighbours are all there stays alone.
pub(super) fn aggregates<T: Field>(
    matrix: &HostCsr<T>,
    inverse_diagonal: &[T],
    nodes: &[u32],
    strength: f64,
) -> Result<HostPattern> {
    let unknowns = |node: usize| nodes[node] as usize..nodes[node + 1] as usize;
    let (count, mut node_of) = (nodes.len() - 1, zeroed::<u32>(inverse_diagonal.len())?);
    (0..count).for_each(|node| node_of[unknowns(node)].fill(node as u32));
    let scales = collected(inverse_diagonal.iter().map(|inverse| inverse.modulus().sqrt()))?;
    let strong = HostCsr::<f32>::from_rows([count; 2], &|mut own, part| {
        own.try_for_each(|node| {
            for row in unknowns(node) {
                for (column, value) in matrix.row(row).take_while(|entry| entry.0 < node_of.len()) {
                    let other = node_of[column] as usize;
                    if other != node && value.modulus() * scales[row] * scales[column] > strength {
                        part.push(other, 1.0)?;
                    }
                }
            }
            part.end_row()
        })
    })?;
    let (mut aggregate_of, mut width) = group(&strong.pattern)?;
    let reaches_out = |row| matrix.pattern.row(row).last() >= Some(&(node_of.len() as u32));
    for (node, aggregate) in aggregate_of.iter_mut().enumerate() {
        if *aggregate == FREE && unknowns(node).any(reaches_out) {
            (*aggregate, width) = (width as u32, width + 1);
        }
    }

    let mut membership =
        HostPattern { width, offsets: with_room(node_of.len() + 1)?, columns: Vec::new() };
    membership.offsets.push(0);
    for aggregate in node_of.into_iter().map(|node| aggregate_of[node as usize]) {
        if aggregate != FREE {
            try_push(&mut membership.columns, aggregate)?;
        }
        membership.offsets.push(membership.columns.len() as u32);
    }
    Ok(membership.transposed()?.0)
}

/// The aggregate of each node, and their number.
fn group(strong: &HostPattern) -> Result<(Vec<u32>, usize)> {
    let (mut first, mut count) = (filled(strong.width, FREE)?, 0);
    // A node whose neighbours are all free starts an aggregate with them.
    for node in 0..strong.width {
        let members = || strong.row(node).iter().map(|&other| other as usize).chain([node]);
        if !strong.row(node).is_empty() && members().all(|member| first[member] == FREE) {
            members().for_each(|member| first[member] = count);
            count += 1;
        }
    }
    // Every other node with a neighbour has one in such an aggregate, and joins it.
    let joined = (0..strong.width).map(|node| {
        let nearby = strong.row(node).iter().map(|&other| first[other as usize]);
        std::iter::once(first[node])
            .chain(nearby)
            .find(|&aggregate| aggregate != FREE)
            .unwrap_or(FREE)
    });
    Ok((collected(joined)?, count as usize))
}
