//! The C that the table of routines stands for.

use wavelane_blas::classic::{
    Batching, Integers, Name, Parameter, Role, Routine, Symbol, Types, type_name,
};
use wavelane_blas::hal::ElementType;

/// What llama.cpp imports from hipBLAS and has rocBLAS's parameters, with rocBLAS's names.
const IN_HIPBLAS: [&str; 4] = ["sgemm", "sgemm_batched", "sgemm_strided_batched", "strsm_batched"];

struct Argument {
    parameter: Parameter,
    c_type: String,
    name: String,
}

fn element(element: ElementType) -> &'static str {
    match element {
        ElementType::F16 => "rocblas_half",
        ElementType::Bf16 => "rocblas_bfloat16",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        ElementType::C32 => "rocblas_float_complex",
        _ => "rocblas_double_complex",
    }
}

fn array_type(symbol: Symbol, name: Name) -> ElementType {
    let own = symbol.types.of(symbol.function.role(name));
    if (symbol.function.routine(), name) == (Routine::Rotg, Name::C) { own.real() } else { own }
}

fn array_name(routine: Routine, name: Name) -> &'static str {
    match routine {
        Routine::Rotg => ["a", "b", "c", "s"][name as usize],
        Routine::Rotmg => ["d1", "d2", "param", "", "x1", "y1"][name as usize],
        _ => ["A", "B", "C", "D", "x", "y"][name as usize],
    }
}

fn arguments(symbol @ Symbol { function, types, integers }: Symbol) -> Vec<Argument> {
    use Parameter::*;
    let int = if integers == Integers::Bits64 { "int64_t" } else { "rocblas_int" };
    let (routine, factors) = (function.routine(), function.factor_types(types));
    let pointer = |to, is_written: bool| {
        let to = if function.is_extended() { "void" } else { element(to) };
        format!("{}{to}*", if is_written { "" } else { "const " })
    };
    let is_list = function.batching == Batching::Listed && !function.is_extended();
    let array = |of, is_written| pointer(of, is_written) + if is_list { " const*" } else { "" };
    let plain = |c_type: &str, name: &str| (c_type.to_owned(), name.to_owned());
    let [alpha, beta] = if routine == Routine::Rot { ["c", "s"] } else { ["alpha", "beta"] };
    let mut previous = String::new();
    let argument = |parameter| {
        let (c_type, name) = match parameter {
            TransA => plain("rocblas_operation", "transA"),
            TransB => plain("rocblas_operation", "transB"),
            Hand => plain("rocblas_side", "side"),
            Uplo => plain("rocblas_fill", "uplo"),
            Diag => plain("rocblas_diagonal", "diag"),
            M | N | K | Kl | Ku => plain(int, &format!("{parameter:?}").to_lowercase()),
            Count => plain(int, "batch_count"),
            Alpha => plain(&pointer(factors[0], false), alpha),
            Beta => plain(&pointer(factors[1], false), beta),
            Array(name) => {
                let c_type = array(array_type(symbol, name), function.writes(name));
                plain(&c_type, array_name(routine, name))
            }
            Leading(name @ (Name::X | Name::Y)) => plain(int, &format!("inc{}", name.letter())),
            Leading(name) => plain(int, &format!("ld{}", name.letter())),
            Stride(name) => {
                plain("rocblas_stride", &format!("stride_{}", array_name(routine, name)))
            }
            Type(Role::Compute) => plain("rocblas_datatype", "compute_type"),
            Type(_) => plain("rocblas_datatype", &format!("{previous}_type")),
            Results if matches!(routine, Routine::Iamax | Routine::Iamin) => {
                plain(&format!("{int}*"), "result")
            }
            Results => plain(&pointer(types.output, true), "result"),
            Rotation => plain(&array(types.input, false), "param"),
            RotationStride => plain("rocblas_stride", "stride_param"),
            Semiring => plain("rocblas_geam_ex_operation", "operation"),
            Algo => plain("rocblas_gemm_algo", "algo"),
            Solution => plain("int32_t", "solution_index"),
            Flags => plain("uint32_t", "flags"),
            Inverse => plain("const void*", "invA"),
            InverseSize => plain(int, "invA_size"),
            InverseStride => plain("rocblas_stride", "stride_invA"),
        };
        previous = name.to_lowercase();
        Argument { parameter, c_type, name }
    };
    function.parameters().into_iter().map(argument).collect()
}

fn list(symbol: Symbol, item: impl Fn(usize, &Argument) -> String) -> String {
    let items = arguments(symbol).into_iter().enumerate().map(|(index, it)| item(index, &it));
    Vec::from_iter(items).join(", ")
}

fn signature(symbol: Symbol) -> String {
    format!(
        "(rocblas_handle handle, {})",
        list(symbol, |_, it| format!("{} {}", it.c_type, it.name))
    )
}

/// rocblas-functions.h
pub fn declarations() -> String {
    let declare = |symbol| format!("rocblas_status {symbol}{};\n", signature(symbol));
    let title = "/* Wavelane's routines of rocBLAS. Include rocblas.h instead. */\n".to_owned();
    [title].into_iter().chain(Symbol::all().map(declare)).collect()
}

/// Each routine passes its number and its arguments to the one body in `wavelane-capi`.
pub fn entry_points() -> String {
    let front = "#include <rocblas.h>\n\
        rocblas_status wavelane_routine(rocblas_handle, size_t, const int64_t*);\n";
    let define = |(number, symbol)| {
        let words = list(symbol, |_, it| format!("(int64_t){}", it.name));
        let body = format!("return wavelane_routine(handle, {number}, (int64_t[]){{{words}}});");
        format!("rocblas_status {symbol}{} {{ {body} }}\n", signature(symbol))
    };
    [front.to_owned()].into_iter().chain(Symbol::all().enumerate().map(define)).collect()
}

/// hipblas-functions.h
pub fn hipblas_functions() -> String {
    let define = |symbol: Symbol| {
        let name = symbol.to_string().replace("rocblas_", "");
        let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
        IN_HIPBLAS.contains(&&*name).then(|| {
            format!(
                "hipblasStatus_t hipblas{}{} {{ return translated({symbol}(handle, {})); }}\n",
                String::from_iter(name.split('_').map(capital)),
                signature(symbol),
                list(symbol, |_, it| it.name.clone())
            )
        })
    };
    Symbol::all().filter_map(define).collect()
}

/// cases.h, which has a `Case` of every_routine.c for each symbol in each of its types.
pub fn test_cases() -> String {
    let caller = |symbol| {
        let words = list(symbol, |index, it| format!("({})words[{index}]", it.c_type));
        format!(
            "static rocblas_status call_{symbol}(rocblas_handle handle, const int64_t* words) \
             {{ return {symbol}(handle, {words}); }}\n"
        )
    };
    let typed = Symbol::all().flat_map(|symbol| {
        let is_own = move |types: &Types| symbol.function.is_extended() || *types == symbol.types;
        symbol.function.types().filter(is_own).map(move |types| Symbol { types, ..symbol })
    });
    let cases = String::from_iter(typed.map(test_case));
    format!(
        "{}static const Case cases[] = {{\n{cases}}};\n",
        String::from_iter(Symbol::all().map(caller))
    )
}

fn test_case(symbol @ Symbol { function, types, integers }: Symbol) -> String {
    use Parameter::*;
    let datatype = |element| format!("rocblas_datatype_{}", type_name(element));
    let [alpha, beta] = function.factor_types(types);
    let parameters = list(symbol, |_, it| match it.parameter {
        Array(name) => format!("{{Array, {name:?}, {}}}", datatype(array_type(symbol, name))),
        Leading(name) => format!("{{Leading, {name:?}}}"),
        Stride(name) => format!("{{Stride, {name:?}}}"),
        Type(role) => format!("{{Type, 0, {}}}", datatype(types.of(role))),
        Alpha => format!("{{Alpha, 0, {}}}", datatype(alpha)),
        Beta => format!("{{Beta, 0, {}}}", datatype(beta)),
        Results => format!("{{Results, 0, {}}}", datatype(types.output)),
        Rotation => format!("{{Rotation, 0, {}}}", datatype(types.input)),
        other => format!("{{{other:?}}}"),
    });
    format!(
        "  {{\"{symbol}\", \"{}\", call_{symbol}, {:?}, {}, {}, {{{parameters}}}}},\n",
        function.stem(),
        function.batching,
        integers == Integers::Bits64,
        datatype(types.input),
    )
}
