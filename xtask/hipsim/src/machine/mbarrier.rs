//! A barrier in shared memory that counts arrivals and bytes.

#[repr(C)]
pub struct Barrier {
    awaited_bytes: i32,
    arrivals: u8,
    awaited_arrivals: u8,
    phase: u8,
}

impl Barrier {
    pub fn new(arrivals: u32) -> Self {
        Self {
            awaited_bytes: 0,
            arrivals: arrivals as u8,
            awaited_arrivals: arrivals as u8,
            phase: 0,
        }
    }

    /// Whether the last phase to complete had this parity.
    pub fn has_passed(&self, parity: u32) -> bool {
        u32::from(self.phase % 2) != parity
    }

    pub fn arrive(&mut self, expected_bytes: u32) -> Result<(), &'static str> {
        self.awaited_arrivals =
            self.awaited_arrivals.checked_sub(1).ok_or("too many arrivals at a barrier")?;
        self.awaited_bytes += expected_bytes as i32;
        self.settle();
        Ok(())
    }

    pub fn receive(&mut self, bytes: usize) {
        self.awaited_bytes -= bytes as i32;
        self.settle();
    }

    fn settle(&mut self) {
        if self.awaited_arrivals == 0 && self.awaited_bytes == 0 {
            (self.awaited_arrivals, self.phase) = (self.arrivals, self.phase ^ 1);
        }
    }
}
