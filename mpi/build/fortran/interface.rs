//! Writes the interface of one procedure.

use super::Binding;
use crate::api::{Buffers, Direction, Function, HANDLES, Parameter, Width};

/// How each family of compilers is told that an argument may have any type and rank.
const UNCHECKED: [&str; 3] =
    ["!GCC$ ATTRIBUTES NO_ARG_CHECK ::", "!DEC$ ATTRIBUTES NO_ARG_CHECK ::", "!DIR$ IGNORE_TKR"];

#[derive(Clone, Copy)]
pub struct Interface<'a> {
    pub function: &'a Function,
    pub width: Width,
    pub binding: Binding,
    /// Whether an address is a `TYPE(C_PTR)`, or an integer.
    pub has_cptr: bool,
    pub buffers: Buffers,
}

impl Interface<'_> {
    pub fn named(self, name: &str) -> String {
        let mut dummies: Vec<_> = self.dummies().map(|it| (it.name, self.declare(it))).collect();
        if self.function.has_ierror() {
            let is_optional = self.binding == Binding::F08 && !self.is_callback();
            let attributes = if is_optional { ", optional, intent(out)" } else { "" };
            dummies.push(("ierror", format!("integer(4){attributes} :: ierror")));
        }
        let (names, declarations): (Vec<_>, Vec<_>) = dummies.into_iter().unzip();
        let names: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
        let head = match self.function.value() {
            Some(kind) => format!("{} function", scalar_type(kind, self.binding)),
            None => "subroutine".into(),
        };
        let body: String = declarations.iter().map(|line| format!("      {line}\n")).collect();
        let link = match self.buffers {
            Buffers::ByAddress => String::new(),
            Buffers::Described => {
                let (stem, suffix) =
                    (name.trim_end_matches("_f08ts"), self.binding.described_suffix());
                format!(" &\n        bind(C, name=\"{stem}{suffix}\")")
            }
        };
        format!(
            "    {head} {name}({}){link}\n      import\n{body}    end\n",
            names.join(", &\n        ")
        )
    }

    /// What a generic name tells its procedures apart by.
    pub fn types(self) -> Vec<String> {
        let data = self.dummies().filter(|it| !it.is_callback());
        data.map(|it| scalar_type(it.kind_in(self.width), self.binding)).collect()
    }

    fn dummies(&self) -> impl Iterator<Item = &Parameter> {
        self.function.dummies(self.width)
    }

    fn is_callback(self) -> bool {
        self.function.section == "callbacks"
    }

    fn declare(self, parameter: &Parameter) -> String {
        let (name, intent) = (parameter.name, self.intent(parameter));
        let kind =
            if parameter.kind == "logical" { "logical" } else { parameter.kind_in(self.width) };
        let kind =
            if (kind, self.binding) == ("detached", Binding::Classic) { "buffer" } else { kind };
        let shape = match (kind, self.binding, parameter.length) {
            ("strings", ..) => "(*)",
            ("string_lists", ..) => "(1, *)",
            ("range", ..) => "(3, *)",
            ("Status", Binding::Classic, None) => "(MPI_STATUS_SIZE)",
            ("Status", Binding::Classic, Some(_)) => "(MPI_STATUS_SIZE, *)",
            ("string", ..) | (.., None) => "",
            _ => "(*)",
        };
        match kind {
            "buffer" if self.is_callback() => format!("type(c_ptr), value :: {name}"),
            // gfortran takes only `TARGET` to mean that the address may be kept.
            "buffer" if self.buffers == Buffers::Described => {
                format!("type(*), asynchronous, target :: {name}(..)")
            }
            "buffer" => {
                let directives: String = UNCHECKED.map(|it| format!("\n{it} {name}")).concat();
                format!("type(*){intent} :: {name}(*){directives}")
            }
            "pointer" | "detached" if self.has_cptr => format!("type(c_ptr){intent} :: {name}"),
            _ if !parameter.is_callback() => {
                format!("{}{intent} :: {name}{shape}", scalar_type(kind, self.binding))
            }
            _ if self.binding == Binding::F08 => format!("procedure(MPI_{kind}) :: {name}"),
            _ => format!("external :: {name}"),
        }
    }

    /// A callback has none, since a program's procedure must match it and MPI declares none.
    fn intent(self, parameter: &Parameter) -> &'static str {
        // A compiler may assume that the address of an input is not kept, and that an output is
        // overwritten in full.
        let may_be_partial = matches!(parameter.kind, "buffer" | "Status" | "weight");
        match parameter.direction {
            _ if self.is_callback() || parameter.is_async => "",
            Direction::In => ", intent(in)",
            _ if self.binding == Binding::Classic || may_be_partial => "",
            Direction::Out => ", intent(out)",
            Direction::InOut => ", intent(inout)",
        }
    }
}

pub fn scalar_type(kind: &str, binding: Binding) -> String {
    match kind {
        "logical" => "logical(4)".into(),
        "double" => "real(8)".into(),
        "string" | "strings" | "string_lists" => "character(len=*)".into(),
        "Aint" | "Count" | "Offset" | "pointer" | "attribute" => "integer(8)".into(),
        _ if binding == Binding::F08 && (kind == "Status" || HANDLES.contains(&kind)) => {
            format!("type(MPI_{kind})")
        }
        _ => "integer(4)".into(),
    }
}
