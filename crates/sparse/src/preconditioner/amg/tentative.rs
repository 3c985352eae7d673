//! Fitting the near-null space to aggregates.

use wavelane_hal::Field;

use crate::host::HostPattern;
use crate::memory::{collected, try_push};
use crate::scalar::{Scalar, add_multiple, dot, norm};
use crate::{HostCsr, Result};

/// The symmetric Gauss-Seidel sweeps that bend the finest vectors to the boundary conditions.
const RELAXATIONS: usize = 2;

/// A level's near-null space, and where the unknowns of each of its nodes start.
pub(super) struct Candidates<T> {
    pub vectors: Vec<Vec<T>>,
    pub nodes: Vec<u32>,
    is_scalar: bool,
}

impl<T> Candidates<T> {
    /// The only vector, if each node is one unknown.
    pub fn single(&self) -> Option<&[T]> {
        self.vectors.first().filter(|_| self.is_scalar).map(Vec::as_slice)
    }
}

impl<T: Field> Candidates<T> {
    pub fn new(size: usize, block: usize, mut vectors: Vec<Vec<T>>) -> Result<Self> {
        if vectors.is_empty() {
            let constant =
                |part| (0..size).map(move |i| if i % block == part { T::ONE } else { T::ZERO });
            vectors = (0..block).map(|part| collected(constant(part))).collect::<Result<_>>()?;
        }
        let is_scalar = block == 1 && vectors.len() == 1;
        Ok(Self { vectors, nodes: collected((0..size as u32 + 1).step_by(block))?, is_scalar })
    }

    /// Relaxes each vector on A·x = 0, unless that diverges.
    pub fn relax(&mut self, matrix: &HostCsr<T>, inverse_diagonal: &[T]) {
        let size = inverse_diagonal.len();
        for vector in &mut self.vectors {
            let Ok(mut relaxed) = collected(vector.iter().copied()) else { return };
            let mut relax = |row: usize| {
                let sum = matrix.row(row).fold(T::ZERO, |sum, (j, value)| sum + value * relaxed[j]);
                relaxed[row] = relaxed[row] - inverse_diagonal[row] * sum;
            };
            for _ in 0..RELAXATIONS {
                (0..size).for_each(&mut relax);
                (0..size).rev().for_each(&mut relax);
            }
            if norm(&relaxed) <= norm(vector) / T::EPSILON.sqrt() {
                *vector = relaxed;
            }
        }
    }

    /// Factorises each aggregate's part of the vectors as Q·R. Returns the Qs as a prolongator, and
    /// keeps the Rs as the next level's vectors. An aggregate gets as many unknowns as its rank.
    pub fn coarsen(&mut self, aggregates: &HostPattern) -> Result<HostCsr<T>> {
        let mut coarse =
            Self { vectors: vec![Vec::new(); self.vectors.len()], nodes: vec![0], ..*self };
        let mut transposed =
            HostPattern { width: aggregates.width, offsets: vec![0], columns: Vec::new() };
        let (mut values, mut part) = (Vec::new(), Vec::new());
        for members in (0..aggregates.shape()[0]).map(|aggregate| aggregates.row(aggregate)) {
            let (first_value, first_unknown) = (values.len(), transposed.shape()[0]);
            for (index, vector) in self.vectors.iter().enumerate() {
                part.clear();
                part.extend(members.iter().map(|&unknown| vector[unknown as usize]));
                let length = norm(&part);
                // Twice, since once leaves too much of the basis in a vector that is nearly in it.
                for _ in 0..2 {
                    let own = &mut coarse.vectors[index][first_unknown..];
                    for (basis, coefficient) in values[first_value..].chunks(members.len()).zip(own)
                    {
                        let share = T::from_c64(dot(basis, &part));
                        add_multiple(&mut part, -share, basis);
                        *coefficient += share;
                    }
                }
                let rest = norm(&part);
                if rest > T::EPSILON.sqrt() * length {
                    for (&unknown, value) in members.iter().zip(&part) {
                        try_push(&mut transposed.columns, unknown)?;
                        try_push(&mut values, value.times(rest.recip()))?;
                    }
                    try_push(&mut transposed.offsets, values.len() as u32)?;
                    for (other, vector) in coarse.vectors.iter_mut().enumerate() {
                        try_push(vector, T::from_f64(if other == index { rest } else { 0.0 }))?;
                    }
                }
            }
            if transposed.shape()[0] > first_unknown {
                try_push(&mut coarse.nodes, transposed.shape()[0] as u32)?;
            }
        }
        *self = coarse;
        HostCsr::new(transposed, values).transpose()
    }
}
