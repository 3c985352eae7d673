//! A call as a line of each of rocBLAS's three logs.

use std::fmt::Write;

use wavelane_hal::{DevicePtr, ElementType, c64};
use wavelane_kcache::select::Determinism;

use super::{Call, Integers, Number, Parameter, Role, Routine, Symbol, Variant, type_name};
use crate::{Diagonal, Side, Triangle};

enum Value {
    Letter(char),
    Integer(i64),
    Type(&'static str),
    Factor(c64),
    Address(DevicePtr),
}

/// An argument under its key in the profile. Only the trace has those without a key.
struct Argument(Option<String>, Value);

fn atomics(determinism: Determinism) -> &'static str {
    if determinism == Determinism::Repeatable { "atomics_not_allowed" } else { "atomics_allowed" }
}

impl Call {
    fn arguments(&self) -> Vec<Argument> {
        use Value::*;
        let (function, mut list) = (self.function, Vec::new());
        let mut type_keys = ('a'..).map(|letter| format!("{letter}_type"));
        let named = |key: &str, value| Argument(Some(key.to_owned()), value);
        let either =
            |key, holds, [yes, no]: [char; 2]| named(key, Letter(if holds { yes } else { no }));
        let factor = |key, number: Number| match number {
            Number::At(address, _) => Argument(None, Address(address)),
            _ if function.routine() == Routine::Rot => {
                Argument(None, Factor(number.value().unwrap_or_default()))
            }
            _ => named(key, Factor(number.value().unwrap_or_default())),
        };
        for parameter in function.parameters() {
            list.push(match parameter {
                Parameter::TransA => {
                    named("transA", Letter(['N', 'T', 'C'][self.trans_a as usize]))
                }
                Parameter::TransB => {
                    named("transB", Letter(['N', 'T', 'C'][self.trans_b as usize]))
                }
                Parameter::Hand => either("side", self.side == Side::Left, ['L', 'R']),
                Parameter::Uplo => either("uplo", self.uplo == Triangle::Upper, ['U', 'L']),
                Parameter::Diag => either("diag", self.diag == Diagonal::Unit, ['U', 'N']),
                Parameter::M => named("M", Integer(self.m)),
                Parameter::N => named("N", Integer(self.n)),
                Parameter::K => named("K", Integer(self.k)),
                Parameter::Kl => named("kl", Integer(self.kl)),
                Parameter::Ku => named("ku", Integer(self.ku)),
                Parameter::Alpha => factor("alpha", self.alpha),
                Parameter::Beta => factor("beta", self.beta),
                Parameter::Rotation => match self.rotations {
                    Some(rotations) => Argument(None, Address(rotations.address)),
                    None => Argument(None, Factor(self.rotation[0].into())),
                },
                Parameter::Array(name) => Argument(None, Address(self[name].address)),
                Parameter::Leading(name) => {
                    let prefix = if self.shape(name).has_columns() { "ld" } else { "inc" };
                    named(&format!("{prefix}{}", name.letter()), Integer(self[name].leading))
                }
                Parameter::Stride(name) => {
                    named(&format!("stride_{}", name.letter()), Integer(self[name].stride))
                }
                Parameter::Count => named("batch_count", Integer(self.batch_count)),
                Parameter::Type(Role::Compute) if function.is_of_fp8() => {
                    named("compute_type", Type("f32"))
                }
                Parameter::Type(role) => {
                    let key = if role == Role::Compute {
                        Some("compute_type".into())
                    } else {
                        type_keys.next()
                    };
                    Argument(key, Type(type_name(self.types.of(role))))
                }
                Parameter::Semiring => named("geam_ex_op", Integer(self.semiring as i64)),
                Parameter::Algo => named("algo", Integer(0)),
                Parameter::Solution => named("solution_index", Integer(0)),
                Parameter::Flags => named("flags", Integer(0)),
                Parameter::Results
                | Parameter::RotationStride
                | Parameter::Inverse
                | Parameter::InverseSize
                | Parameter::InverseStride => continue,
            });
        }
        list
    }

    /// The shortest text that gives the number back in the compute type.
    fn part(&self, part: f64) -> String {
        let is_single = self.types.input.compute().real() == ElementType::F32;
        if is_single { (part as f32).to_string() } else { part.to_string() }
    }

    fn text(&self, value: &Value) -> String {
        match *value {
            Value::Letter(letter) => letter.to_string(),
            Value::Integer(integer) => integer.to_string(),
            Value::Type(name) => name.to_owned(),
            Value::Factor(z) if self.types.input.is_complex() => {
                format!("({},{})", self.part(z.re), self.part(z.im))
            }
            Value::Factor(z) => self.part(z.re),
            Value::Address(address) => format!("{:p}", address.as_ptr::<u8>()),
        }
    }

    fn symbol(&self) -> Symbol {
        Symbol { function: self.function, types: self.types, integers: Integers::Bits32 }
    }

    pub(crate) fn trace_line(&self, determinism: Determinism) -> String {
        let values = Vec::from_iter(self.arguments().iter().map(|argument| self.text(&argument.1)));
        format!("{},{},{}", self.symbol(), values.join(","), atomics(determinism))
    }

    pub(crate) fn bench_line(&self, determinism: Determinism) -> String {
        let name = self.function.to_string();
        let is_geru = self.types.input.is_complex() && self.function.variant() == Variant::Plain;
        let mut line = format!(
            "./rocblas-bench -f {}",
            if is_geru { name.replacen("ger", "geru", 1) } else { name }
        );
        for (flag, element) in self.symbol().type_flags() {
            let _ = write!(line, " {flag} {}", type_name(element));
        }
        for Argument(key, value) in self.arguments() {
            let Some(key) = key else { continue };
            let _ = match value {
                Value::Factor(z) if z.im != 0.0 => {
                    write!(line, " --{key} {} --{key}i {}", self.part(z.re), self.part(z.im))
                }
                Value::Factor(z) => write!(line, " --{key} {}", self.part(z.re)),
                Value::Type(name) if key == "compute_type" && self.function.is_of_fp8() => {
                    write!(line, " --composite_compute_type {name}")
                }
                _ if key.len() == 1 => {
                    write!(line, " -{} {}", key.to_lowercase(), self.text(&value))
                }
                _ => write!(line, " --{} {}", key.replace("trans", "transpose"), self.text(&value)),
            };
        }
        if determinism == Determinism::Repeatable {
            line += " --atomics_not_allowed";
        }
        line
    }

    /// All of the line but its count and its closing brace.
    pub(crate) fn profile_line(&self, determinism: Determinism) -> String {
        let mut line = format!(
            "- {{ rocblas_function: \"{}\", atomics_mode: {}",
            self.symbol(),
            atomics(determinism)
        );
        for Argument(key, value) in self.arguments() {
            let Some(key) = key else { continue };
            let _ = match value {
                Value::Letter(letter) => write!(line, ", {key}: '{letter}'"),
                Value::Type(_) => write!(line, ", {key}: \"{}\"", self.text(&value)),
                Value::Factor(z) => {
                    let bucket = [0, 1, -1].into_iter().find(|&usual| z == f64::from(usual).into());
                    write!(line, ", {key}: {}", bucket.unwrap_or(2))
                }
                _ => write!(line, ", {key}: {}", self.text(&value)),
            };
        }
        line
    }
}
