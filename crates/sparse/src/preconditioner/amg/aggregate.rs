//! Grouping nodes into aggregates, after Vaněk, Mandel and Brezina.

use wavelane_hal::Field;

use super::strength::{Link, Strength};
use crate::Result;
use crate::host::HostPattern;
use crate::memory::{collected, filled, try_push, with_room, zeroed};
use crate::scalar::Scalar;

const FREE: u32 = u32::MAX;

/// The unknowns of each aggregate, as the rows of a pattern. `nodes` says where each node's
/// unknowns start. A node without neighbours is left out, since smoothing solves for it.
/// Columns past the last row are other ranks'. A node whose neighbours are all there stays alone.
pub(super) fn aggregates<T: Field>(
    strength: &Strength<'_, T>,
    nodes: &[u32],
) -> Result<HostPattern> {
    let (matrix, count) = (strength.matrix, nodes.len() - 1);
    let unknowns = |node: usize| nodes[node] as usize..nodes[node + 1] as usize;
    let mut node_of = zeroed::<u32>(matrix.shape()[0])?;
    (0..count).for_each(|node| node_of[unknowns(node)].fill(node as u32));
    let node_of = &node_of;
    // The other node and the entry of each link of a kind.
    let links = |node: usize, kind: Link| {
        let offsets = &matrix.pattern.offsets;
        let entries =
            offsets[nodes[node] as usize] as usize..offsets[nodes[node + 1] as usize] as usize;
        entries.filter(move |&entry| strength.links[entry].is(kind)).filter_map(move |entry| {
            let other = *node_of.get(matrix.pattern.columns[entry] as usize)? as usize;
            (other != node).then_some((other, entry))
        })
    };
    let is_hub = collected((0..count).map(|node| unknowns(node).any(|row| strength.is_hub(row))))?;

    // A node whose strong neighbours are all free starts an aggregate with them.
    let (mut first, mut width, mut members) = (filled(count, FREE)?, 0, Vec::new());
    'nodes: for node in 0..count {
        if first[node] != FREE {
            continue;
        }
        members.clear();
        for (other, ..) in links(node, Link::STRONG).filter(|link| !is_hub[link.0] && !is_hub[node])
        {
            if first[other] != FREE {
                continue 'nodes;
            }
            try_push(&mut members, other)?;
        }
        if is_hub[node] || !members.is_empty() {
            members.iter().chain([&node]).for_each(|&member| first[member] = width);
            width += 1;
        }
    }
    // Every other node joins the aggregate that it is most tied to, if possible by a strong link.
    let joined = |node: usize, known: &[u32], kind: Link| {
        let ties = links(node, kind).filter(|link| known[link.0] != FREE);
        let ties = ties.map(|(other, entry)| (other, matrix.values[entry].modulus()));
        let best = ties.reduce(|best, link| if link.1 > 1.01 * best.1 { link } else { best });
        best.map_or(FREE, |link| known[link.0])
    };
    for kind in [Link::STRONG, Link::COUPLED] {
        let next =
            |node| if first[node] == FREE { joined(node, &first, kind) } else { first[node] };
        first = collected((0..count).map(next))?;
    }
    let reaches_out = |row| matrix.pattern.row(row).last() >= Some(&(node_of.len() as u32));
    for (node, aggregate) in first.iter_mut().enumerate() {
        if *aggregate == FREE && unknowns(node).any(reaches_out) {
            (*aggregate, width) = (width, width + 1);
        }
    }

    let offsets = with_room(node_of.len() + 1)?;
    let mut membership = HostPattern { width: width as usize, offsets, columns: Vec::new() };
    membership.offsets.push(0);
    for aggregate in node_of.iter().map(|&node| first[node as usize]) {
        if aggregate != FREE {
            try_push(&mut membership.columns, aggregate)?;
        }
        membership.offsets.push(membership.columns.len() as u32);
    }
    Ok(membership.transposed()?.0)
}
