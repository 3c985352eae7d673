//! Launching each format's product.

use wavelane_hal::{Access, DevicePtr, ElementType, c64};
use wavelane_kcache::{apply, mirrored};

use crate::kernels::{Family, THREADS, Uses, Variant};
use crate::matrix::{Arrangement, Kind, Placement};
use crate::{Result, Sparse};

/// The lanes that every GPU's waves have at least.
const WIDEST_GROUP: usize = 32;
/// The values that one lane of the BCSR kernel can load at once.
const VALUES_PER_LANE: usize = 9;

/// Mirrors `Product` in product.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    offsets: DevicePtr,
    rows: DevicePtr,
    columns: DevicePtr,
    near_columns: DevicePtr,
    tiles: DevicePtr,
    long_rows: DevicePtr,
    values: DevicePtr,
    diagonal: DevicePtr,
    x: DevicePtr,
    y: DevicePtr,
    partials: DevicePtr,
    alpha: c64,
    beta: c64,
    #[hip("format")]
    kind: Kind,
    row_count: u32,
    column_count: u32,
    long_row_count: u32,
    width: u32,
    is_conjugated: u32,
    lanes: u32,
    inverse_width: u32,
}

pub(super) struct DeviceSpmv<'a> {
    pub a: Placement<'a>,
    pub element: ElementType,
    pub values: Access<'a>,
    pub x: Access<'a>,
    pub y: Access<'a>,
    pub is_conjugated: bool,
}

impl DeviceSpmv<'_> {
    /// # Safety
    /// The values are the matrix's, the vectors fit it, and all have the element type.
    pub unsafe fn run(&self, sparse: &Sparse, alpha: c64, beta: c64) -> Result<()> {
        let Placement { pattern, indexing } = self.a;
        let arrangement @ Arrangement { kind, width, .. } = indexing.arrangement;
        let [rows, columns] = pattern.structure.shape;
        let partition = indexing.partition.as_ref().unwrap_or(&pattern.partition);
        let partial_bytes = partition.partials * self.element.size();
        let partial_bytes = if arrangement.has_tiles() { partial_bytes } else { 0 };
        let mut lease = sparse.handle.workspace().lease(sparse.stream(), partial_bytes)?;

        let mut uses = Uses::default();
        let long_rows = uses.read(partition.long_rows.as_ref());
        let whole = Params {
            offsets: uses.read(indexing.offsets.as_ref().unwrap_or(&pattern.csr.offsets)),
            rows: uses.read(indexing.rows.as_ref()),
            columns: uses.read(indexing.columns.as_ref().unwrap_or(&pattern.csr.columns)),
            near_columns: uses.read(indexing.near_columns.as_ref()),
            tiles: uses.read(&partition.tiles),
            long_rows: DevicePtr::NULL,
            values: uses.of(self.values),
            diagonal: DevicePtr::NULL,
            x: uses.of(self.x),
            y: uses.of(self.y),
            partials: uses.of(lease.bytes().map(|bytes| bytes.access())),
            alpha,
            beta,
            kind,
            row_count: rows as u32,
            column_count: columns as u32,
            long_row_count: partition.long_rows.as_ref().map_or(0, |rows| rows.len() as u32),
            width: width as u32,
            is_conjugated: self.is_conjugated.into(),
            lanes: 0,
            inverse_width: 0,
        };
        // SAFETY: the arrays are the matrix's own, and each launch below has its kernel's grid.
        let launch = |family, blocks, params: Params| unsafe {
            sparse.launch(Variant(family, self.element), blocks, &params, &uses)
        };
        let tiled = |family, params: Params| {
            launch(family, partition.tiles.len(), params)?;
            let wave = sparse.stream().device().properties().wave_size as usize;
            match (params.long_row_count as usize * wave).div_ceil(THREADS) {
                0 => Ok(()),
                blocks => launch(family, blocks, Params { long_rows, ..params }),
            }
        };
        let after = |slots: usize| Params {
            columns: whole.columns.byte_offset((slots * size_of::<u32>()) as isize),
            values: whole.values.byte_offset((slots * self.element.size()) as isize),
            ..whole
        };

        let family = arrangement.family();
        match kind {
            Kind::Csr | Kind::Coo => tiled(family, whole),
            Kind::Mcsr => tiled(family, Params { diagonal: whole.values, ..after(rows) }),
            Kind::Ell | Kind::Dia | Kind::Dense => launch(family, rows.div_ceil(THREADS), whole),
            Kind::Hyb => {
                launch(family, rows.div_ceil(THREADS), whole)?;
                tiled(Family::TiledByRows, Params { beta: c64::ONE, ..after(width * rows) })
            }
            Kind::Bcsr => {
                let block_rows = rows.div_ceil(width);
                let wanted = indexing.slots / block_rows.max(1) / VALUES_PER_LANE;
                let lanes = wanted.clamp(width, WIDEST_GROUP).next_power_of_two();
                let blocks =
                    (block_rows * lanes).div_ceil(THREADS).min(i32::MAX as usize / THREADS);
                let inverse_width = (1u32 << 16).div_ceil(width as u32);
                launch(family, blocks, Params { lanes: lanes as u32, inverse_width, ..whole })
            }
        }
    }
}
