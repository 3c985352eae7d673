//! TMA, for swizzled lines of 128 bytes.

const LINE_BYTES: usize = 128;

/// Exchanges the 16-byte pieces of a line according to its place among eight lines.
pub fn swizzle(address: usize) -> usize {
    address ^ ((address >> 7 & 7) << 4)
}

#[derive(Clone, Copy)]
pub struct Windows {
    pub lower: [i32; 2],
    pub upper: [i32; 2],
    pub step: [i32; 2],
}

#[derive(Clone, Copy)]
pub struct TensorMap {
    pub address: usize,
    pub extents: [i64; 4],
    pub strides: [i64; 4],
    pub tile: [u32; 4],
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
        at: [i32; 4],
        taps: [i32; 2],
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
    pub unsafe fn store(&self, from: *mut u8, at: [i32; 4]) -> Result<(), &'static str> {
        let size = self.strides[0];
        // SAFETY: the caller's promise.
        let write = |shared: *mut u8, global: Option<*mut u8>| unsafe {
            global.inspect(|global| global.copy_from(shared, size as usize));
        };
        // As on the hardware, the last 16 bytes of a line are written whole.
        let mut rounded = *self;
        rounded.extents[0] = (self.extents[0] * size + 15) / 16 * 16 / size;
        rounded.visit(from, at, [0, 0], write).map(drop)
    }

    /// Pairs each element of a tile with its place in the array, if it has one.
    fn visit(
        &self,
        tile: *mut u8,
        at: [i32; 4],
        taps: [i32; 2],
        mut pair: impl FnMut(*mut u8, Option<*mut u8>),
    ) -> Result<usize, &'static str> {
        let size = self.strides[0];
        if !(tile as usize).is_multiple_of(8 * LINE_BYTES) || i64::from(at[0]) * size % 16 != 0 {
            return Err("a tile is misaligned");
        }
        if taps.iter().any(|tap| !(0..256).contains(tap)) {
            return Err("a filter tap is out of TMA's range");
        }
        let lines = self.lines(at.map(i64::from), taps.map(i64::from));
        for (line, start) in lines.iter().enumerate() {
            for element in 0..LINE_BYTES as i64 / size {
                let index = [start[0] + element, start[1], start[2], start[3]];
                let is_inside = (0..4).all(|axis| (0..self.extents[axis]).contains(&index[axis]));
                let offset = || (0..4).map(|axis| index[axis] * self.strides[axis]).sum::<i64>();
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
    fn lines(&self, at: [i64; 4], taps: [i64; 2]) -> Vec<[i64; 4]> {
        let Some(Windows { lower, upper, step }) = self.windows else {
            let offsets = super::coordinates([self.tile[1], self.tile[2], self.tile[3]]);
            return offsets
                .map(|by| by.map(i64::from))
                .map(|by| [at[0], at[1] + by[0], at[2] + by[1], at[3] + by[2]])
                .collect();
        };
        let next_window = |&(mut corner): &[i64; 4]| {
            for axis in 0..2 {
                corner[axis + 1] += i64::from(step[axis]);
                if corner[axis + 1] < self.extents[axis + 1] + i64::from(upper[axis]) {
                    return Some(corner);
                }
                corner[axis + 1] = i64::from(lower[axis]);
            }
            corner[3] += 1;
            Some(corner)
        };
        let corners = std::iter::successors(Some(at), next_window).take(self.tile[1] as usize);
        corners.map(|[channel, x, y, image]| [channel, x + taps[0], y + taps[1], image]).collect()
    }
}
