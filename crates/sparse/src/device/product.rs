//! The pattern of a product. It counts each row's columns, lists them, and then sorts them.

use wavelane_hal::{Buffer, DevicePtr};
use wavelane_kcache::{apply, mirrored};

use super::{DevicePattern, Figures, PatternParams};
use crate::kernels::{Family, THREADS, Uses};
use crate::{Error, Result, Sparse};

/// The lanes to a row in each launch. The last has marks, and takes rows of any length.
const LANES: [usize; 4] = [4, 16, THREADS, THREADS];
/// The marks of all blocks, unless one block needs more.
const MOST_MARKS: usize = 1 << 26;
/// Mirrors `budget_unit` in product_pattern.hip.
const BUDGET_UNIT: usize = 1024;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    a: PatternParams,
    b: PatternParams,
    links: DevicePtr,
    listed: DevicePtr,
    offsets: DevicePtr,
    columns: DevicePtr,
    deferred: DevicePtr,
    figure: DevicePtr,
    marks: DevicePtr,
    count: u32,
    lanes: u32,
    width: u32,
    budget: u32,
}

/// The rows that one launch is offered.
struct Tier {
    index: usize,
    /// Without it, they are all.
    listed: Option<Buffer<u32>>,
    count: usize,
}

enum Output<'a> {
    Lengths { deferred: &'a mut Buffer<u32>, figure: &'a mut Figures<1> },
    Columns(&'a mut Buffer<u32>),
}

pub(crate) struct Factors<'a> {
    pub a: &'a DevicePattern,
    /// If given, only the entries of a that multigrid interpolates along count.
    pub links: Option<&'a Buffer<u8>>,
    pub b: &'a DevicePattern,
}

impl Factors<'_> {
    /// More entries than the limit are [`Error::TooLarge`], and are never allocated.
    pub fn product(&self, sparse: &Sparse, limit: usize) -> Result<DevicePattern> {
        assert_eq!(self.a.width, self.b.rows(), "the factors fit each other");
        let (stream, rows) = (sparse.stream(), self.a.rows());
        let (mut lengths, mut tiers) = (stream.zeros(rows + 1)?, Vec::new());
        let mut tier = Tier { index: 0, listed: None, count: rows };
        while tier.count > 0 {
            let (mut deferred, mut figure) = (stream.zeros(tier.count)?, Figures::new(stream)?);
            let output = Output::Lengths { deferred: &mut deferred, figure: &mut figure };
            self.launch(sparse, &tier, &mut lengths, output, limit)?;
            let (index, mut count) = (tier.index + 1, figure.read(stream)?[0] as usize);
            if index == LANES.len() && std::mem::take(&mut count) > limit / BUDGET_UNIT {
                return Err(Error::TooLarge { what: "entries", count: limit as u128 + 1, limit });
            }
            tiers.push(std::mem::replace(&mut tier, Tier { index, listed: Some(deferred), count }));
        }
        let mut product = sparse.with_lengths(lengths, self.b.width, limit)?;
        for tier in &tiers {
            let output = Output::Columns(&mut product.columns);
            self.launch(sparse, tier, &mut product.offsets, output, limit)?;
        }
        product.sorted(sparse)
    }

    fn launch(
        &self,
        sparse: &Sparse,
        tier: &Tier,
        offsets: &mut Buffer<u32>,
        output: Output<'_>,
        limit: usize,
    ) -> Result<()> {
        let (lanes, width) = (LANES[tier.index], self.b.width);
        let (mut blocks, mut marks) = (sparse.many_blocks_for(tier.count * lanes), None);
        if tier.index + 1 == LANES.len() {
            blocks = blocks.min(MOST_MARKS.div_ceil(width.max(1)));
            marks = Some(sparse.stream().zeros::<u32>(blocks * width)?);
        }
        let mut uses = Uses::default();
        let (columns, deferred, figure) = match output {
            Output::Lengths { deferred, figure } => {
                (DevicePtr::NULL, uses.write(deferred), figure.address(&mut uses))
            }
            // Null would have it count.
            Output::Columns(columns) if columns.is_empty() => return Ok(()),
            Output::Columns(columns) => (uses.write(columns), DevicePtr::NULL, DevicePtr::NULL),
        };
        let params = Params {
            a: self.a.params(&mut uses),
            b: self.b.params(&mut uses),
            links: uses.read(self.links),
            listed: uses.read(tier.listed.as_ref()),
            offsets: uses.write(offsets),
            columns,
            deferred,
            figure,
            marks: uses.write(marks.as_mut()),
            count: tier.count as u32,
            lanes: lanes as u32,
            width: width as u32,
            budget: (limit / BUDGET_UNIT) as u32,
        };
        // SAFETY: the factors fit each other, each row may be deferred, each block has its marks,
        // and the columns were counted by the same launches.
        unsafe { sparse.launch(Family::ProductPattern.untyped(), blocks, &params, &uses) }
    }
}
