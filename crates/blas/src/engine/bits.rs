//! Work on the stored elements of an array as plain bits, whatever their type.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::plan::Accesses;
use wavelane_primitives::{Fixed, Flag};

use super::{accesses, template};
use crate::array::{Array, ArrayParams};
use crate::{Blas, NumericsFault, Result};

static SOURCE: Source = embed!("bits.hip");
pub(crate) static BITS: Fixed = Fixed {
    elements: &[ElementType::I8],
    kernel: |element| template(&SOURCE, "wl::Bits", element).with_params::<Params>(),
};
const THREADS: u32 = 256;
const FAULTS: [NumericsFault; 3] =
    [NumericsFault::Nan, NumericsFault::Infinity, NumericsFault::Subnormal];

/// Where each kind of number starts, among the bits of a float without its sign.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Bounds {
    normal: u64,
    infinite: u64,
    not_a_number: u64,
    /// Whether the bits of a negative zero are NaN.
    has_unsigned_zero: Flag,
}

impl Bounds {
    fn of(real: ElementType) -> Self {
        use ElementType::*;
        let normal = 1
            << match real {
                F8E5M2 | F8E5M2Fnuz => 2,
                F8E4M3 | F8E4M3Fnuz => 3,
                Bf16 => 7,
                F16 => 10,
                F32 => 23,
                _ => 52,
            };
        let sign = 1u64 << (8 * real.size() - 1);
        let has_unsigned_zero = matches!(real, F8E4M3Fnuz | F8E5M2Fnuz);
        let [infinite, not_a_number] = match real {
            _ if has_unsigned_zero => [sign; 2],
            F8E4M3 => [sign - 1; 2],
            _ => [0, 1].map(|fraction| sign.wrapping_sub(normal) + fraction),
        };
        Self { normal, infinite, not_a_number, has_unsigned_zero: has_unsigned_zero.into() }
    }
}

/// Mirrors `Params` in bits.hip. With `findings` it scans the source, and else it copies.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    source: ArrayParams,
    target: ArrayParams,
    members: usize,
    element_bytes: usize,
    part_bytes: usize,
    bounds: Bounds,
    findings: DevicePtr,
}

impl Params {
    fn new(source: Array<'_>, target: Array<'_>) -> Self {
        let (element, is_flipped) = (source.element, !target.form.is_along_rows());
        let oriented =
            |array: Array<'_>| if is_flipped { array.transposed() } else { array }.params();
        Self {
            source: oriented(source),
            target: oriented(target),
            members: target.members,
            element_bytes: element.size(),
            part_bytes: element.real().size(),
            bounds: Bounds::of(element.real()),
            findings: DevicePtr::NULL,
        }
    }

    /// # Safety
    /// The arrays are on the host.
    unsafe fn each_on_host(&self, mut visit: impl FnMut([*mut u8; 2])) {
        let form = self.source.form;
        for (member, row) in
            (0..self.members).flat_map(|member| (0..form.shape[0]).map(move |row| (member, row)))
        {
            for column in form.stored_columns(row) {
                visit([&self.source, &self.target].map(|array| {
                    let offset = array.form.offset(row, column) * self.element_bytes as isize;
                    // SAFETY: the caller's promise.
                    unsafe { array.origin.scaled(self.element_bytes).member::<u8>(member) }
                        .wrapping_offset(offset)
                }));
            }
        }
    }

    fn classify(&self, part: &[u8]) -> Option<NumericsFault> {
        let mut bytes = [0; 8];
        bytes[..part.len()].copy_from_slice(part);
        let (bits, sign) = (u64::from_le_bytes(bytes), 1u64 << (8 * part.len() - 1));
        let Bounds { normal, infinite, not_a_number, has_unsigned_zero } = self.bounds;
        match if bits == sign && has_unsigned_zero.get() { sign } else { bits & (sign - 1) } {
            size if size >= not_a_number => Some(NumericsFault::Nan),
            size if size >= infinite => Some(NumericsFault::Infinity),
            size => (1..normal).contains(&size).then_some(NumericsFault::Subnormal),
        }
    }
}

impl Blas {
    /// Copies a dense array.
    ///
    /// # Safety
    /// See the [module](super).
    pub(crate) unsafe fn transfer(&self, source: Array<'_>, target: Array<'_>) -> Result<()> {
        let (params, accesses) = (Params::new(source, target), accesses(&[&source, &target], &[]));
        if !self.is_cpu() {
            // SAFETY: the caller's promise.
            return unsafe { self.launch_on_bits(&params, &accesses) };
        }
        // SAFETY: the caller's promise, and the arrays are on the host.
        self.on_host(&accesses, || unsafe {
            params.each_on_host(|[from, to]| from.copy_to(to, params.element_bytes))
        })
    }

    /// The worst that the stored elements hold. Waits for the device.
    pub(crate) fn scan(&self, array: Array<'_>) -> Result<Option<NumericsFault>> {
        if matches!(array.element, ElementType::I8 | ElementType::I32) {
            return Ok(None);
        }
        let (mut params, accesses) = (Params::new(array, array), accesses(&[&array], &[]));
        let mut found = [0u32; FAULTS.len()];
        if self.is_cpu() {
            // SAFETY: an array's stored elements lie in its memory, which is on the host.
            self.on_host(&accesses, || unsafe {
                params.each_on_host(|[element, _]| {
                    let parts = std::slice::from_raw_parts(element, params.element_bytes)
                        .chunks(params.part_bytes);
                    parts
                        .filter_map(|part| params.classify(part))
                        .for_each(|fault| found[fault as usize] = 1);
                })
            })?;
        } else {
            let mut findings = self.stream().upload(&found)?;
            let access = findings.as_slice_mut().access();
            params.findings = access.address();
            // SAFETY: the kernel reads the stored elements, and writes the three findings.
            unsafe {
                self.launch_on_bits(&params, &accesses.iter().copied().chain([access]).collect())
            }?;
            self.stream().read(&findings, &mut found)?;
        }
        Ok(FAULTS.into_iter().find(|&fault| found[fault as usize] != 0))
    }

    unsafe fn launch_on_bits(&self, params: &Params, accesses: &Accesses<'_>) -> Result<()> {
        let [rows, columns] = params.source.form.shape;
        let blocks = (params.members * rows).saturating_mul(columns).div_ceil(THREADS as usize);
        let kernel = (&BITS, ElementType::I8);
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel, Geometry::strided(blocks, THREADS), params, accesses) }
    }
}
