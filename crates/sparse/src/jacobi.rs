use rayon::prelude::*;
use wavelane_hal::{Buffer, DevicePtr, ElementType, Geometry, Real, Slice, SliceMut};
use wavelane_kcache::{Kernel, Launch, Source, embed};

use crate::error::expect_size;
use crate::host_csr::with_room;
use crate::operator::check_lengths;
use crate::{Error, HostCsr, Operator, Result, Sparse};

static SOURCE: Source = embed!("diagonal.hip");
const THREADS: u32 = 256;

pub(crate) fn kernel(element: ElementType) -> Kernel {
    Kernel::template(&SOURCE, "wl::Diagonal").with_type("Element", element)
}

/// The Jacobi preconditioner: the inverse of a matrix's diagonal.
#[derive(Debug)]
pub struct Jacobi<T> {
    inverse: Buffer<T>,
    /// Loaded on first use, since solvers do not need it.
    launch: std::sync::OnceLock<Launch>,
}

impl<T: Real> Jacobi<T> {
    /// Inverts the diagonal of a square matrix on the host, and copies it to the device.
    pub fn new(sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        let [rows, columns] = matrix.shape();
        expect_size("the column count", columns, rows)?;
        let diagonal = |row| {
            matrix.row(row).find(|&(column, _)| column == row).map_or(T::ZERO, |entry| entry.1)
        };
        let mut inverse = with_room(rows)?;
        inverse.extend((0..rows).map(|row| T::ONE / diagonal(row)));
        let mut singular =
            (0..rows).filter(|&row| inverse[row] == T::ZERO || !inverse[row].to_f64().is_finite());
        if let Some(first_row) = singular.next() {
            return Err(Error::SingularDiagonal { count: 1 + singular.count(), first_row });
        }
        Ok(Self { inverse: sparse.stream().upload(&inverse)?, launch: Default::default() })
    }

    fn launch(&self, sparse: &Sparse) -> Result<&Launch> {
        if let Some(launch) = self.launch.get() {
            return Ok(launch);
        }
        let geometry = Geometry::strided(self.inverse.len().div_ceil(THREADS as usize), THREADS);
        let launch = sparse.handle.loader().prepare(&kernel(T::TYPE), geometry)?;
        Ok(self.launch.get_or_init(|| launch))
    }
}

impl<T: Real> Operator<T> for Jacobi<T> {
    fn shape(&self) -> [usize; 2] {
        [self.inverse.len(); 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Params([DevicePtr; 3], usize);

        check_lengths(self.shape(), x.len(), y.len())?;
        let (stream, inverse) = (sparse.stream(), self.inverse.as_slice());
        let accesses = [inverse.access(), x.access(), y.access()];
        stream.check_operands(&accesses)?;
        if stream.device().is_cpu() {
            let vectors = (y.into_host()?, inverse.into_host()?, x.into_host()?);
            let scale =
                || vectors.into_par_iter().with_min_len(1 << 14).for_each(|(y, &d, &x)| *y = d * x);
            return Ok(stream.run_on_host(&accesses, scale)?);
        }
        let params = Params(accesses.map(|access| access.address()), x.len());
        // SAFETY: the three vectors have this length.
        Ok(unsafe { self.launch(sparse)?.run(stream, &params, &accesses) }?)
    }

    fn as_diagonal(&self) -> Option<Slice<'_, T>> {
        Some(self.inverse.as_slice())
    }
}
