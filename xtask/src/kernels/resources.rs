//! What a compiled kernel takes of a compute unit, as its ELF file says.

use std::fmt;

use elf::ElfBytes;
use elf::abi::{EM_AMDGPU, EM_CUDA};
use elf::endian::LittleEndian;
use elf::note::Note;
use wavelane_kcache::CodeObjectVersion;

type Elf<'a> = ElfBytes<'a, LittleEndian>;

/// Shared memory that a launch asks for is not in the file, and not counted.
pub enum Resources {
    Amd {
        vector: u64,
        scalar: u64,
        shared: u64,
        scratch: u64,
        vector_spills: u64,
        scalar_spills: u64,
    },
    /// A cubin does not tell spills from arrays on the stack.
    Nvidia { registers: u32, shared: u64, stack: u32 },
}

impl Resources {
    /// `None` for PTX, whose registers the driver allots.
    pub fn of(code: &[u8]) -> Option<Self> {
        let file = Elf::minimal_parse(code).ok()?;
        match file.ehdr.e_machine {
            EM_AMDGPU => Self::of_code_object(&file),
            EM_CUDA => Self::of_cubin(&file),
            _ => None,
        }
    }

    fn of_code_object(file: &Elf<'_>) -> Option<Self> {
        const METADATA: u64 = 32;
        let section = file.section_header_by_name(".note").ok()??;
        let mut packed =
            file.section_data_as_notes(&section).ok()?.find_map(|note| match note {
                Note::Unknown(note) if note.n_type == METADATA => Some(note.desc),
                _ => None,
            })?;
        let metadata = rmpv::decode::read_value(&mut packed).ok()?;
        let figure = |name: &str| metadata["amdhsa.kernels"][0][name].as_u64();
        Some(Self::Amd {
            vector: figure(".vgpr_count")?,
            scalar: figure(".sgpr_count")?,
            shared: figure(".group_segment_fixed_size")?,
            scratch: figure(".private_segment_fixed_size")?,
            vector_spills: figure(".vgpr_spill_count")?,
            scalar_spills: figure(".sgpr_spill_count")?,
        })
    }

    fn of_cubin(file: &Elf<'_>) -> Option<Self> {
        const SIZED: u8 = 4;
        const STACK_SIZE: u8 = 0x12;
        const REGISTER_COUNT: u8 = 0x2f;
        let (sections, names) = file.section_headers_with_strtab().ok()?;
        let (sections, names) = (sections?, names?);
        let shared = sections.iter().filter(|section| {
            names.get(section.sh_name as usize).is_ok_and(|name| name.starts_with(".nv.shared."))
        });
        let shared = shared.map(|section| section.sh_size).sum();

        // Each attribute is a format, a tag and a length, and then a function's number and a figure.
        let mut rest = file.section_data(&file.section_header_by_name(".nv.info").ok()??).ok()?.0;
        let (mut registers, mut stack) = (0, 0);
        while let Some(&[format, tag, low, high]) = rest.split_off(..4) {
            let length = if format == SIZED { u16::from_le_bytes([low, high]) } else { 0 };
            let figure = rest.split_off(..length.into())?.last_chunk().copied().unwrap_or_default();
            match tag {
                REGISTER_COUNT => registers = u32::from_le_bytes(figure).max(registers),
                STACK_SIZE => stack = u32::from_le_bytes(figure).max(stack),
                _ => {}
            }
        }
        Some(Self::Nvidia { registers, shared, stack })
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amd { vector, scalar, shared, scratch, vector_spills, scalar_spills } => write!(
                f,
                "registers {vector:3} vector {scalar:3} scalar, LDS {shared:5} B, \
                 spills {vector_spills} vector {scalar_spills} scalar, scratch {scratch} B"
            ),
            Self::Nvidia { registers, shared, stack } => {
                write!(
                    f,
                    "registers {registers:3}, shared {shared:5} B, spills and stack {stack} B"
                )
            }
        }
    }
}

/// The version of an AMD code object.
pub fn version(code: &[u8]) -> Option<CodeObjectVersion> {
    match Elf::minimal_parse(code).ok()?.ehdr.abiversion {
        3 => Some(CodeObjectVersion::V5),
        4 => Some(CodeObjectVersion::V6),
        _ => None,
    }
}
