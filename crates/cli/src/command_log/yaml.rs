//! An entry of rocBLAS's or hipBLASLt's YAML, as their profile logs have it: `- { key: value, … }`.

use saphyr_parser::{Event, Parser};
use wavelane_blas::classic::{Symbol, type_name};

use super::hipblaslt;
use super::words::Flag;

/// Keys that count calls, or that steer rocBLAS's own tests.
const DROPPED: &str = "call_count atomics_mode name category timing unit_check norm_check \
    pointer_mode_host pointer_mode_device os_flags gpu_arch api";

/// Whether the text holds an entry, or the line of one that names its function.
pub fn is_entry(text: &str) -> bool {
    let is_item =
        text.contains("- {") || text.trim_start_matches([' ', '-']).starts_with("function:");
    (text.contains("rocblas_function") && text.contains(':'))
        || (is_item && text.contains("function:"))
}

/// The flags of `wavelane blas`. The error is the name of what we lack.
pub fn translate(text: &str) -> Result<Vec<Flag>, String> {
    let pairs = pairs(text).ok_or("YAML that is not one { } of single values")?;
    let is_matmul = pairs.iter().any(|(key, value)| key == "function" && value == "matmul");
    let mut flags = Vec::new();
    for (key, value) in &pairs {
        let lower = key.to_ascii_lowercase();
        let name = match &*lower {
            _ if DROPPED.split(' ').any(|dropped| dropped == key) => continue,
            "rocblas_function" => {
                let symbol = Symbol::from_name(value).ok_or(value.as_str())?;
                flags.push(Flag::new("-f", &symbol.function.to_string()));
                flags.extend(symbol.type_flags().map(|(flag, it)| Flag::new(flag, type_name(it))));
                continue;
            }
            "m" | "n" | "k" => &format!("size{lower}"),
            "trans" | "transa" => "transposeA",
            "transb" => "transposeB",
            // Those of trtri.
            "ldinva" => "ldb",
            "bsa" => "stride_a",
            "bsinva" => "stride_b",
            _ if is_matmul || key == "HMM" => key,
            other => other,
        };
        flags.push(Flag::new(&format!("--{name}"), value));
    }
    if is_matmul { hipblaslt::translate(flags) } else { Ok(flags) }
}

fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let (start, end) = (text.find('{')?, text.rfind('}')?);
    let (mut scalars, mut mappings) = (Vec::new(), 0);
    for event in Parser::new_from_str(text.get(start..=end)?) {
        match event.ok()?.0 {
            Event::Scalar(scalar, ..) => scalars.push(scalar.into_owned()),
            Event::MappingStart(..) if mappings == 0 => mappings += 1,
            Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_) => return None,
            _ => {}
        }
    }
    Some(scalars.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).collect())
}
