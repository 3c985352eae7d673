//! What a product costs.

use wavelane_hal::Properties;
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds};

use super::Design;
use crate::tiling::{Engine, Extents};

impl Design {
    pub fn seconds(&self, device: &Properties) -> f64 {
        let Self { problem, tile, schedule, inputs: [a, b], .. } = self;
        let (Extents { batch, rows, columns, depth }, sharing) =
            (problem.extents, schedule.grid.sharing);
        let area = f64::from(tile.rows * tile.columns);
        let lines = f64::from(a.loaded_lines(tile.rows) + b.loaded_lines(tile.columns));
        let sides = f64::from(tile.rows + tile.columns);
        let step = match tile.engine {
            Engine::Narrow => (area * 0.034 + sides * 0.45).max(lines * 3.0),
            Engine::Split => 6.0 * (area * 0.034 + sides * 0.45),
            Engine::Double { .. } => {
                (f64::from(a.step_depth) * (area / 128.0 + sides * 0.04) + 60.0).max(lines * 3.0)
            }
        };
        let busy = sharing.whole_tiles / if problem.is_triangular { 2 } else { 1 };
        let rounds = busy
            .div_ceil(device.compute_units.max(1) as usize)
            .max(sharing.whole_tiles.min(1)) as f64;
        let is_shared = f64::from(u8::from(self.merging.is_some()));
        let steps = rounds * depth.div_ceil(a.step_depth as usize) as f64
            + is_shared * sharing.steps_in_run.get() as f64;
        let compute =
            cycles_to_seconds(device, steps * step + (rounds + is_shared) * (400.0 + area * 0.05));
        let bytes =
            batch * (rows * depth + columns * depth + rows * columns) * problem.element.size();
        let memory = bytes_to_seconds(device, bytes) * 1.08;
        let merge = is_shared * 2e-6
            + bytes_to_seconds(device, sharing.sums() * problem.element.compute().size());
        2e-6 + (compute.powi(4) + memory.powi(4)).powf(0.25)
            + merge
            + a.staging.seconds(device)
            + b.staging.seconds(device)
    }
}
