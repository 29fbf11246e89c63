//! Writes the entry of each function, and its two exported names.
//!
//! An entry takes C's arguments, turns its pointers into the types of `arguments`, and runs the
//! implementation under `guard`. Both names call the entry, which is not exported, so that a
//! profiling library cannot come between them.

use crate::api::{Api, Buffers, Direction, Function, HANDLES, Language, Manner, Parameter, Width};

pub fn exports(api: &Api) -> String {
    let form = |(function, width): (&Function, Width)| {
        let (entry, name) =
            (entry(function, width, Language::C, Buffers::ByAddress), function.symbol(width));
        let addresses = function.is_in(Language::Fortran).then(|| addresses(&entry));
        entry.exported_as([name.clone(), format!("P{name}")]) + &addresses.unwrap_or_default()
    };
    api.functions(Language::C).flat_map(Function::forms).map(form).collect()
}

/// The type of an entry, and the address of its first name, which the dynamic linker fills in.
fn addresses(Entry { name, parameters, result, .. }: &Entry) -> String {
    let kinds: Vec<_> = parameters.iter().map(|(_, kind)| &kind[..]).collect();
    format!(
        "pub type {name}_type = unsafe extern \"C\" fn({}) -> {result};
         pub static {name}_exported: {name}_type = {name}_0;\n",
        kinds.join(", ")
    )
}

/// A private Rust function. Its types are Rust's.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub parameters: Vec<(String, String)>,
    pub result: String,
    pub body: String,
}

impl Entry {
    /// Its definition, and a function that calls it for each of `names`.
    pub fn exported_as(&self, names: impl IntoIterator<Item = String>) -> String {
        let Self { name: entry, parameters, result, body } = self;
        let (declared, passed): (Vec<_>, Vec<_>) =
            parameters.iter().map(|(name, kind)| (format!("{name}: {kind}"), &name[..])).unzip();
        let (signature, passed) =
            (format!("({}) -> {result}", declared.join(", ")), passed.join(", "));
        let export = |(number, name)| {
            format!(
                "#[unsafe(export_name = {name:?})]
                 unsafe extern \"C\" fn {entry}_{number}{signature} {{ {entry}({passed}) }}\n"
            )
        };
        let exports: String = names.into_iter().enumerate().map(export).collect();
        format!(
            "#[inline(never)] pub unsafe extern \"C\" fn {entry}{signature} {{ {body} }}\n{exports}"
        )
    }
}

/// It takes C's arguments, but the attributes and callbacks of `language`.
pub fn entry(function: &Function, width: Width, language: Language, buffers: Buffers) -> Entry {
    let parameter = |it: &Parameter| match (it.kind, buffers) {
        ("buffer", Buffers::Described) => (it.name.into(), "*const Descriptor".into()),
        _ => (it.name.into(), parameter_type(it, width, language)),
    };
    Entry {
        name: function.name_in(width).to_lowercase(),
        parameters: function.parameters(width).map(parameter).collect(),
        result: rust_type(function.result.unwrap_or("int"), language),
        body: body(function, width, language, buffers),
    }
}

fn body(function: &Function, width: Width, language: Language, buffers: Buffers) -> String {
    let (manner, its_own) = match function.manner {
        None => (None, 0),
        Some(Manner::Blocking) => (Some("Blocking"), 0),
        Some(Manner::Immediate) => (Some("Immediate(cell(request, \"request\")?)"), 1),
        Some(Manner::Persistent) => (Some("Persistent(info, cell(request, \"request\")?)"), 2),
    };
    let parameters = function.parameters(Width::Large);
    let parameters = parameters.take(function.parameters(Width::Large).count() - its_own);
    let arguments = parameters.filter_map(|it| match (it.kind, buffers) {
        // Only `MPI_F_sync_reg` has a buffer and no error code, and it ignores its buffer.
        ("buffer", Buffers::Described) if function.result.is_some() => {
            Some("Address::new(std::ptr::null_mut())".into())
        }
        ("buffer", Buffers::Described) => Some(format!("Described::new({})?.address()", it.name)),
        _ => argument(it, width),
    });
    let manner = manner.map(|manner| format!("crate::objects::request::Manner::{manner}"));
    let arguments = arguments.chain(manner).collect::<Vec<_>>().join(", ");
    let module = if language == Language::C { "calls" } else { "fortran" };
    let (section, name) = (function.section, function.stem.to_lowercase());
    let call = format!("crate::{module}::{section}::{name}({arguments})");
    if function.result.is_some() {
        return call;
    }
    let when = if function.is_anytime { "Anytime" } else { "Running" };
    if section == "tools" {
        return format!("crate::calls::tools::guard(When::{when}, move || {call})");
    }
    let subject = match function.subject() {
        None if section == "files" => "Subject::File(MPI_FILE_NULL)".into(),
        None => "Subject::Nothing".into(),
        Some(Parameter { kind, name, direction: Direction::In, .. }) => {
            format!("Subject::{kind}({name})")
        }
        Some(Parameter { kind, name, .. }) => {
            format!("cell({name}, \"\").map_or(Subject::Nothing, |it| Subject::{kind}(it.get()))")
        }
    };
    let name = function.symbol(width);
    format!("guard({name:?}, When::{when}, {subject}, #[inline(always)] move || {call})")
}

/// What the implementation gets for a parameter.
fn argument(parameter: &Parameter, width: Width) -> Option<String> {
    let (name, is_input) = (parameter.name, parameter.direction == Direction::In);
    let checked = |convert: &str| match parameter.is_optional {
        true => format!("{convert}({name}, {name:?}).ok()"),
        false => format!("{convert}({name}, {name:?})?"),
    };
    let converted = match parameter.kind {
        "argc" | "argv" | "strings" | "string_lists" => return None,
        "buffer" => format!("Address::new({name})"),
        "string" if is_input => checked("text"),
        "string" => checked("TextOut::new"),
        _ if parameter.length.is_some() => format!("Array::new({name}, {name:?})"),
        "Status" if parameter.is_optional => format!("optional_cell({name})"),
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

fn parameter_type(parameter: &Parameter, width: Width, language: Language) -> String {
    let element = rust_type(parameter.kind_in(width), language);
    match parameter.kind {
        "buffer" | "argv" | "strings" | "string_lists" => "*mut c_void".into(),
        "string" => "*mut c_char".into(),
        _ if parameter.is_callback() => element,
        "Status" => format!("*mut {element}"),
        _ if parameter.direction == Direction::In && parameter.length.is_none() => element,
        _ => format!("*mut {element}"),
    }
}

pub fn rust_type(kind: &str, language: Language) -> String {
    // Only the callbacks of MPI-1 start with their verb, and their attributes are `INTEGER`s.
    let word = match language {
        Language::C => "",
        Language::Fortran if kind.starts_with("Copy_") || kind.starts_with("Delete_") => "<i32>",
        Language::Fortran => "<isize>",
    };
    let module = if language == Language::C { "crate::abi" } else { "crate::fortran" };
    let callback = |name: &str| format!("Option<{module}::{name}>");
    let calls = if language == Language::C { "crate::calls" } else { "crate::fortran" };
    let in_section = |section: &str, name: &str| format!("Option<{calls}::{section}::{name}>");
    match kind {
        "void" => "()".into(),
        "int" => "i32".into(),
        "Aint" => "isize".into(),
        "Count" | "Offset" => "i64".into(),
        "double" => "f64".into(),
        "range" => "[i32; 3]".into(),
        "attribute" if language == Language::Fortran => "isize".into(),
        "int_attribute" if language == Language::Fortran => "i32".into(),
        "pointer" | "detached" | "attribute" | "int_attribute" => "*mut c_void".into(),
        "User_function" => callback("UserFunction<i32>"),
        "User_function_c" => callback("UserFunction<i64>"),
        "Grequest_query_function" => in_section("generalised", "QueryFunction"),
        "Grequest_free_function" => in_section("generalised", "FreeFunction"),
        "Grequest_cancel_function" => in_section("generalised", "CancelFunction"),
        "Datarep_extent_function" => in_section("files", "ExtentFunction"),
        "Datarep_conversion_function" => in_section("files", "ConversionFunction<i32>"),
        "Datarep_conversion_function_c" => in_section("files", "ConversionFunction<i64>"),
        "T_cb_safety" | "T_source_order" => "i32".into(),
        _ if kind.starts_with("T_") => "usize".into(),
        _ if kind.ends_with("errhandler_function") => callback("ErrhandlerFunction"),
        _ if kind.to_lowercase().contains("copy_") => callback(&format!("CopyFunction{word}")),
        _ if kind.to_lowercase().contains("delete_") => callback(&format!("DeleteFunction{word}")),
        _ if HANDLES.contains(&kind) => format!("{kind}Handle"),
        _ => kind.into(),
    }
}
