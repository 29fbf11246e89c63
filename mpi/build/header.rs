//! Writes `mpi.h`.

use crate::api::{Api, Constant, Direction, Function, HANDLES, Language, Parameter, Width};

pub fn header(api: &Api) -> String {
    let handles = HANDLES.map(|kind| format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n"));
    let constants = api.constants.chunk_by(|a, b| a.kind == b.kind);
    let constants = constants.map(|group| group.iter().map(define).collect::<String>());
    let callbacks = api
        .callbacks
        .iter()
        .flat_map(Function::forms)
        .map(|(callback, width)| format!("typedef {};\n", declaration("", callback, width)));
    let prototypes = |prefix| -> String {
        let forms = api.functions(Language::C).flat_map(Function::forms);
        forms.map(|(it, width)| declaration(prefix, it, width) + ";\n").collect()
    };
    include_str!("mpi.h.in")
        .replace("@HANDLES@\n", &handles.concat())
        .replace("@CALLBACKS@\n", &callbacks.collect::<String>())
        .replace("@CONSTANTS@\n", &constants.collect::<Vec<_>>().join("\n"))
        .replace("@FUNCTIONS@\n", &[prototypes(""), prototypes("P")].join("\n"))
        .replace("@CONVERSIONS@\n", &HANDLES.map(conversions).concat())
}

fn define(Constant { kind, name, value, .. }: &Constant) -> String {
    match *kind {
        "int" | "error" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" | "error" | "T_int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({}){value})\n", c_type(kind)),
    }
}

fn declaration(prefix: &str, function: &Function, width: Width) -> String {
    let mut list: Vec<_> = function.parameters(width).map(|it| parameter(it, width)).collect();
    if function.is_variadic {
        list.push("...".into());
    }
    let list = if list.is_empty() { "void".into() } else { list.join(", ") };
    let result = c_type(function.result.unwrap_or("int"));
    format!("{result} {prefix}{}({list})", function.symbol(width))
}

fn parameter(parameter: &Parameter, width: Width) -> String {
    let (name, is_input) = (parameter.name, parameter.direction == Direction::In);
    let (element, constness) =
        (c_type(parameter.kind_in(width)), if is_input { "const " } else { "" });
    match parameter.kind {
        "buffer" => format!("{constness}void *{name}"),
        "pointer" | "detached" | "attribute" | "int_attribute" => format!("void *{name}"),
        "string" => format!("{constness}char *{name}"),
        "strings" => format!("char *{name}[]"),
        "string_lists" => format!("char **{name}[]"),
        "argv" if is_input => format!("char *{name}[]"),
        "argv" => format!("char ***{name}"),
        "range" => format!("int {name}[][3]"),
        // As arrays, these would make compilers warn of the constants that may stand for them.
        "Status" | "weight" => format!("{constness}{element} *{name}"),
        _ if parameter.length.is_some() => format!("{constness}{element} {name}[]"),
        _ if is_input && !parameter.is_callback() => format!("{element} {name}"),
        _ => format!("{element} *{name}"),
    }
}

fn c_type(kind: &str) -> String {
    match kind.starts_with(char::is_uppercase) {
        true => format!("MPI_{kind}"),
        false => kind.into(),
    }
}

fn conversions(kind: &str) -> String {
    let stem = if kind == "Datatype" { "Type" } else { kind };
    let pair = |prefix| {
        format!(
            "FARWIN_INLINE MPI_Fint {prefix}_{stem}_c2f(MPI_{kind} handle) \
             {{ return PMPI_{stem}_toint(handle); }}\n\
             FARWIN_INLINE MPI_{kind} {prefix}_{stem}_f2c(MPI_Fint handle) \
             {{ return PMPI_{stem}_fromint(handle); }}\n"
        )
    };
    ["MPI", "PMPI"].map(pair).concat()
}
