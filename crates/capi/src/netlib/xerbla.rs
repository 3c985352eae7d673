//! The error handlers, which a program may replace, and the other odd symbols.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::program::{complain, symbol};

#[unsafe(no_mangle)]
static mut RowMajorStrg: c_int = 0;
#[unsafe(no_mangle)]
static mut CBLAS_CallFromC: c_int = 0;

pub fn report_to_fortran(routine: &str, place: c_int) {
    type Handler = unsafe extern "C" fn(*const u8, *const c_int, usize);
    let name = format!("{:6}", routine.to_ascii_uppercase());
    // SAFETY: this is the signature of XERBLA, with the length that Fortran adds for a string.
    unsafe {
        let handler = symbol("xerbla_")
            .map_or(xerbla_ as Handler, |found| std::mem::transmute::<*mut c_void, Handler>(found));
        handler(name.as_ptr(), &place, name.len());
    }
}

pub fn report_to_c(routine: &str, place: c_int) {
    type Handler = unsafe extern "C" fn(c_int, *const c_char, *const c_char, ...);
    let name = format!("cblas_{routine}\0");
    // SAFETY: these are the types that CBLAS gives the two symbols.
    unsafe {
        // Handlers renumber the arguments while this is set, and ours are right already.
        symbol("RowMajorStrg").inspect(|flag| flag.cast::<c_int>().write(0));
        match symbol("cblas_xerbla") {
            Some(found) => std::mem::transmute::<*mut c_void, Handler>(found)(
                place,
                name.as_ptr().cast(),
                c"".as_ptr(),
            ),
            None => cblas_xerbla(place, name.as_ptr().cast()),
        }
    }
}

/// Unlike Netlib's, this returns, and leaves it to the program whether to stop.
#[unsafe(no_mangle)]
unsafe extern "C" fn xerbla_(name: *const u8, place: *const c_int, len: usize) {
    // C callers often leave the length out, and end the name with a zero instead.
    let letters = (0..len.min(32)).map(|i| char::from(name.add(i).read()));
    let name: String = letters.take_while(char::is_ascii_graphic).collect();
    complain(format_args!("argument {} of {name} is not valid", place.read()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xerbla_array_(name: *const u8, len: *const c_int, place: *const c_int) {
    let name = std::slice::from_raw_parts(name, len.read().max(0) as usize);
    report_to_fortran(&String::from_utf8_lossy(name), place.read());
}

/// The format and its arguments, which follow these two, are not printed.
#[unsafe(no_mangle)]
unsafe extern "C" fn cblas_xerbla(place: c_int, name: *const c_char) {
    complain(format_args!(
        "argument {place} of {} is not valid",
        CStr::from_ptr(name).to_string_lossy()
    ));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lsame_(a: *const u8, b: *const u8) -> c_int {
    a.read().eq_ignore_ascii_case(&b.read()).into()
}
