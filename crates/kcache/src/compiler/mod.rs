//! hiprtc and NVRTC, whose calls mirror each other.

mod rocm;

pub use rocm::CodeObjectVersion;

use std::ffi::{CString, c_char, c_int, c_void};

use wavelane_hal::{Architecture, Backend, Device, Discovery, SharedLibrary, Vendor};

use crate::{Error, Kernel, Result, Source};
use rocm::Rocm;

type Program = *mut c_void;
type Texts = *const *const c_char;
type Status = c_int;

/// One of a program's outputs: a call for its size, and one for its bytes.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    bytes: unsafe extern "C" fn(Program, *mut u8) -> Status,
}

/// A run-time compiler. It needs no GPU.
pub struct Compiler {
    backend: Backend,
    library: &'static SharedLibrary,
    identity: String,
    rocm: Option<Rocm>,
    code_object_version: Option<CodeObjectVersion>,
    denies_warnings: bool,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: Output,
    code: Output,
    ptx: Option<Output>,
}

impl Compiler {
    /// The compiler that goes with a device's runtime.
    pub fn for_device(device: &Device) -> Result<Self> {
        Self::bind(device.id().backend(), device.compiler_library()?, Some(device))
    }

    /// A back end's compiler, for a machine that may have no such device. It stays loaded.
    pub fn load(discovery: &Discovery, backend: Backend) -> Result<Self> {
        Self::bind(backend, Box::leak(Box::new(discovery.compiler_library(backend)?)), None)
    }

    fn bind(
        backend: Backend,
        library: &'static SharedLibrary,
        device: Option<&Device>,
    ) -> Result<Self> {
        let (prefix, code) =
            if backend == Backend::Hip { ("hiprtc", "Code") } else { ("nvrtc", "CUBIN") };
        // SAFETY: each field's type is that function's signature in both compilers' headers, and
        // the library is never unloaded.
        unsafe {
            let output = |name: &str| -> Result<Output> {
                let size = function(library, &format!("{prefix}Get{name}Size"))?;
                Ok(Output { size, bytes: function(library, &format!("{prefix}Get{name}"))? })
            };
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status =
                function(library, &format!("{prefix}Version"))?;
            let (mut major, mut minor) = (0, 0);
            version(&mut major, &mut minor);
            // hiprtc's own version stays the same from one ROCm release to the next.
            let rocm = (backend == Backend::Hip).then(|| Rocm::new(library, device));
            let release = rocm.as_ref().and_then(|rocm| rocm.version);
            let release = release.map_or(String::new(), |version| format!(" of HIP {version}"));
            Ok(Self {
                backend,
                library,
                identity: format!("{prefix} {major}.{minor}{release}"),
                rocm,
                code_object_version: None,
                denies_warnings: false,
                create: function(library, &format!("{prefix}CreateProgram"))?,
                compile: function(library, &format!("{prefix}CompileProgram"))?,
                destroy: function(library, &format!("{prefix}DestroyProgram"))?,
                log: output("ProgramLog")?,
                code: output(code)?,
                ptx: output("PTX").ok(),
            })
        }
    }

    /// Makes anything in the compiler's log an error.
    pub fn deny_warnings(self) -> Self {
        Self { denies_warnings: true, ..self }
    }

    /// Builds AMD code objects of this version, and not of the one that goes with the runtime.
    pub fn code_object_version(mut self, version: CodeObjectVersion) -> Self {
        if self.backend == Backend::Hip {
            self.identity += &format!(", code object {version}");
            self.code_object_version = Some(version);
        }
        self
    }

    /// The compiler's name and version.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Builds a kernel into a code object or cubin, or for a target such as `compute_80` into PTX.
    /// A GPU that is newer than NVRTC gets PTX too.
    pub fn compile(&self, kernel: &Kernel, target: &Architecture) -> Result<Vec<u8>> {
        self.buildable(target).and_then(|built| self.run(kernel, &built)).map_err(|log| {
            Error::Compile { kernel: kernel.name().to_owned(), target: target.to_string(), log }
        })
    }

    /// The target to ask the compiler for.
    fn buildable(&self, target: &Architecture) -> Result<Architecture, String> {
        match (&self.rocm, target.vendor()) {
            (_, Vendor::Cpu) => Err("this is not a GPU target".to_owned()),
            (Some(rocm), _) => rocm.check(target).map(|()| target.clone()),
            (None, Vendor::Amd) => Err("NVRTC does not build for AMD GPUs".to_owned()),
            (None, _) => (self.library.nvrtc_target_for(target))
                .ok_or_else(|| format!("{} does not build for it", self.identity)),
        }
    }

    fn run(&self, kernel: &Kernel, target: &Architecture) -> Result<Vec<u8>, String> {
        let (source, headers) = (kernel.program(), kernel.headers());
        let flag =
            if self.backend == Backend::Hip { "--offload-arch" } else { "--gpu-architecture" };
        let target_option = format!("{flag}={target}");
        let main = CStrings::new([source.text(), source.name()])?;
        let texts = CStrings::new(headers.iter().copied().map(Source::text))?;
        let names = CStrings::new(headers.iter().copied().map(Source::name))?;
        let version = self.code_object_version.or(CodeObjectVersion::required_by(target));
        let version = version.or_else(|| self.rocm.as_ref()?.least_code_object_version());
        let version = version.map(CodeObjectVersion::option);
        let options = kernel.options(target).into_iter().chain([&*target_option]);
        let options = CStrings::new(options.chain(version.as_deref()))?;
        let output = self.ptx.as_ref().filter(|_| target.is_family()).unwrap_or(&self.code);

        let mut program = std::ptr::null_mut();
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use.
        unsafe {
            let (text, name) = (main.pointers[0], main.pointers[1]);
            let status = (self.create)(
                &mut program,
                text,
                name,
                texts.len(),
                texts.as_ptr(),
                names.as_ptr(),
            );
            if status != 0 {
                return Err(format!("{} did not accept the source (code {status})", self.identity));
            }
            let status = (self.compile)(program, options.len(), options.as_ptr());
            let log = self.log.read(program).unwrap_or_default();
            let code = if status == 0 { output.read(program) } else { None };
            (self.destroy)(&mut program);

            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            match code.filter(|code| !code.is_empty()) {
                Some(code) if log.is_empty() || !self.denies_warnings => Ok(code),
                _ if log.is_empty() => Err(format!("{} failed with code {status}", self.identity)),
                _ => Err(log.to_owned()),
            }
        }
    }
}

impl std::fmt::Debug for Compiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.identity)
    }
}

impl Output {
    /// # Safety
    /// `program` is alive, and from the same library.
    unsafe fn read(&self, program: Program) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise, and the buffer has the size asked for and a terminator.
        unsafe {
            ((self.size)(program, &mut size) == 0).then_some(())?;
            let mut bytes = vec![0; size + 1];
            (size == 0 || (self.bytes)(program, bytes.as_mut_ptr()) == 0).then_some(())?;
            bytes.truncate(size);
            Some(bytes)
        }
    }
}

/// # Safety
/// `F` is the function pointer type of the symbol.
unsafe fn function<F>(library: &SharedLibrary, name: &str) -> Result<F> {
    let address = library.symbol(name).ok_or_else(|| wavelane_hal::Error::Unavailable {
        what: "the kernel compiler".to_owned(),
        reason: format!("{} has no {name}", library.path().display()),
    })?;
    // SAFETY: the caller names the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let owned: Result<Vec<_>, _> = texts.into_iter().map(CString::new).collect();
        let owned = owned.map_err(|_| "a source or option holds a NUL byte")?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn as_ptr(&self) -> Texts {
        if self.pointers.is_empty() { std::ptr::null() } else { self.pointers.as_ptr() }
    }
}
