//! Permutations, and an ordering that narrows a matrix's band.

use wavelane_hal::Field;

use super::{Graph, HostCsr, HostPattern};
use crate::Result;
use crate::error::{expect_square, invalid};
use crate::indices::Checked;
use crate::memory::{check_room, with_room, zeroed};

/// An ordering of 0..n, which lists for each new position the old one that moves there.
///
/// Uploaded as [`Indices`](crate::Indices), it permutes a vector by gathering, and undoes that by
/// scattering.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Permutation(pub(super) Vec<u32>);

impl Permutation {
    /// The order must hold each number below its length once.
    pub fn new(order: &[usize]) -> Result<Self> {
        match Checked::new(&mut order.iter().copied(), order.len())? {
            Checked { indices, repeated: None } => Ok(Self(indices)),
            Checked { repeated: Some(index), .. } => {
                Err(invalid("permutation", format!("{index} occurs more than once")))
            }
        }
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The old position of each new one.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        self.0.iter().map(|&old| old as usize)
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Result<Self> {
        let mut inverse = zeroed(self.len())?;
        (0..).zip(self.iter()).for_each(|(new, old)| inverse[old] = new);
        Ok(Self(inverse))
    }
}

impl<T: Field> HostCsr<T> {
    /// The reverse Cuthill-McKee ordering of a square matrix's symmetrised pattern.
    pub fn reverse_cuthill_mckee(&self) -> Result<Permutation> {
        reverse_cuthill_mckee(&self.pattern)
    }

    /// The approximate minimum degree ordering of a square matrix's symmetrised pattern, which keeps
    /// the fill of a factorisation small.
    pub fn minimum_degree(&self) -> Result<Permutation> {
        minimum_degree(&self.pattern)
    }
}

fn minimum_degree(pattern: &HostPattern) -> Result<Permutation> {
    let size = expect_square(pattern.shape())?;
    // The crate aborts where it cannot allocate.
    check_room::<usize>(5 * pattern.columns.len() + 16 * size)?;
    // It also expects every diagonal entry.
    let (mut offsets, mut columns) =
        (with_room(size + 1)?, with_room(pattern.columns.len() + size)?);
    offsets.push(0);
    for row in 0..size {
        let own = || pattern.row(row).iter().map(|&column| column as usize);
        columns.extend(own().filter(|&j| j < row).chain([row]).chain(own().filter(|&j| j > row)));
        offsets.push(columns.len());
    }
    let (order, ..) = amd::order(size, &offsets, &columns, &amd::Control::default())
        .map_err(|status| invalid("matrix", format!("it cannot be ordered: {status:?}")))?;
    Permutation::new(&order)
}

fn reverse_cuthill_mckee(pattern: &HostPattern) -> Result<Permutation> {
    let size = expect_square(pattern.shape())?;
    let mut search =
        Search { graph: Graph::new(pattern)?, is_placed: zeroed(size)?, order: with_room(size)? };
    for vertex in 0..size {
        if search.is_placed[vertex] {
            continue;
        }
        // Moves to the far end of the component for as long as that deepens the search.
        let (first, mut root, mut deepest) = (search.order.len(), vertex, 0);
        while let (depth, farthest) = search.place_component(root)
            && depth > deepest
        {
            (root, deepest) = (farthest, depth);
            search
                .order
                .drain(first..)
                .for_each(|vertex| search.is_placed[vertex as usize] = false);
        }
    }
    search.order.reverse();
    Ok(Permutation(search.order))
}

struct Search<'a> {
    graph: Graph<'a>,
    is_placed: Vec<bool>,
    order: Vec<u32>,
}

impl Search<'_> {
    /// Breadth first, by rising degree. Returns the depth, and the deepest vertex of least degree.
    fn place_component(&mut self, root: usize) -> (usize, usize) {
        let Self { graph, is_placed, order } = self;
        let degree = |vertex: &u32| graph.degree(*vertex as usize);
        let (mut level, mut depth) = (order.len()..order.len() + 1, 0);
        is_placed[root] = true;
        order.push(root as u32);
        loop {
            for position in level.clone() {
                let first_new = order.len();
                for neighbour in graph.neighbours(order[position] as usize) {
                    if !std::mem::replace(&mut is_placed[neighbour], true) {
                        order.push(neighbour as u32);
                    }
                }
                order[first_new..].sort_by_key(degree);
            }
            if order.len() == level.end {
                let farthest = order[level].iter().copied().min_by_key(degree);
                return (depth, farthest.map_or(root, |vertex| vertex as usize));
            }
            (level, depth) = (level.end..order.len(), depth + 1);
        }
    }
}
