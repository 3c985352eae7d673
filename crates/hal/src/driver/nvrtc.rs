//! Choosing an NVRTC that suits the driver and the GPU.

use std::ffi::c_int;
use std::path::PathBuf;

use super::SharedLibrary;
use super::table::{SUCCESS, Status, entry};
use crate::{Architecture, Version};

/// The first that knows the target. Failing that, one that is only too old for it: the driver can
/// finish its PTX.
pub(super) fn open(
    candidates: &[PathBuf],
    driver: Option<Version>,
    target: Option<&Architecture>,
) -> Result<SharedLibrary, String> {
    let open = |allows_ptx| {
        SharedLibrary::open_suitable(candidates, |nvrtc| {
            let Version { major, .. } = version(nvrtc).ok_or("is not NVRTC")?;
            if let Some(driver) = driver.filter(|driver| driver.major < major) {
                return Err(format!(
                    "needs a driver for CUDA {major}, and this one is for {driver}"
                ));
            }
            let Some(target) = target else { return Ok(()) };
            match nvrtc.nvrtc_target_for(target) {
                Some(built) if allows_ptx || built == *target => Ok(()),
                _ => Err(format!("is of CUDA {major}, which does not build for {target}")),
            }
        })
    };
    open(false).or_else(|_| open(true)).inspect(load_builtins)
}

fn version(nvrtc: &SharedLibrary) -> Option<Version> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this is the function's signature, and the out-pointers are valid.
    let status = unsafe {
        let get: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status =
            entry(&|name| nvrtc.symbol(name), "nvrtcVersion")?;
        get(&mut major, &mut minor)
    };
    (status == SUCCESS).then(|| Version::new(major.unsigned_abs(), minor.unsigned_abs()))
}

/// NVRTC asks the loader for these by name, and so finds them only on the system's search path or
/// among the libraries that are already loaded.
fn load_builtins(nvrtc: &SharedLibrary) {
    let Some(Version { major, minor, .. }) = version(nvrtc) else { return };
    let name = if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    };
    let beside =
        [&nvrtc.file_with("nvrtcVersion"), nvrtc.path()].map(|it| it.with_file_name(&name));
    // If they are nowhere, NVRTC says so when it compiles.
    let _ = SharedLibrary::open_first(&beside).map(std::mem::forget);
}

impl SharedLibrary {
    /// What to ask this NVRTC for: the target itself, or PTX for the latest earlier one that it
    /// knows. There is none if it has dropped the target, or PTX would lack its instructions.
    pub fn nvrtc_target_for(&self, target: &Architecture) -> Option<Architecture> {
        let Some((wanted, known)) = target.capability().zip(self.nvrtc_capabilities()) else {
            return Some(target.clone());
        };
        if known.contains(&wanted.number) {
            return Some(target.clone());
        }
        let earlier = known.into_iter().filter(|&known| known < wanted.number).max()?;
        (!wanted.is_exclusive).then(|| Architecture::new(format!("compute_{earlier}")))
    }

    fn nvrtc_capabilities(&self) -> Option<Vec<u32>> {
        type Query = unsafe extern "C" fn(*mut u32) -> Status;
        let (resolve, mut count) = (|name: &str| self.symbol(name), 0);
        // SAFETY: these are the functions' signatures, and the list has the length asked for.
        unsafe {
            (entry::<Query>(&resolve, "nvrtcGetNumSupportedArchs")?(&mut count) == SUCCESS)
                .then_some(())?;
            let mut known = vec![0; count as usize];
            (entry::<Query>(&resolve, "nvrtcGetSupportedArchs")?(known.as_mut_ptr()) == SUCCESS)
                .then_some(known)
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use testkit::MockNvrtc;

    use super::*;

    #[test]
    fn the_choice_suits_the_driver_and_the_gpu() {
        let installed = [MockNvrtc::new(13, 0), MockNvrtc::new(12, 6)];
        let [new, old] = installed.each_ref().map(MockNvrtc::path);
        let choose = |candidates: &[&PathBuf], driver, target| {
            let candidates = Vec::from_iter(candidates.iter().copied().cloned());
            open(&candidates, Some(Version::new(driver, 8)), Some(&Architecture::new(target)))
                .map(|nvrtc| nvrtc.path().to_owned())
        };
        assert_eq!(choose(&[&new, &old], 13, "sm_90a"), Ok(new.clone()));
        assert_eq!(choose(&[&new, &old], 12, "sm_90a"), Ok(old.clone()));
        assert_eq!(choose(&[&new, &old], 13, "sm_70"), Ok(old.clone()));
        assert_eq!(choose(&[&old, &new], 13, "sm_120"), Ok(new.clone()));
        assert_eq!(choose(&[&new, &old], 12, "sm_120"), Ok(old.clone()));
        assert!(choose(&[&new], 12, "sm_80").unwrap_err().contains("needs a driver for CUDA 13"));
        assert!(choose(&[&new], 13, "sm_70").unwrap_err().contains("does not build for sm_70"));
    }

    #[test]
    fn the_builtins_are_loaded_from_beside_it() {
        let installed = MockNvrtc::new(12, 4);
        let nvrtc = open(&[installed.path()], None, None).unwrap();
        // SAFETY: this is the mock's signature.
        let finds: extern "C" fn() -> c_int =
            unsafe { entry(&|name| nvrtc.symbol(name), "finds_builtins") }.unwrap();
        assert_eq!(finds(), 1);
    }
}
