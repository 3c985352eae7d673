//! Scratch vectors to tune a product on.

use wavelane_hal::{Buffer, Layout, Real};
use wavelane_kcache::select::Trial;
use wavelane_kcache::verify::{Comparison, Coverage, Specimen, random};
use wavelane_kcache::{Handle, Result};

use super::{Call, Plan, Problem};
use crate::{Csr, HostCsr, reference};

pub(crate) struct ProductTrial<'a, T> {
    handle: &'a Handle,
    host: &'a HostCsr<T>,
    matrix: &'a Csr<T>,
    host_x: Vec<T>,
    x: Buffer<T>,
    y: Specimen<T, 1>,
}

impl<'a, T: Real> ProductTrial<'a, T> {
    pub fn new(handle: &'a Handle, host: &'a HostCsr<T>, matrix: &'a Csr<T>) -> Result<Self> {
        let ([rows, columns], stream) = (host.shape(), handle.stream());
        let host_x: Vec<T> = random(1).take(columns).collect();
        let (x, y) =
            (stream.upload(&host_x)?, Specimen::random(stream, Layout::row_major([rows]), 2)?);
        Ok(Self { handle, host, matrix, host_x, x, y })
    }
}

impl<T: Real> Trial<Problem> for ProductTrial<'_, T> {
    fn run(&mut self, plan: &dyn Plan) -> Result<()> {
        let call = Call::new(T::ONE, self.matrix, self.x.as_slice(), T::ZERO, &self.y.memory_mut());
        // SAFETY: the plan was made for this matrix, and the vectors have its sizes.
        unsafe { plan.run(self.handle, &call) }
    }

    fn check(&mut self, plan: &dyn Plan) -> Result<Comparison> {
        self.y.restore()?;
        self.run(plan)?;
        self.y.compare(Coverage::Sample, |[row]| reference::product(self.host, &self.host_x, row))
    }
}
