//! Writes the Fortran entry of each function, and its exported names.
//!
//! One entry serves every binding: a typed handle has the layout of an integer, and an absent
//! `ierror` is a null pointer. An `MPI_` name goes on to C's exported name, and a `PMPI_` name to C's
//! entry, so a profiling library sees a call once whether it wraps C, Fortran or both.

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

/// The names that a procedure has in `bindings`. Only `mpi_f08` has large counts.
fn names(name: &str, width: Width, bindings: &[Binding]) -> Vec<String> {
    let in_binding = |binding: &Binding| match (binding, width) {
        (Binding::Classic, Width::Large) => vec![],
        (Binding::Classic, _) => [&spellings(name)[..], &[format!("{name}_f")]].concat(),
        (Binding::F08, _) => {
            let name = format!("{name}_f08");
            [&spellings(&name)[..], &[name]].concat()
        }
    };
    bindings.iter().flat_map(in_binding).collect()
}

fn form((function, width): (&Function, Width)) -> String {
    let in_bindings = |bindings: &[Binding]| {
        let cptr = (function.has_cptr_form() && width == Width::Plain).then_some("_cptr");
        let names = |name: &str| {
            let suffixes = [""].into_iter().chain(cptr);
            suffixes.flat_map(|it| names(&format!("{name}{it}"), width, bindings)).collect()
        };
        let arguments = function.parameters(width).map(|it| match (it.kind, bindings) {
            ("detached", [Binding::Classic]) => "&mut std::ptr::null_mut()".into(),
            _ => argument(function, it, Buffers::ByAddress),
        });
        let call = format!("target({})", arguments.collect::<Vec<_>>().join(", "));
        let name = format!("{}_{}", function.name_in(width), bindings[0] as u8);
        twins(procedure(&name, function, width, ending(function, call)), function, width, names)
    };
    match function.parameters(width).any(|it| it.kind == "detached") {
        true if width == Width::Plain => {
            in_bindings(&[Binding::Classic]) + &in_bindings(&[Binding::F08])
        }
        _ => in_bindings(&[Binding::F08, Binding::Classic]),
    }
}

/// Its interfaces are `BIND(C)`, so each name has one spelling. C cannot express a section with gaps,
/// so a call that has one goes straight to its implementation.
fn described_form((function, width): (&Function, Width)) -> String {
    let bindings =
        [Binding::F08].into_iter().chain((width == Width::Plain).then_some(Binding::Classic));
    let names = |name: &str| {
        bindings.clone().map(|it| format!("{name}{}", it.described_suffix())).collect()
    };
    let arguments = |buffer: &dyn Fn(&str) -> String| {
        let each = function.parameters(width).map(|it| match it.kind {
            "buffer" => buffer(it.name),
            _ => argument(function, it, Buffers::Described),
        });
        each.collect::<Vec<_>>().join(", ")
    };
    let buffers = function.parameters(width).filter(|it| it.kind == "buffer");
    let tests = buffers.map(|it| format!("let Some({0}_block) = block({0}.cast())", it.name));
    let name = function.name_in(width).to_lowercase();
    let call = format!(
        "if {} {{ target({}) }} else {{ described::{name}({}) }}",
        tests.collect::<Vec<_>>().join(" && "),
        arguments(&|name| format!("{name}_block")),
        arguments(&|name| format!("{name}.cast()")),
    );
    let entry = procedure(&format!("{name}_ts"), function, width, ending(function, call));
    twins(entry, function, width, names)
}

/// Exports `entry`, whose body calls `target`, under the `names` of its symbol and of that one's twin.
fn twins(
    entry: Entry,
    function: &Function,
    width: Width,
    names: impl Fn(&str) -> Vec<String>,
) -> String {
    let (name, symbol) = (function.name_in(width).to_lowercase(), function.symbol(width));
    let (plain, twin) = (names(&symbol), names(&format!("P{symbol}")));
    if has_own_implementation(function) {
        let body = format!("let target = own::{name}; {}", entry.body);
        return Entry { body, ..entry }.exported_as([plain, twin].concat());
    }
    let passed: String = entry.parameters.iter().map(|(name, _)| format!("{name}, ")).collect();
    let through = |suffix: &str, target: String, names| {
        let (name, body) =
            (format!("{}_{suffix}", entry.name), format!("{}({passed}{target})", entry.name));
        Entry { name, body, ..entry.clone() }.exported_as(names)
    };
    // The read is volatile, or the compiler would call the function that it sees there.
    let exported = format!("(&raw const crate::entry::{name}_exported).read_volatile()");
    let text = through("seen", exported, plain)
        + &through("unseen", format!("crate::entry::{name}"), twin);
    let mut inner = entry;
    inner.parameters.push(("target".into(), format!("crate::entry::{name}_type")));
    text + &inner.exported_as([])
}

/// The converted arguments are written back at the end of the call's statement.
fn ending(function: &Function, call: String) -> String {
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
            "buffer" | "strings" | "string_lists" => "*mut c_void".into(),
            "string" => "*mut u8".into(),
            _ if it.is_callback() => element,
            _ if HANDLES.contains(&it.kind) => "*mut i32".into(),
            _ => format!("*mut {element}"),
        };
        (it.name.to_owned(), kind)
    };
    let ierror = function.has_ierror().then(|| ("ierror".into(), "*mut i32".into()));
    let strings = function.dummies(width).filter(|it| it.kind.starts_with("string"));
    let lengths = strings.map(|it| (format!("{}_len", it.name), "usize".into()));
    Entry {
        name: name.to_lowercase(),
        parameters: function.dummies(width).map(parameter).chain(ierror).chain(lengths).collect(),
        result: rust_type(function.result.unwrap_or("void"), Language::Fortran),
        body,
    }
}

/// What C's entry gets for a parameter.
fn argument(function: &Function, parameter: &Parameter, buffers: Buffers) -> String {
    let Parameter { name, kind, direction, length, .. } = parameter;
    let is_input = *direction == Direction::In;
    let converted = |form: &str| {
        let len = match *length {
            None => "1".into(),
            Some(word @ ("ranks" | "sources" | "destinations")) => {
                let len =
                    format!("super::lengths::{word}(Form::from_fortran(comm.read_unaligned()))");
                let start = match buffers {
                    Buffers::ByAddress => "Some(unmarked(sendbuf))",
                    Buffers::Described => "block(sendbuf.cast())",
                };
                match *name {
                    "sendtypes" => format!(
                        "if {start}.is_some_and(|it| it.addr() == MPI_IN_PLACE) {{ 0 }} else {{ {len} }}"
                    ),
                    _ => len,
                }
            }
            Some(length) => format!("{length}.read_unaligned()"),
        };
        let way = match direction {
            Direction::In => "input",
            Direction::Out => "output",
            Direction::InOut => "both",
        };
        format!("Converted::<{form}>::{way}({name}, {len}).pointer()")
    };
    match *kind {
        "argc" if is_input => "0".into(),
        "argc" | "argv" | "strings" | "string_lists" => "std::ptr::null_mut()".into(),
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

fn predefined_callback((constant, callback, width): (&Constant, &Function, Width)) -> String {
    let upper = constant.name.trim_start_matches("MPI_");
    let name = upper[..1].to_owned() + &upper[1..].to_lowercase();
    let body = if upper.ends_with("DUP_FN") {
        "attribute_val_out.write_unaligned(attribute_val_in.read_unaligned());
         flag.write_unaligned(1);
         report(ierror, MPI_SUCCESS)"
    } else if upper.ends_with("NULL_COPY_FN") {
        "flag.write_unaligned(0); report(ierror, MPI_SUCCESS)"
    } else if upper.starts_with("CONVERSION") {
        "report(ierror, super::files::NO_CONVERSION)"
    } else {
        "report(ierror, MPI_SUCCESS)"
    };
    let bindings = [Binding::Classic, Binding::F08];
    let names = ["MPI", "PMPI"].map(|it| names(&format!("{it}_{name}"), Width::Plain, &bindings));
    procedure(&name, callback, width, body.into()).exported_as(names.concat())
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
