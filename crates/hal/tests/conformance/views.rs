use std::collections::HashSet;

use proptest::prelude::*;
use wavelane_hal::{Error, Layout, Slice, SliceMut};

fn positions<const N: usize>(layout: Layout<N>) -> Vec<isize> {
    layout.indices().map(|index| layout.position(index) as isize).collect()
}

proptest! {
    #![proptest_config(testkit::cases(4000))]

    #[test]
    fn a_view_is_accepted_exactly_when_it_is_safe(
        shape in [0..4usize, 0..5usize, 0..5usize],
        strides in [-9..10isize, -5..6isize, -5..6isize],
        offset in 0..40usize,
    ) {
        let (layout, mut memory) = (Layout { offset, shape, strides }, Vec::from_iter(0..48isize));
        let positions = positions(layout);
        let is_inside = positions.iter().all(|position| (0..48).contains(position));
        let is_disjoint = positions.iter().collect::<HashSet<_>>().len() == positions.len();

        let read = Slice::from(&memory[..]).view(layout).map(|view| layout.indices().flat_map(|i| view.get(i)).collect());
        prop_assert_eq!(read.ok(), is_inside.then_some(positions));
        let is_writable = SliceMut::from(&mut memory[..]).view(layout).is_ok();
        prop_assert!(!is_writable || (is_inside && is_disjoint));
        if shape.contains(&1) {
            prop_assert_eq!(is_writable, is_inside && is_disjoint);
        }
    }

    #[test]
    fn extreme_layouts_are_errors_and_not_panics(shape: [usize; 3], strides: [isize; 3], offset: usize) {
        let memory = [0u8; 4];
        for layout in [Layout { offset, shape, strides }, Layout::strided(shape, strides), shape.into()] {
            prop_assert!(Slice::from(&memory[..]).view(layout).is_err());
        }
    }
}

#[test]
fn views_are_transposed_narrowed_and_split_without_copying() {
    let memory = Vec::from_iter(0..12u8);
    let matrix = Slice::from(&memory[..]).view([3, 4]).unwrap();
    let block = matrix.block(1.., 1..3).unwrap().t();
    assert_eq!(
        [[0, 0], [0, 1], [1, 0], [2, 0]].map(|index| block.get(index)),
        [Some(5), Some(9), Some(6), None]
    );
    let (top, bottom) = matrix.split_at(0, 1).unwrap();
    assert_eq!((top.shape(), bottom.get([0, 0])), ([1, 4], Some(4)));
    assert!(matches!(matrix.block(..4, ..), Err(Error::OutOfBounds { .. })));
    assert!(matches!(matrix.permute([0, 0]), Err(Error::InvalidAxes { .. })));
    assert_eq!(Layout::channels_last([2, 3, 4, 5]).strides, [60, 1, 15, 3]);
}
