//! The matrices of Winograd's F(m, 3), which evaluates polynomials at a few points and at infinity.
//!
//! y = Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A

use super::patches::Role;

/// The taps along each axis that one transform takes. Larger filters are cut into such parts.
pub(super) const TAPS: usize = 3;

/// Zero outside its own size.
pub(super) type Matrix = [[f64; 6]; 6];

#[derive(Debug, Clone, Copy)]
pub(super) struct ToomCook {
    pub name: &'static str,
    points: &'static [f64],
}

impl ToomCook {
    /// Points near ±1 keep the entries alike in size, and so the error small.
    pub const ALL: [Self; 2] = [
        Self { name: "f2x3", points: &[0.0, 1.0, -1.0] },
        Self { name: "f4x3", points: &[0.0, 0.625, -0.625, 1.5, -1.5] },
    ];

    /// The side of a transformed patch.
    pub fn size(&self) -> usize {
        self.points.len() + 1
    }

    /// The side of a patch of outputs.
    fn outputs(&self) -> usize {
        self.size() + 1 - TAPS
    }

    /// The M that turns a patch P of a tensor into M P Mᵀ, or back.
    pub fn matrix(&self, role: Role, is_inverse: bool) -> Matrix {
        let matrix = match role {
            Role::X => self.input(),
            Role::W => self.filter(),
            Role::Y => self.output(),
        };
        if is_inverse { transposed(matrix) } else { matrix }
    }

    /// Bᵀ: row j holds the polynomial that is zero at every other point.
    fn input(&self) -> Matrix {
        let mut matrix = Matrix::default();
        for (j, row) in matrix.iter_mut().enumerate().take(self.size()) {
            row[0] = 1.0;
            for root in self.others(j) {
                *row = std::array::from_fn(|i| {
                    i.checked_sub(1).map_or(0.0, |i| row[i]) - root * row[i]
                });
            }
        }
        matrix
    }

    /// G.
    fn filter(&self) -> Matrix {
        let mut matrix = self.powers(TAPS);
        for (j, (row, point)) in matrix.iter_mut().zip(self.points).enumerate() {
            let scale: f64 = self.others(j).map(|other| point - other).product();
            *row = row.map(|power| power / scale);
        }
        matrix
    }

    /// A.
    fn output(&self) -> Matrix {
        self.powers(self.outputs())
    }

    fn others(&self, own: usize) -> impl Iterator<Item = f64> {
        self.points.iter().enumerate().filter(move |&(j, _)| j != own).map(|(_, &point)| point)
    }

    /// Evaluates a polynomial with this many coefficients at each point.
    fn powers(&self, count: usize) -> Matrix {
        let mut matrix = Matrix::default();
        for (row, point) in matrix.iter_mut().zip(self.points) {
            (0..count).for_each(|power| row[power] = point.powi(power as i32));
        }
        matrix[self.points.len()][count - 1] = 1.0;
        matrix
    }
}

fn transposed(matrix: Matrix) -> Matrix {
    std::array::from_fn(|i| std::array::from_fn(|j| matrix[j][i]))
}
