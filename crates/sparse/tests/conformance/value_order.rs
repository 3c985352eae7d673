//! New values for a matrix whose entries were listed out of order.

use wavelane_sparse::{EntryOrder, Error, Format, HostCsr, RowOrder};

use crate::kit::{apply, cpu, dense, handles};

const LISTED: [f64; 4] = [4.0, 1.0, 3.0, 1.0];

#[test]
fn bare_values_are_refused_if_their_order_is_in_doubt() {
    let from_arrays = HostCsr::from_arrays([2, 2], &[0, 2, 4], &[0, 1, 1, 0], LISTED.to_vec());
    let triplets = [(0, 0, 4.0), (0, 1, 1.0), (1, 1, 3.0), (1, 0, 1.0)];
    let order = EntryOrder::from_arrays([2, 2], &[0, 2, 4], &[0, 1, 1, 0]).unwrap();
    for host in [from_arrays, HostCsr::from_triplets([2, 2], triplets), order.assemble(&LISTED)] {
        let host = host.unwrap().map(|value| value).unwrap();
        for sparse in handles::<f64>() {
            let (mut a, on_device) =
                (sparse.upload(&host).unwrap(), sparse.stream().upload(&LISTED));
            for outcome in [
                sparse.write_values(&mut a, &LISTED),
                sparse.set_values(&mut a, &on_device.unwrap()),
            ] {
                assert!(outcome.unwrap_err().to_string().contains("sorted when it was built"));
            }
            sparse.write_values(&mut a, host.values()).unwrap();
            assert_eq!(apply(&sparse, &a, &[1.0, 2.0]), [6.0, 7.0]);
            sparse.write_values(&mut a, RowOrder::new(&[1.0, 2.0, 3.0, 4.0])).unwrap();
            assert_eq!(apply(&sparse, &a, &[1.0, 2.0]), [5.0, 11.0]);
        }
    }
}

#[test]
fn bare_values_serve_if_only_row_order_can_be_meant() {
    let merged = HostCsr::from_triplets([1, 2], [(0, 1, 1.0), (0, 0, 1.0), (0, 1, 1.0)]).unwrap();
    for (sparse, host) in [(cpu(), dense(&[[1.0, 2.0]])), (cpu(), merged)] {
        let mut a = sparse.upload(&host).unwrap();
        sparse.write_values(&mut a, &[3.0, 4.0]).unwrap();
        assert_eq!(apply(&sparse, &a, &[1.0, 10.0]), [43.0]);
        assert!(matches!(sparse.write_values(&mut a, &[1.0; 3]), Err(Error::Shape { .. })));
    }
}

#[test]
fn an_assembler_sends_values_in_its_own_order() {
    let positions = [(1, 1), (0, 1), (1, 1), (0, 0), (1, 0), (1, 1)];
    let order = EntryOrder::from_positions([2, 2], positions).unwrap();
    let (mut host, values) = (order.assemble(&[0.0; 6]).unwrap(), [0.5, 2.0, 1.5, 4.0, -1.0, 1.0]);
    for sparse in handles::<f64>() {
        let (stream, mut a) = (sparse.stream(), sparse.upload_as(&host, Format::Ell).unwrap());
        let sorting = sparse.upload(&order.sorting_matrix().unwrap()).unwrap();
        let mut sorted = stream.zeros(4).unwrap();
        sparse.spmv(1.0, &sorting, &stream.upload(&values).unwrap(), 0.0, &mut sorted).unwrap();
        sparse.set_sorted_values(&mut a, &sorted).unwrap();
        assert_eq!(apply(&sparse, &a, &[1.0, 10.0]), [24.0, 29.0]);
    }
    order.refill(&mut host, &values).unwrap();
    assert_eq!(host, dense(&[[4.0, 2.0], [-1.0, 3.0]]));
    assert!(order.refill(&mut host, &LISTED).is_err());
    assert!(order.refill(&mut dense(&[[1.0, 0.0], [0.0, 1.0]]), &values).is_err());
}
