//! Scratch operands to tune a product on.

use wavelane_hal::{Float, View};
use wavelane_kcache::select::Trial;
use wavelane_kcache::verify::{Comparison, Coverage, Specimen};
use wavelane_kcache::{Handle, Result};

use super::problem::{Call, Plan, Problem};
use crate::reference;

pub(super) struct GemmTrial<'a, T> {
    handle: &'a Handle,
    a: Specimen<T, 3>,
    b: Specimen<T, 3>,
    c: Specimen<T, 3>,
}

impl<'a, T: Float> GemmTrial<'a, T> {
    pub fn new(handle: &'a Handle, [a, b, c]: [View<'_, T, 3>; 3]) -> Result<Self> {
        let like = |view, seed| Specimen::like(handle.stream(), view, seed);
        Ok(Self { handle, a: like(a, 1)?, b: like(b, 2)?, c: like(c, 3)? })
    }
}

impl<T: Float> Trial<Problem> for GemmTrial<'_, T> {
    fn run(&mut self, plan: &dyn Plan) -> Result<()> {
        let (a, b, c) = (self.a.view()?, self.b.view()?, self.c.view_mut()?);
        let [a, b, c] = Problem::orient(&a, &b, &c).1;
        // SAFETY: the specimens have the layouts of the views that the plan was made for.
        unsafe { plan.run(self.handle, &Call { alpha: 1.0, a, b, beta: 0.0, c }) }
    }

    fn check(&mut self, plan: &dyn Plan) -> Result<Comparison> {
        self.c.restore()?;
        self.run(plan)?;
        let (a, b, c) = (self.a.initial()?, self.b.initial()?, self.c.initial()?);
        let expected = reference::Gemm { alpha: 1.0, a, b, beta: 0.0, c };
        self.c.compare(Coverage::Sample, |index| expected.output(index))
    }
}
