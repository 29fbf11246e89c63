//! Writes the constants as Rust.

use crate::api::{Api, Constant, HANDLES};

pub fn constants(api: &Api) -> String {
    let of_kind = |kind| api.constants.iter().filter(move |it| it.kind == kind);
    let classes: String = of_kind("error")
        .map(|Constant { name, note, .. }| format!("({name}, {name:?}, {note:?}),\n"))
        .collect();
    let datatypes: String =
        of_kind("Datatype").filter(|it| !it.note.is_empty()).map(datatype).collect();
    let definitions: String = api.constants.iter().map(definition).collect();
    format!(
        "{definitions}
         /// Each error class, its name and its description.
         pub const ERROR_CLASSES: &[(i32, &str, &str)] = &[{classes}];
         /// Each predefined datatype, its name and its element.
         pub const DATATYPES: &[(DatatypeHandle, &str, Element)] = &[{datatypes}];"
    )
}

fn definition(Constant { kind, name, value, .. }: &Constant) -> String {
    match *kind {
        "Offset" => format!("pub const {name}: i64 = {value};\n"),
        "int" | "error" | "T_int" => {
            format!("pub const {name}: i32 = {value};\n")
        }
        _ if HANDLES.contains(kind) => {
            format!("pub const {name}: {kind}Handle = {kind}Handle({value});\n")
        }
        _ => format!("pub const {name}: usize = {value};\n"),
    }
}

fn datatype(Constant { name, note, .. }: &Constant) -> String {
    let element = match *note {
        "CHAR" => "Element::CHAR".into(),
        size if size.parse::<usize>().is_ok() => format!("Element::Opaque({size})"),
        scalar => format!("Element::Scalar(Scalar::{scalar})"),
    };
    format!("({name}, {name:?}, {element}),\n")
}
