//! Writes the Fortran entry of each function, and its exported names.
//!
//! One entry serves every binding: a typed handle has the layout of an integer, and an absent
//! `ierror` is a null pointer. It calls C's entry, and not C's exported name, so that a profiling
//! library that wraps both languages sees the call once.

use super::{Binding, COMPARISONS, predefined_callbacks, spellings};
use crate::api::{
    Api, Buffers, Constant, Direction, Function, HANDLES, Language, Parameter, Width,
};
use crate::exports::{Entry, entry, rust_type};

pub fn exports(api: &Api) -> String {
    let forms = || api.functions(Language::Fortran).flat_map(Function::forms);
    let own = forms().filter(|(function, _)| has_own_implementation(function));
    let own: String = own
        .map(|(function, width)| {
            entry(function, width, Language::Fortran, Buffers::ByAddress).exported_as([])
        })
        .collect();
    let callbacks = predefined_callbacks(api).map(predefined_callback);
    let comparisons = HANDLES.iter().flat_map(|kind| COMPARISONS.map(|it| comparison(kind, it)));
    let described = || forms().filter(|(function, _)| function.buffers() == Buffers::Described);
    let inner: String = described()
        .map(|(function, width)| {
            let language =
                if has_own_implementation(function) { Language::Fortran } else { Language::C };
            entry(function, width, language, Buffers::Described).exported_as([])
        })
        .collect();
    let entries = forms().map(form).chain(described().map(described_form));
    let entries: String = entries.chain(callbacks).chain(comparisons).collect();
    format!(
        "mod own {{ use super::*; {own} }}\nmod described {{ use super::*; {inner} }}\n{entries}"
    )
}

fn has_own_implementation(function: &Function) -> bool {
    let differs = |it: &Parameter| it.is_callback() || it.kind.ends_with("attribute");
    function.section == "optimisation" || function.parameters(Width::Plain).any(differs)
}

/// Only `mpi_f08` has large counts.
fn names(name: &str, width: Width) -> Vec<String> {
    let mut names = Vec::new();
    for name in ["MPI", "PMPI"].map(|prefix| format!("{prefix}_{name}")) {
        if width == Width::Plain {
            names.extend(spellings(&name));
            names.push(format!("{name}_f"));
        }
        names.extend(spellings(&format!("{name}_f08")));
        names.push(format!("{name}_f08"));
    }
    names
}

fn form((function, width): (&Function, Width)) -> String {
    let name = function.name_in(width);
    let module = if has_own_implementation(function) { "own" } else { "crate::entry" };
    let mut exported = names(&name, width);
    if function.has_cptr_form() && width == Width::Plain {
        exported.extend(names(&format!("{name}_cptr"), width));
    }
    let body = call(module, function, width, Buffers::ByAddress);
    procedure(&name, function, width, body).exported_as(exported)
}

/// Its interfaces are `BIND(C)`, so each name has one spelling.
fn described_form((function, width): (&Function, Width)) -> String {
    let name = function.name_in(width);
    let bindings =
        [Binding::F08].into_iter().chain((width == Width::Plain).then_some(Binding::Classic));
    let names = bindings.flat_map(|binding| {
        ["MPI", "PMPI"].map(|prefix| format!("{prefix}_{name}{}", binding.described_suffix()))
    });
    let body = call("described", function, width, Buffers::Described);
    procedure(&format!("{name}_ts"), function, width, body).exported_as(names)
}

fn call(module: &str, function: &Function, width: Width, buffers: Buffers) -> String {
    let arguments = function.parameters(width).map(|it| match (it.kind, buffers) {
        ("buffer", Buffers::Described) => format!("{}.cast()", it.name),
        _ => argument(function, it),
    });
    let name = function.name_in(width).to_lowercase();
    let call = format!("{module}::{name}({})", arguments.collect::<Vec<_>>().join(", "));
    // The converted arguments are written back at the end of the call's statement.
    match function.result {
        Some(_) => call,
        None if function.has_ierror() => format!("let code = {call}; report(ierror, code)"),
        None => format!("{call};"),
    }
}

/// Fortran passes every argument by address, and after them the length of each string.
fn procedure(name: &str, function: &Function, width: Width, body: String) -> Entry {
    let parameter = |it: &Parameter| {
        let element = rust_type(it.kind_in(width), Language::Fortran);
        let kind = match it.kind {
            "buffer" => "*mut c_void".into(),
            "string" => "*mut u8".into(),
            _ if it.is_callback() => element,
            _ if HANDLES.contains(&it.kind) => "*mut i32".into(),
            _ => format!("*mut {element}"),
        };
        (it.name.to_owned(), kind)
    };
    let ierror = function.has_ierror().then(|| ("ierror".into(), "*mut i32".into()));
    let strings = function.dummies(width).filter(|it| it.kind == "string");
    let lengths = strings.map(|it| (format!("{}_len", it.name), "usize".into()));
    Entry {
        name: name.to_lowercase(),
        parameters: function.dummies(width).map(parameter).chain(ierror).chain(lengths).collect(),
        result: rust_type(function.result.unwrap_or("void"), Language::Fortran),
        body,
    }
}

/// What C's entry gets for a parameter.
fn argument(function: &Function, parameter: &Parameter) -> String {
    let Parameter { name, kind, direction, length, .. } = parameter;
    let is_input = *direction == Direction::In;
    let converted = |form: &str| {
        let len = length.map_or("1".into(), |length| format!("{length}.read_unaligned()"));
        let way = match direction {
            Direction::In => "input",
            Direction::Out => "output",
            Direction::InOut => "both",
        };
        format!("Converted::<{form}>::{way}({name}, {len}).pointer()")
    };
    match *kind {
        "argc" if is_input => "0".into(),
        "argc" | "argv" => "std::ptr::null_mut()".into(),
        "buffer" | "weight" | "Status" => format!("unmarked({name})"),
        // An info's keys and values lose their leading blanks too.
        "string" if is_input && function.section == "info" => {
            format!("Terminated::stripped({name}, {name}_len).pointer()")
        }
        "string" if is_input => format!("Terminated::new({name}, {name}_len).pointer()"),
        "string" => format!("Padded::new({name}, {name}_len).pointer()"),
        "index" => converted("Index"),
        "room" => converted("Room"),
        _ if HANDLES.contains(kind) && is_input && length.is_none() => {
            format!("{kind}Handle::from_fortran({name}.read_unaligned())")
        }
        _ if HANDLES.contains(kind) => converted(&format!("{kind}Handle")),
        _ if is_input && length.is_none() && !parameter.is_callback() => {
            format!("{name}.read_unaligned()")
        }
        _ => (*name).into(),
    }
}

fn predefined_callback((constant, callback): (&Constant, &Function)) -> String {
    let upper = constant.name.trim_start_matches("MPI_");
    let name = upper[..1].to_owned() + &upper[1..].to_lowercase();
    let effect = if upper.ends_with("DUP_FN") {
        "attribute_val_out.write_unaligned(attribute_val_in.read_unaligned());
         flag.write_unaligned(1);"
    } else if upper.ends_with("NULL_COPY_FN") {
        "flag.write_unaligned(0);"
    } else {
        ""
    };
    let body = format!("{effect} report(ierror, MPI_SUCCESS)");
    procedure(&name, callback, Width::Plain, body).exported_as(names(&name, Width::Plain))
}

fn comparison(kind: &str, (_, operator, word): (&str, &str, &str)) -> String {
    let name = format!("farwin_{kind}_{word}").to_lowercase();
    let entry = Entry {
        name: name.clone(),
        parameters: ["a", "b"].map(|name| (name.into(), "*const i32".into())).into(),
        result: "i32".into(),
        body: format!("(a.read_unaligned() {operator} b.read_unaligned()).into()"),
    };
    entry.exported_as(spellings(&name))
}
