//! hiprtc.

use std::ffi::{CStr, c_char, c_int};

use crate::compile::{compile, revision};

const SUCCESS: c_int = 0;
const COMPILATION_FAILED: c_int = 6;

#[derive(Default)]
struct Program {
    files: Vec<(String, String)>,
    log: Vec<u8>,
    code: Vec<u8>,
}

type Texts = *const *const c_char;

unsafe fn texts(list: Texts, count: c_int) -> impl Iterator<Item = String> {
    (0..count as usize).map(move |i| CStr::from_ptr(list.add(i).read()).to_string_lossy().into())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcVersion(major: *mut c_int, minor: *mut c_int) -> c_int {
    major.write(0);
    minor.write(revision());
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCreateProgram(
    program: *mut *mut Program,
    source: *const c_char,
    name: *const c_char,
    count: c_int,
    headers: Texts,
    names: Texts,
) -> c_int {
    let main = texts(&name, 1).zip(texts(&source, 1));
    let files = main.chain(texts(names, count).zip(texts(headers, count))).collect();
    program.write(Box::into_raw(Box::new(Program { files, ..Program::default() })));
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: Texts,
) -> c_int {
    match compile(&program.files, &texts(options, count).collect::<Vec<_>>()) {
        Ok(code) => program.code = code,
        Err(log) => program.log = format!("{log}\0").into_bytes(),
    }
    if program.code.is_empty() { COMPILATION_FAILED } else { SUCCESS }
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetProgramLogSize(program: &Program, size: &mut usize) -> c_int {
    *size = program.log.len();
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetProgramLog(program: &Program, log: *mut u8) -> c_int {
    log.copy_from(program.log.as_ptr(), program.log.len());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetCodeSize(program: &Program, size: &mut usize) -> c_int {
    *size = program.code.len();
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetCode(program: &Program, code: *mut u8) -> c_int {
    code.copy_from(program.code.as_ptr(), program.code.len());
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcDestroyProgram(program: *mut *mut Program) -> c_int {
    drop(Box::from_raw(program.replace(std::ptr::null_mut())));
    SUCCESS
}
