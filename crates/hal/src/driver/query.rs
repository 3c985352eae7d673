//! Reading a GPU's properties from its driver.

use std::ffi::{CStr, c_int};

use super::{Context, Flavour};
use crate::{Architecture, Error, Properties, Result, Vendor, Version};

/// An attribute's number in HIP and in CUDA.
#[derive(Clone, Copy)]
struct Attribute(c_int, c_int);

const CLOCK_KHZ: Attribute = Attribute(5, 13);
const COMPUTE_MAJOR: Attribute = Attribute(23, 75);
const COMPUTE_MINOR: Attribute = Attribute(61, 76);
const COMPUTE_UNITS: Attribute = Attribute(63, 16);
const HOST_POINTERS_SERVE: Attribute = Attribute(4, 91);
const INTEGRATED: Attribute = Attribute(16, 18);
const L2_CACHE: Attribute = Attribute(19, 38);
const MEMORY_BUS_BITS: Attribute = Attribute(59, 37);
const MEMORY_CLOCK_KHZ: Attribute = Attribute(60, 36);
const REGISTERS_PER_BLOCK: Attribute = Attribute(71, 12);
const REGISTERS_PER_UNIT: Attribute = Attribute(72, 82);
const SHARED_PER_BLOCK: Attribute = Attribute(74, 97);
const SHARED_PER_UNIT: Attribute = Attribute(10002, 81);
const THREADS_PER_BLOCK: Attribute = Attribute(56, 1);
const THREADS_PER_UNIT: Attribute = Attribute(57, 39);
const WAVE_SIZE: Attribute = Attribute(87, 10);

/// Where `gcnArchName` lies in `hipDeviceProp_t`, from ROCm 6 on and before it.
const TARGET_OFFSET: usize = 1160;
const TARGET_OFFSET_BEFORE_ROCM6: usize = 396;

/// The oldest NVIDIA generation that has every instruction the prelude uses.
const OLDEST_COMPUTE_MAJOR: u32 = 7;

impl Context {
    pub fn properties(&self) -> Result<Properties> {
        let table = self.table();
        let (mut name, mut memory) = ([0u8; 256], 0);
        // SAFETY: the out-pointers are valid, and the name has room for its terminator.
        unsafe {
            let status = (table.device_name)(name.as_mut_ptr().cast(), 255, self.device);
            self.check("device_name", status)?;
            self.check("device_memory", (table.device_memory)(&mut memory, self.device))?;
        }
        let optional = |attribute| self.attribute(attribute).unwrap_or(0);
        let architecture = self.architecture()?;
        let [memory_clock_khz, bus_bits] = [MEMORY_CLOCK_KHZ, MEMORY_BUS_BITS].map(optional);
        // Before 6.2, HIP gives the same fact under this name only.
        let is_old_hip = self.runtime.version < Version::new(6, 2);
        let mut properties = Properties {
            name: text(&name),
            integrated: optional(if is_old_hip { HOST_POINTERS_SERVE } else { INTEGRATED }) != 0,
            clock_mhz: optional(CLOCK_KHZ) / 1000,
            compute_units: self.attribute(COMPUTE_UNITS)?,
            wave_size: self.attribute(WAVE_SIZE)?,
            threads_per_block: self.attribute(THREADS_PER_BLOCK)?,
            threads_per_unit: self.attribute(THREADS_PER_UNIT)?,
            registers_per_unit: optional(REGISTERS_PER_UNIT).max(optional(REGISTERS_PER_BLOCK)),
            shared_memory_per_block: self.attribute(SHARED_PER_BLOCK)? as usize,
            shared_memory_per_unit: optional(SHARED_PER_UNIT) as usize,
            l2_cache: optional(L2_CACHE) as usize,
            global_memory: memory,
            largest_allocation: memory,
            memory_bandwidth: 2 * 1000 * u64::from(memory_clock_khz) * u64::from(bus_bits / 8),
            tensor_maps: table.encode_tiled.is_some() && architecture.is_hopper(),
            runtime_version: Some(self.runtime.version),
            architecture,
        };
        if properties.architecture.vendor() == Vendor::Amd {
            properties.correct_for_amd(memory_clock_khz, bus_bits);
        }
        Ok(properties)
    }

    fn attribute(&self, Attribute(hip, cuda): Attribute) -> Result<u32> {
        let (mut value, number) = (0, self.runtime.flavour.pick(hip, cuda));
        // SAFETY: the out-pointer is valid.
        let status = unsafe { (self.table().device_attribute)(&mut value, number, self.device) };
        self.check("device_attribute", status).map(|()| value.max(0).unsigned_abs())
    }

    fn architecture(&self) -> Result<Architecture> {
        if self.runtime.flavour == Flavour::Hip {
            return self.hip_target().map(Architecture::new);
        }
        let (major, minor) = (self.attribute(COMPUTE_MAJOR)?, self.attribute(COMPUTE_MINOR)?);
        if major < OLDEST_COMPUTE_MAJOR {
            let reason = format!("sm_{major}{minor} is older than sm_{OLDEST_COMPUTE_MAJOR}0");
            return Err(Error::unavailable(self.id, reason));
        }
        // Only the "a" target has Hopper's warpgroup instructions.
        let suffix = if (major, minor) == (9, 0) { "a" } else { "" };
        Ok(Architecture::new(format!("sm_{major}{minor}{suffix}")))
    }

    fn hip_target(&self) -> Result<String> {
        let table = self.table();
        let current = table.properties.map(|get| (get, TARGET_OFFSET));
        let old = table.properties_before_rocm6.map(|get| (get, TARGET_OFFSET_BEFORE_ROCM6));
        let (get, offset) = self.require(current.or(old), "hipGetDeviceProperties")?;
        let mut record = [0u64; 512];
        // SAFETY: the record is aligned, and larger than either version of the struct.
        self.check("properties", unsafe { get(record.as_mut_ptr().cast(), self.device) })?;
        Ok(text(&bytemuck::cast_slice(&record)[offset..]))
    }
}

fn text(terminated: &[u8]) -> String {
    CStr::from_bytes_until_nul(terminated).unwrap_or_default().to_string_lossy().into_owned()
}
