//! Finds the kernel sources, also where git checked their link out as a plain file.

fn main() {
    let folder = std::fs::read_to_string("kernels").unwrap_or_else(|_| "kernels".to_owned());
    println!("cargo::rustc-env=KERNELS={}", folder.trim());
    println!("cargo::rerun-if-changed=build.rs");
}
