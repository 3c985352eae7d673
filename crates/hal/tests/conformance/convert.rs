//! Other crates' views in and out.

use wavelane_hal::{Error, Layout, Matrix, MatrixMut, Slice};

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_keep_their_memory_whatever_their_strides() {
    use ndarray::{Array, ArrayView2, ArrayView3, ArrayViewMut2, s};

    let mut array = Array::from_shape_fn([4, 5, 6], |(i, j, k)| (100 * i + 10 * j + k) as f32);
    for part in [s![..;-1, 1..;2, ..], s![2..3;-1, .., ..;-3], s![.., 5..;-1, ..]] {
        let theirs = array.slice(part).permuted_axes([2, 0, 1]);
        let ours = wavelane_hal::View::from(theirs);
        assert!(theirs.indexed_iter().all(|(at, &value)| ours.get(at.into()) == Some(value)));
        let back = ArrayView3::try_from(ours).unwrap();
        assert!(back == theirs && (back.is_empty() || back.as_ptr() == theirs.as_ptr()));
    }
    let ours = MatrixMut::from(array.slice_mut(s![..;-1, 2, 1..]));
    ArrayViewMut2::try_from(ours.t()).unwrap()[[1, 0]] = -1.0;
    assert_eq!(array[[3, 2, 2]], -1.0);

    let repeated = Slice::from(&[1.0f32, 2.0][..]).view(Layout::strided([2, 2], [0, 1])).unwrap();
    assert_eq!(ArrayView2::try_from(repeated).unwrap(), ndarray::array![[1.0, 2.0], [1.0, 2.0]]);
    for stream in crate::gpu_streams() {
        let buffer = stream.zeros::<f32>(1).unwrap();
        let on_gpu: Matrix<'_, f32> = buffer.matrix(1, 1).unwrap();
        assert!(matches!(ArrayView2::try_from(on_gpu), Err(Error::WrongDevice { .. })));
    }
}

#[cfg(feature = "faer")]
#[test]
fn faer_views_keep_their_memory_whatever_their_strides() {
    use faer::{Mat, MatMut, MatRef};

    let mut matrix = Mat::from_fn(3, 4, |i, j| (10 * i + j) as f64);
    let theirs = matrix.as_ref().subcols(1, 3).reverse_rows();
    let ours = Matrix::from(theirs);
    assert_eq!((ours.shape(), ours.get([0, 2])), ([3, 3], Some(23.0)));
    assert_eq!(MatRef::try_from(ours).unwrap().as_ptr(), theirs.as_ptr());
    assert_eq!(wavelane_hal::Vector::from(theirs.col(0)).get([2]), Some(1.0));
    MatMut::try_from(MatrixMut::from(matrix.as_mut()).t()).unwrap()[(3, 1)] = -1.0;
    assert_eq!(matrix[(1, 3)], -1.0);

    let upwards = Slice::from(&[1.0, 2.0][..]).view(Layout::strided([2, 1], [-1, 1])).unwrap();
    assert_eq!(MatRef::try_from(upwards).unwrap()[(0, 0)], 2.0);
    for stream in crate::gpu_streams() {
        let buffer = stream.zeros::<f32>(1).unwrap();
        let outcome = MatRef::try_from(buffer.matrix(1, 1).unwrap());
        assert!(matches!(outcome, Err(Error::WrongDevice { .. })));
    }
}
