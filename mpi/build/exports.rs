//! Writes the entry of each function, and its two exported names.
//!
//! An entry takes C's arguments, turns its pointers into the types of `arguments`, and runs the
//! implementation under `guard`. Both names call the entry, which is not exported, so that a
//! profiling library cannot come between them.

use crate::api::{Api, Direction, Function, HANDLES, Parameter, Width};

pub fn exports(api: &Api) -> String {
    let forms =
        |it: &Function| it.widths().iter().map(|&width| form(it, width)).collect::<String>();
    api.functions.iter().map(forms).collect()
}

fn form(function: &Function, width: Width) -> String {
    let (name, result) = (function.name_in(width), rust_type(function.result.unwrap_or("int")));
    let entry = name.to_lowercase();
    let list = |item: &dyn Fn(&Parameter) -> String| {
        function.parameters(width).map(item).collect::<Vec<_>>().join(", ")
    };
    let parameters = list(&|it| format!("{}: {}", it.name, c_parameter_type(it, width)));
    let names = list(&|it| it.name.into());
    let export = |prefix| {
        format!(
            "#[unsafe(no_mangle)]
             unsafe extern \"C\" fn {prefix}_{name}({parameters}) -> {result}
             {{ {entry}({names}) }}\n"
        )
    };
    format!(
        "#[inline(never)]
         pub unsafe extern \"C\" fn {entry}({parameters}) -> {result} {{ {} }}\n{}{}",
        body(function, width),
        export("MPI"),
        export("PMPI")
    )
}

fn body(function: &Function, width: Width) -> String {
    let arguments = function.parameters(Width::Large).filter_map(|it| argument(it, width));
    let arguments = arguments.collect::<Vec<_>>().join(", ");
    let call =
        format!("calls::{}::{}({arguments})", function.section, function.name.to_lowercase());
    if function.result.is_some() {
        return call;
    }
    let subject = match function.subject() {
        None => "Subject::Nothing".into(),
        Some(Parameter { kind, name, direction: Direction::In, .. }) => {
            format!("Subject::{kind}({name})")
        }
        Some(Parameter { kind, name, .. }) => {
            format!("cell({name}, \"\").map_or(Subject::Nothing, |it| Subject::{kind}(it.get()))")
        }
    };
    let when = if function.is_anytime { "Anytime" } else { "Running" };
    let name = function.name_in(width);
    format!("guard(\"MPI_{name}\", When::{when}, {subject}, #[inline(always)] move || {call})")
}

/// What the implementation gets for a parameter.
fn argument(parameter: &Parameter, width: Width) -> Option<String> {
    let (name, is_input) = (parameter.name, parameter.direction == Direction::In);
    let checked = |convert: &str| match parameter.is_optional {
        true => format!("{convert}({name}, {name:?}).ok()"),
        false => format!("{convert}({name}, {name:?})?"),
    };
    let converted = match parameter.kind {
        "argc" | "argv" => return None,
        "buffer" => format!("Address::new({name})"),
        "string" if is_input => checked("text"),
        "string" => checked("TextOut::new"),
        _ if parameter.length.is_some() => format!("Array::new({name}, {name:?})"),
        "Status" if !is_input => format!("optional_cell({name})"),
        "Status" => checked("cell"),
        _ if is_input => name.into(),
        _ => checked("cell"),
    };
    Some(match parameter.kind {
        "large_count" if parameter.is_in(width) => format!("Some({converted})"),
        "large_count" => "None".into(),
        _ => converted,
    })
}

fn c_parameter_type(parameter: &Parameter, width: Width) -> String {
    let element = rust_type(parameter.kind_in(width));
    match parameter.kind {
        "buffer" | "argv" => "*mut c_void".into(),
        "string" => "*mut c_char".into(),
        _ if parameter.is_callback() => element,
        "Status" => format!("*mut {element}"),
        _ if parameter.direction == Direction::In && parameter.length.is_none() => element,
        _ => format!("*mut {element}"),
    }
}

fn rust_type(kind: &str) -> String {
    match kind {
        "int" => "i32".into(),
        "Aint" => "isize".into(),
        "Count" => "i64".into(),
        "double" => "f64".into(),
        "range" => "[i32; 3]".into(),
        "pointer" | "attribute" | "int_attribute" => "*mut c_void".into(),
        "User_function" => "Option<UserFunction<i32>>".into(),
        "User_function_c" => "Option<UserFunction<i64>>".into(),
        _ if kind.ends_with("errhandler_function") => "Option<ErrhandlerFunction>".into(),
        _ if kind.to_lowercase().contains("copy_") => "Option<CopyFunction>".into(),
        _ if kind.to_lowercase().contains("delete_") => "Option<DeleteFunction>".into(),
        _ if HANDLES.contains(&kind) => format!("{kind}Handle"),
        _ => kind.into(),
    }
}
