//! Copies of the inputs that TMA cannot address, and the planes of those in `f32`.

use wavelane_hal::ElementType;
use wavelane_primitives::plan::{Outcome, Plan};
use wavelane_primitives::product::{Copies, Repacking};

use super::maps;
use crate::Direction;
use crate::form::Form;
use crate::tensor::{CHANNELS_LAST, CHANNELS_LAST_BY_GROUP, Parts, Tensor};

/// A form whose inputs TMA can address.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub form: Form,
    /// The count of each input's planes, and the elements from each to the next.
    planes: [(usize, usize); 2],
}

impl Staged {
    pub fn in_place(form: Form) -> Self {
        Self { form, planes: [(1, 0); 2] }
    }

    pub fn new(plan: &mut Plan<'_>, mut form: Form) -> Outcome<Self> {
        let (direction, is_split) = (form.direction, form.element() == ElementType::F32);
        let is_image = |tensor: Tensor| maps::image(tensor.into(), false).is_some();
        if direction != Direction::BackwardData && (is_split || !is_image(form.x)) {
            form = form.without_skipped_pixels();
        }
        let y_is_mapped = match direction {
            Direction::BackwardWeights => maps::matrix(form.y.into()).is_some(),
            _ => is_image(form.y),
        };
        let tensors = [
            (is_image(form.x), &mut form.x, CHANNELS_LAST),
            (maps::filter(form.w.into()).is_some(), &mut form.w, CHANNELS_LAST_BY_GROUP),
            (y_is_mapped, &mut form.y, CHANNELS_LAST),
        ];
        let mut copies = Copies::new(if is_split { Repacking::Split } else { Repacking::Same });
        let mut planes = [(1, 0); 2];
        for ((is_mapped, tensor, order), planes) in
            direction.arrange(tensors).0.into_iter().zip(&mut planes)
        {
            if is_split || !is_mapped {
                let Parts { first, count, stride } = copies.add(plan, *tensor, order, 1)?;
                (*tensor, *planes) = (first, (count, stride));
            }
        }
        copies.write(plan);
        Ok(Self { form, planes })
    }

    /// The planes of a part of one of the two inputs.
    pub fn planes(&self, input: usize, first: Tensor) -> Parts {
        let (count, stride) = self.planes[input];
        Parts { first, count, stride }
    }
}
