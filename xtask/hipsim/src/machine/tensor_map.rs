//! TMA, for swizzled lines of 128 bytes.

const LINE_BYTES: usize = 128;

/// Exchanges the 16-byte pieces of a line according to its place among eight lines.
pub fn swizzle(address: usize) -> usize {
    address ^ ((address >> 7 & 7) << 4)
}

#[derive(Clone, Copy)]
pub struct Windows {
    /// The spatial ones, which follow the channels.
    pub axes: u8,
    pub lower: [i8; 3],
    pub upper: [i8; 3],
    pub step: [u8; 3],
}

impl Windows {
    /// Each axis has a share of 16 bits for a tap, and as many for a corner.
    pub fn taps(axes: u8) -> i32 {
        1 << (16 / axes)
    }
}

#[derive(Clone, Copy)]
pub struct TensorMap {
    pub address: usize,
    pub extents: [i64; 5],
    pub strides: [i64; 5],
    pub tile: [u32; 5],
    pub windows: Option<Windows>,
}

const _: () = assert!(size_of::<TensorMap>() <= 128);

impl TensorMap {
    /// Copies a tile to shared memory, and returns its size.
    ///
    /// # Safety
    /// The map describes live memory, and the tile fits at `into`.
    pub unsafe fn load(
        &self,
        into: *mut u8,
        at: [i32; 5],
        taps: [i32; 3],
    ) -> Result<usize, &'static str> {
        let size = self.strides[0] as usize;
        // SAFETY: the caller's promise.
        self.visit(into, at, taps, |shared, global| unsafe {
            match global {
                Some(global) => shared.copy_from(global, size),
                None => shared.write_bytes(0, size),
            }
        })
    }

    /// # Safety
    /// As for `load`.
    pub unsafe fn store(&self, from: *mut u8, at: [i32; 5]) -> Result<(), &'static str> {
        let size = self.strides[0];
        // SAFETY: the caller's promise.
        let write = |shared: *mut u8, global: Option<*mut u8>| unsafe {
            global.inspect(|global| global.copy_from(shared, size as usize));
        };
        // As on the hardware, the last 16 bytes of a line are written whole.
        let mut rounded = *self;
        rounded.extents[0] = (self.extents[0] * size + 15) / 16 * 16 / size;
        rounded.visit(from, at, [0; 3], write).map(drop)
    }

    /// Pairs each element of a tile with its place in the array, if it has one.
    fn visit(
        &self,
        tile: *mut u8,
        at: [i32; 5],
        taps: [i32; 3],
        mut pair: impl FnMut(*mut u8, Option<*mut u8>),
    ) -> Result<usize, &'static str> {
        let size = self.strides[0];
        if !(tile as usize).is_multiple_of(8 * LINE_BYTES) || i64::from(at[0]) * size % 16 != 0 {
            return Err("a tile is misaligned");
        }
        let reach = self.windows.map_or(1, |windows| Windows::taps(windows.axes));
        if taps.iter().any(|tap| !(0..reach).contains(tap)) {
            return Err("a filter tap is out of TMA's range");
        }
        let lines = self.lines(at.map(i64::from), taps.map(i64::from));
        for (line, start) in lines.iter().enumerate() {
            for element in 0..LINE_BYTES as i64 / size {
                let index = [start[0] + element, start[1], start[2], start[3], start[4]];
                let is_inside = (0..5).all(|axis| (0..self.extents[axis]).contains(&index[axis]));
                let offset = || (0..5).map(|axis| index[axis] * self.strides[axis]).sum::<i64>();
                let shared = swizzle(tile as usize + line * LINE_BYTES + (element * size) as usize);
                pair(
                    shared as *mut u8,
                    is_inside.then(|| (self.address + offset() as usize) as *mut u8),
                );
            }
        }
        Ok(lines.len() * LINE_BYTES)
    }

    /// Where each line of a tile starts in the array.
    fn lines(&self, at: [i64; 5], taps: [i64; 3]) -> Vec<[i64; 5]> {
        let Some(Windows { axes, lower, upper, step }) = self.windows else {
            let within = |last: u32| {
                let offsets = super::coordinates([self.tile[1], self.tile[2], self.tile[3]]);
                offsets.map(move |[x, y, z]| [0, x, y, z, last].map(i64::from))
            };
            let offsets = (0..self.tile[4]).flat_map(within);
            return offsets.map(|by| std::array::from_fn(|axis| at[axis] + by[axis])).collect();
        };
        let next_window = |&(mut corner): &[i64; 5]| {
            for axis in 0..usize::from(axes) {
                corner[axis + 1] += i64::from(step[axis]);
                if corner[axis + 1] < self.extents[axis + 1] + i64::from(upper[axis]) {
                    return Some(corner);
                }
                corner[axis + 1] = i64::from(lower[axis]);
            }
            corner[usize::from(axes) + 1] += 1;
            Some(corner)
        };
        let corners = std::iter::successors(Some(at), next_window).take(self.tile[1] as usize);
        let by = [0, taps[0], taps[1], taps[2], 0];
        corners.map(|corner| std::array::from_fn(|axis| corner[axis] + by[axis])).collect()
    }
}
