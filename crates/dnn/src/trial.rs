//! Scratch tensors to tune a convolution on.

use wavelane_hal::{Float, View};
use wavelane_kcache::select::Trial;
use wavelane_kcache::verify::{Comparison, Coverage, Specimen};
use wavelane_kcache::{Handle, Result};

use crate::problem::{Call, Plan, Problem};
use crate::{Convolution, reference};

pub(crate) struct ForwardTrial<'a, T> {
    handle: &'a Handle,
    convolution: Convolution,
    x: Specimen<T, 4>,
    w: Specimen<T, 4>,
    y: Specimen<T, 4>,
}

impl<'a, T: Float> ForwardTrial<'a, T> {
    pub fn new(
        handle: &'a Handle,
        convolution: Convolution,
        [x, w, y]: [View<'_, T, 4>; 3],
    ) -> Result<Self> {
        let like = |view, seed| Specimen::like(handle.stream(), view, seed);
        Ok(Self { handle, convolution, x: like(x, 1)?, w: like(w, 2)?, y: like(y, 3)? })
    }
}

impl<T: Float> Trial<Problem> for ForwardTrial<'_, T> {
    fn run(&mut self, plan: &dyn Plan) -> Result<()> {
        let call = Call {
            x: self.x.view()?.access(),
            w: self.w.view()?.access(),
            y: self.y.view_mut()?.access(),
        };
        // SAFETY: the specimens have the layouts of the views that the plan was made for.
        unsafe { plan.run(self.handle, &call) }
    }

    fn check(&mut self, plan: &dyn Plan) -> Result<Comparison> {
        self.y.restore()?;
        self.run(plan)?;
        let expected = reference::Forward {
            convolution: self.convolution,
            x: self.x.initial()?,
            w: self.w.initial()?,
        };
        self.y.compare(Coverage::Sample, |index| expected.output(index))
    }
}
