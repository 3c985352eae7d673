//! hipblaslt-bench's flags, as those of `wavelane blas`.

use wavelane_blas::classic::Batching;

use super::gemm_types::GemmTypes;
use super::words::{Flag, value_of};

/// Its flags that need no value, beyond those that rocblas-bench has too.
pub const SWITCHES: &str = "swizzleA swizzleB scaleAlpha_vector amaxScaleA amaxScaleB amaxD use_e \
    gradient grouped_gemm use_user_args c_equal_d print_kernel_info use_gpu_timer flush dump_matrix \
    device_scalar_alpha";

/// Unless it is zero or false, each of these asks for an operation that we lack.
const LACKING: &str = "grouped_gemm scaleA scaleB scaleC scaleD scaleAlpha_vector amaxScaleA \
    amaxScaleB amaxD use_e gradient swizzleA swizzleB activation_arg1 compute_input_typeA \
    compute_input_typeB int4_encoding";

/// These steer hipBLASLt or its benchmark, describe something that is lacking, or are read here.
const DROPPED: &str = "api_method algo_method solution_index requested_solution splitk wgm \
    workspace rotating flush use_gpu_timer skip_slow_solution_ratio print_kernel_info dump_matrix \
    use_user_args device_scalar_alpha c_equal_d v verify solution_Name kernel_name \
    lde stride_e aux_type activation_arg2 scale_type scaleABlockRowSize scaleABlockColSize \
    scaleBBlockRowSize scaleBBlockColSize \
    f function r precision compute_type batch_mode bias_type bias_source bias_stride";

/// rocBLAS's `f8_r` is gfx942's kind, and hipBLASLt's is OCP's.
const FP8_NAMES: [(&str, &str); 4] =
    [("f8_r", "f8e4m3"), ("bf8_r", "f8e5m2"), ("f8_fnuz_r", "f8_r"), ("bf8_fnuz_r", "bf8_r")];

fn is_among(names: &str, flag: &Flag) -> bool {
    flag.name.starts_with('-')
        && names.split(' ').any(|name| name == flag.name.trim_start_matches('-'))
}

fn is_on(flag: &Flag) -> bool {
    let is_zero = |value: &str| value == "false" || value.parse() == Ok(0.0);
    !flag.value.as_deref().is_some_and(is_zero)
}

/// The error is the name of an operation that we lack. Unknown flags stay, to be refused.
pub fn translate(mut flags: Vec<Flag>) -> Result<Vec<Flag>, String> {
    for value in flags.iter_mut().filter_map(|flag| flag.value.as_mut()) {
        if let Some((_, ours)) = FP8_NAMES.iter().find(|names| names.0 == value) {
            *value = (*ours).to_owned();
        }
    }
    let value = |name| value_of(&flags, &[name]);
    let with = |what: &str| Err(format!("matmul with {what}"));
    if let Some(other) = value_of(&flags, &["-f", "--function"]).filter(|&name| name != "matmul") {
        return Err(other.to_owned());
    }
    if let Some(flag) = flags.iter().find(|flag| is_among(LACKING, flag) && is_on(flag)) {
        return with(flag.name.trim_start_matches('-'));
    }
    let activation = value("--activation_type").unwrap_or("none");
    if !["none", "relu", "gelu"].contains(&activation) {
        return with(activation);
    }

    let batching = match (value("--batch_count"), value("--batch_mode")) {
        (None | Some("1"), _) => Batching::Single,
        (_, None | Some("0")) => Batching::Strided,
        _ => Batching::Listed,
    };
    let precision = value_of(&flags, &["-r", "--precision"]).unwrap_or("f16_r");
    let types @ GemmTypes([a, _, _, d]) = GemmTypes::of(&flags, precision);
    let function = types.function(batching).ok_or_else(|| format!("matmul of {types}"))?;
    if flags.iter().any(|flag| flag.name == "--bias_vector" && is_on(flag)) {
        let source = value("--bias_source").unwrap_or("d");
        let own_type = value("--bias_type").filter(|&name| name != "default" && name != d);
        if !source.eq_ignore_ascii_case("d") {
            return with(&format!("a bias from {source}"));
        } else if let Some(name) = own_type {
            return with(&format!("a bias in {name} for {d}"));
        } else if batching != Batching::Single && value("--bias_stride").is_some_and(|n| n != "0") {
            return with("a bias for each member");
        }
    }

    let mut ours = vec![Flag::new("-f", &function.to_string()), Flag::new("-r", precision)];
    // Each of the other names allows f32 or less, which f32 meets. Complex sums go by real names.
    let compute = value("--compute_type").map(|name| name.trim_start_matches("c_"));
    let wide = compute.filter(|&name| ["f64_r", "i32_r"].contains(&name) && !a.ends_with("_c"));
    ours.extend(wide.map(|name| Flag::new("--compute_type", name)));
    let kept =
        flags.into_iter().filter(|flag| !is_among(DROPPED, flag) && !is_among(LACKING, flag));
    ours.extend(kept);
    Ok(ours)
}
