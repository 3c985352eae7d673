//! Compiled kernels, as the store and bundles hold them.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use wavelane_hal::Architecture;

use crate::Kernel;
use crate::kernel::Digest;

const COMPRESSION_LEVEL: u8 = 6;
const LARGEST_CODE: usize = 64 << 20;

/// What a compiler made of a kernel.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Binary {
    pub target: Architecture,
    pub name: String,
    pub digest: Digest,
    pub code: Vec<u8>,
}

impl Binary {
    pub fn new(kernel: &Kernel, target: &Architecture, code: Vec<u8>) -> Self {
        let (name, digest) = (kernel.name().to_owned(), kernel.digest(target));
        Self { target: target.clone(), name, digest, code }
    }

    pub fn fields(&self) -> [&[u8]; 4] {
        [self.target.target().as_bytes(), self.name.as_bytes(), &self.digest.0, &self.code]
    }

    pub fn from_fields([target, name, digest, code]: [&[u8]; 4]) -> Option<Self> {
        Some(Self {
            target: Architecture::new(str::from_utf8(target).ok()?),
            name: str::from_utf8(name).ok()?.to_owned(),
            digest: Digest(digest.try_into().ok()?),
            code: code.to_vec(),
        })
    }

    pub fn pack(self) -> Packed {
        Packed(Self { code: compress_to_vec(&self.code, COMPRESSION_LEVEL), ..self })
    }
}

/// A binary whose code is deflated, as bundles hold it. That takes two thirds off a cubin.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Packed(pub Binary);

impl Packed {
    pub fn unpack(&self) -> Option<Binary> {
        let Binary { target, name, digest, code } = &self.0;
        let code = decompress_to_vec_with_limit(code, LARGEST_CODE).ok()?;
        Some(Binary { target: target.clone(), name: name.clone(), digest: *digest, code })
    }
}
