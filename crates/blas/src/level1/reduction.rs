//! The vector routines that reduce. reduction.hip has the same rules for the GPU.

use wavelane_hal::{
    Access, DevicePtr, Element, ElementType, Field, Float, Geometry, Pod, SliceMut, bf16, c64, f16,
    threads,
};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::host::lines::{Line, SMALL_WORK, dot, sum, vectorised};

use super::{Magnitude, Numeric, Sweep};
use crate::array::Array;
use crate::check::Size::Length;
use crate::engine::{accesses, for_field, template};
use crate::routine::{Invocation, Routine};
use crate::{Blas, Error, Result, host};

static SOURCE: Source = embed!("reduction.hip");
pub(crate) static REDUCE_SHARES: Fixed = Fixed {
    elements: crate::engine::VECTOR_ELEMENTS,
    kernel: |element| template(&SOURCE, "wl::ReduceShares", element).with_params::<Params>(),
};
pub(crate) static MERGE_SHARES: Fixed = Fixed {
    elements: crate::engine::VECTOR_ELEMENTS,
    kernel: |element| template(&SOURCE, "wl::MergeShares", element).with_params::<Params>(),
};
/// Few enough that one block merges a vector's partials at once.
const BLOCKS_PER_UNIT: usize = 16;

/// Mirrors `Measure` in reduction.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Measure {
    Dot,
    ConjugatedDot,
    AbsoluteSum,
    Norm,
    Largest,
    Smallest,
}

/// How a result is stored. Mirrors `Format` in reduction.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(crate) enum Format {
    /// In the compute type or its real part, or as an `i64` index from zero.
    Usual,
    /// Rounded to the vectors' own 16 bits.
    Narrow,
    /// A dot product of `f32`, which is summed in `f64` too.
    Double,
    /// An index from one.
    Ordinal32,
    Ordinal64,
}

/// The two parts of a sum; three sums of squares; or a size, negated for the smallest, and its index.
type Partial = [f64; 3];

impl Measure {
    fn of(routine: Routine) -> Self {
        match routine {
            Routine::Asum => Self::AbsoluteSum,
            Routine::Nrm2 => Self::Norm,
            Routine::Iamax => Self::Largest,
            Routine::Iamin => Self::Smallest,
            _ => Self::Dot,
        }
    }

    fn is_search(self) -> bool {
        matches!(self, Self::Largest | Self::Smallest)
    }

    fn empty(self) -> Partial {
        [0.0, if self.is_search() { -1.0 } else { 0.0 }, 0.0]
    }

    /// `a` comes before `b`. NaN beats every number, and the earlier wins a tie.
    fn merged(self, a: Partial, b: Partial) -> Partial {
        if !self.is_search() {
            return [0, 1, 2].map(|i| a[i] + b[i]);
        }
        if a[1] < 0.0 || b[0] > a[0] || (b[0].is_nan() && !a[0].is_nan()) { b } else { a }
    }
}

/// Blue's method for the norm: powers of two that keep each square within the normal range.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Ranges {
    small_below: f64,
    small_scale: f64,
    big_above: f64,
    big_scale: f64,
}

impl Ranges {
    #[inline]
    pub fn of(element: ElementType) -> Self {
        let exponents = if element.real() == ElementType::F64 {
            [-511, 563, 486, -538]
        } else {
            [-63, 86, 40, -88]
        };
        let [small_below, small_scale, big_above, big_scale] =
            exponents.map(|e: i64| f64::from_bits(((1023 + e) << 52).cast_unsigned()));
        Self { small_below, small_scale, big_above, big_scale }
    }

    /// A plain sum of squares that is far from both ends of the range has lost nothing that counts.
    #[inline]
    pub fn holds(&self, squares: f64) -> bool {
        (self.small_below..self.big_above).contains(&squares)
    }

    fn norm(&self, [small, medium, big]: Partial) -> f64 {
        // NaN counts as medium, and `hypot` would let an infinity hide it.
        if medium.is_nan() {
            return medium;
        }
        (small.sqrt() / self.small_scale).hypot(medium.sqrt()).hypot(big.sqrt() / self.big_scale)
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    sweep: Sweep,
    partials: DevicePtr,
    results: DevicePtr,
    #[hip("")]
    ranges: Ranges,
    measure: Measure,
    format: Format,
}

/// Where the results go.
pub(crate) enum Results<'a> {
    Device(Access<'a>),
    Host(&'a mut [u8]),
}

impl Blas {
    pub(super) fn measure_one<R: Pod>(
        &self,
        routine: Routine,
        vectors: &[Array<'_>],
        format: Format,
    ) -> Result<R> {
        let mut result = R::zeroed();
        self.measure(
            routine.of(&[], vectors),
            1,
            Results::Host(bytemuck::bytes_of_mut(&mut result)),
            format,
        )?;
        Ok(result)
    }

    pub(super) fn measure_into<R: Pod>(
        &self,
        routine: Routine,
        vectors: &[Array<'_>],
        results: SliceMut<'_, R>,
    ) -> Result<()> {
        self.stream().check_operands(&[results.access()])?;
        let place = Results::Device(results.access());
        self.measure(routine.of(&[], vectors), results.len(), place, Format::Usual)
    }

    pub(crate) fn measure(
        &self,
        call: Invocation<'_>,
        count: usize,
        results: Results<'_>,
        format: Format,
    ) -> Result<()> {
        self.watched(&call, || self.reduce(&call, count, results, format))
    }

    fn reduce(
        &self,
        call: &Invocation<'_>,
        count: usize,
        results: Results<'_>,
        format: Format,
    ) -> Result<()> {
        let (mut measure, [mut x, _, mut y]) = (Measure::of(call.routine), call.arrays());
        let (named_x, named_y, batch) = (('x', &x), ('y', &y), Array { members: count, ..y });
        let check = self.begin(call, &[named_x, named_y, ('r', &batch)])?;
        check.equal(&[[Length(named_x), Length(named_y)]])?;
        if measure == Measure::Dot {
            match [x, y].map(|array| array.form.is_conjugated.get()) {
                [false, false] => {}
                [true, false] => measure = Measure::ConjugatedDot,
                [false, true] => (measure, x, y) = (Measure::ConjugatedDot, y, x),
                [true, true] => {
                    return Err(Error::Invalid {
                        field: "vectors",
                        reason: "dot conjugates at most one".into(),
                    });
                }
            }
        }

        let (element, mut accesses) = (x.element, accesses(&[&x, &y], &[]));
        let blocks = BLOCKS_PER_UNIT * self.context.device().properties().compute_units as usize;
        let sweep = Sweep::new(self, &x, &y, count, blocks);
        let mut params = Params {
            sweep,
            partials: DevicePtr::NULL,
            results: DevicePtr::NULL,
            ranges: Ranges::of(element),
            measure,
            format,
        };
        if let Results::Device(access) = results {
            params.results = access.address();
            accesses.push(access);
        }
        if self.is_cpu() {
            if let Results::Host(bytes) = results {
                params.results = DevicePtr::from_ptr(bytes.as_mut_ptr());
            }
            // SAFETY: the sizes were checked above, and everything is on the host.
            return self.on_host(&accesses, || unsafe {
                match element {
                    ElementType::F16 => on_cpu::<f16>(&params),
                    ElementType::Bf16 => on_cpu::<bf16>(&params),
                    _ => for_field!(element, on_cpu(&params)),
                }
            });
        }

        // The scratch holds one result for the host, and then the partials.
        let (shares, result_bytes) = (count * sweep.shares, size_of::<c64>());
        self.with_scratch(result_bytes + shares * size_of::<Partial>(), |scratch| {
            let (result, partials) = scratch.split_at(result_bytes)?;
            params.partials = partials.access().address();
            let accesses = accesses.iter().copied().chain([partials.access()]).collect();
            if params.results == DevicePtr::NULL {
                params.results = result.access().address();
            }
            for (kernel, blocks) in [(&REDUCE_SHARES, shares), (&MERGE_SHARES, count)] {
                // SAFETY: the sizes were checked above, and the scratch has a partial for each share.
                unsafe {
                    self.launch(
                        (kernel, element),
                        Geometry::strided(blocks, Sweep::THREADS),
                        &params,
                        &accesses,
                    )
                }?;
            }
            match results {
                Results::Host(bytes) if self.computes() => {
                    Ok(self.stream().read(result.as_shared().slice(..bytes.len())?, bytes)?)
                }
                _ => Ok(()),
            }
        })
    }
}

unsafe fn on_cpu<T: Numeric>(params: &Params) {
    let Params { sweep, results, ranges, measure, format, .. } = *params;
    // SAFETY: the caller's promise.
    let of_share = |share| unsafe { partial::<T>(params, share) };
    let shares = sweep.members * sweep.shares;
    let is_shared = shares > 1 && sweep.members * sweep.length > SMALL_WORK;
    let partials = if is_shared { threads::map(shares, &of_share) } else { Vec::new() };
    for member in 0..sweep.members {
        let own = (member * sweep.shares..(member + 1) * sweep.shares)
            .map(|share| partials.get(share).copied().unwrap_or_else(|| of_share(share)));
        let total @ [first, second, _] = own.fold(measure.empty(), |a, b| measure.merged(a, b));
        let size = if measure == Measure::Norm { ranges.norm(total) } else { first };
        let is_size = matches!(measure, Measure::Norm | Measure::AbsoluteSum);
        // SAFETY: there is a result of this format for each member.
        unsafe {
            match format {
                Format::Ordinal32 => *results.as_ptr::<i32>().add(member) = second as i32 + 1,
                Format::Ordinal64 => *results.as_ptr::<i64>().add(member) = second as i64 + 1,
                Format::Double => *results.as_ptr::<f64>().add(member) = size,
                Format::Narrow => *results.as_ptr::<T>().add(member) = T::from_f64(size),
                _ if measure.is_search() => *results.as_ptr::<i64>().add(member) = second as i64,
                _ if is_size => {
                    *results.as_ptr::<Magnitude<T>>().add(member) = Element::from_f64(size)
                }
                _ => {
                    let sum = Element::from_c64(c64::new(first, second));
                    *results.as_ptr::<T::Compute>().add(member) = sum;
                }
            }
        }
    }
}

unsafe fn partial<T: Numeric>(
    &Params { ref sweep, ranges, measure, format, .. }: &Params,
    share: usize,
) -> Partial {
    let zero = Magnitude::<T>::ZERO;
    // SAFETY: the caller's promise, and every index below is in the share's range.
    unsafe {
        let (range, [x, y]) = sweep.share::<T>(share);
        let parts = |x: Line<T>, i| x.at(i).read().widen().parts();
        let size = |x, i| parts(x, i).map(|part| if part < zero { -part } else { part });
        let total = |[re, im]: [Magnitude<T>; 2]| if T::TYPE.is_complex() { re + im } else { re };
        let is_real = const { matches!(T::TYPE, ElementType::F32 | ElementType::F64) };
        let [own_x, own_y] =
            [x, y].map(|it| Line { first: it.at(range.start).cast(), stride: it.stride });
        let (len, real) = (range.len(), |value: Magnitude<T>| value.to_f64());
        match measure {
            Measure::Dot if is_real && format != Format::Double => {
                [real(host::level1::dot(len, own_x, own_y)), 0.0, 0.0]
            }
            Measure::AbsoluteSum if is_real => [real(host::level1::asum(len, own_x)), 0.0, 0.0],
            Measure::Largest if is_real && len > 0 => {
                let index = range.start + host::level1::iamax(len, own_x);
                [real(total(size(x, index))), index as f64, 0.0]
            }
            Measure::Dot | Measure::ConjugatedDot if format == Format::Double => {
                let wide = |line, i| parts(line, i)[0].to_f64();
                let products = vectorised(
                    [x, y],
                    #[inline(always)]
                    |[x, y]| sum(range.clone(), |i| wide(x, i) * wide(y, i)),
                );
                [products, 0.0, 0.0]
            }
            Measure::Dot | Measure::ConjugatedDot => {
                let sum = dot(range, x, measure == Measure::ConjugatedDot, y).to_c64();
                [sum.re, sum.im, 0.0]
            }
            Measure::AbsoluteSum => [
                vectorised(
                    [x],
                    #[inline(always)]
                    |[x]| sum(range.clone(), |i| total(size(x, i))),
                )
                .to_f64(),
                0.0,
                0.0,
            ],
            Measure::Largest | Measure::Smallest => {
                let sign = if measure == Measure::Largest { 1.0 } else { -1.0 };
                range.fold(measure.empty(), |best, i| {
                    measure.merged(best, [sign * total(size(x, i)).to_f64(), i as f64, 0.0])
                })
            }
            Measure::Norm => {
                let squares = |x, i| {
                    total(parts(x, i).map(
                        #[inline(always)]
                        |part| part * part,
                    ))
                };
                let plain = vectorised(
                    [x],
                    #[inline(always)]
                    |[x]| {
                        sum(
                            range.clone(),
                            #[inline(always)]
                            |i| squares(x, i),
                        )
                    },
                )
                .to_f64();
                if ranges.holds(plain) {
                    return [0.0, plain, 0.0];
                }
                let classed = |size: f64| match size {
                    _ if size < ranges.small_below => (0, size * ranges.small_scale),
                    _ if size > ranges.big_above => (2, size * ranges.big_scale),
                    _ => (1, size),
                };
                [0, 1, 2].map(|slot| {
                    sum(range.clone(), |i| {
                        let parts = size(x, i).map(|part| classed(part.to_f64())).into_iter();
                        parts.filter(|part| part.0 == slot).map(|(_, size)| size * size).sum()
                    })
                })
            }
        }
    }
}
