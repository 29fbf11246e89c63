//! Reads the tables in `api/`, whose form `api/README.md` describes.

use std::{fs, io};

/// The kinds of handle.
pub const HANDLES: [&str; 11] = [
    "Comm",
    "Win",
    "Datatype",
    "Group",
    "Info",
    "Op",
    "Request",
    "Errhandler",
    "File",
    "Message",
    "Session",
];

pub struct Api {
    pub constants: Vec<Constant>,
    pub callbacks: Vec<Function>,
    functions: Vec<Function>,
}

pub struct Constant {
    /// `int`, `Offset`, `error`, a kind of handle, a type of `MPI_T`, or one that ends in `*`.
    pub kind: &'static str,
    pub name: &'static str,
    pub value: &'static str,
    pub note: &'static str,
}

#[derive(Clone)]
pub struct Function {
    pub section: &'static str,
    /// Without `MPI_`.
    pub name: &'static str,
    /// The name of the entry that describes it.
    pub stem: &'static str,
    /// Which of a collective's three functions it is.
    pub manner: Option<Manner>,
    pub is_anytime: bool,
    pub is_extension: bool,
    pub is_variadic: bool,
    /// `None` is an error code.
    pub result: Option<&'static str>,
    parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: &'static str,
    pub direction: Direction,
    pub length: Option<&'static str>,
    pub is_optional: bool,
    pub is_async: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

/// Which of a function's two forms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Plain,
    Large,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Fortran,
}

/// How Fortran passes a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    /// The compiler copies a section with gaps, for the length of the call.
    ByAddress,
    /// By a C descriptor.
    Described,
}

impl Api {
    pub fn read() -> io::Result<Self> {
        let constants = entries(&fs::read_to_string("api/constants.txt")?).map(Constant::parse);
        let tables = fs::read_dir("api/functions")?.map(|entry| Ok(entry?.path()));
        let mut tables = tables.collect::<io::Result<Vec<_>>>()?;
        tables.sort();
        let tables = tables.iter().map(fs::read_to_string).collect::<io::Result<String>>()?;
        let (callbacks, functions) = entries(&tables)
            .map(Function::parse)
            .flat_map(Function::in_every_manner)
            .partition(|function| function.section == "callbacks");
        Ok(Self { constants: constants.collect(), callbacks, functions })
    }

    pub fn functions(&self, language: Language) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(move |function| function.is_in(language))
    }
}

impl Constant {
    fn parse((kind, entry): (&'static str, &'static str)) -> Self {
        let (name, rest) = first_word(entry);
        let (value, note) = first_word(rest);
        Self { kind, name, value, note }
    }
}

impl Function {
    fn parse((section, entry): (&'static str, &'static str)) -> Self {
        let parts =
            entry.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
        let (head, (list, tail)) = parts.unwrap_or_else(|| panic!("no parameter list in {entry}"));
        let list = list.split(',').map(str::trim).filter(|text| !matches!(*text, "" | "..."));
        let words: Vec<_> = head.split(' ').collect();
        let [modifiers @ .., name] = &words[..] else { panic!("no name in {entry}") };
        let known = |word: &&str| matches!(*word, "anytime" | "collective" | "extension");
        assert!(modifiers.iter().all(known), "{head} has an unknown modifier");
        Self {
            section,
            name,
            stem: name,
            manner: modifiers.contains(&"collective").then_some(Manner::Blocking),
            is_anytime: modifiers.contains(&"anytime"),
            is_extension: modifiers.contains(&"extension"),
            is_variadic: entry.contains("..."),
            result: tail.strip_prefix(" -> "),
            parameters: list.map(Parameter::parse).collect(),
        }
    }

    /// Itself, and if it is a collective, its non-blocking and persistent twins.
    fn in_every_manner(self) -> Vec<Self> {
        let twin = |manner, name: String, more: &[&'static str]| {
            let kept = self
                .parameters
                .iter()
                .map(|it| Parameter { is_async: it.kind == "buffer", ..it.clone() });
            let parameters = kept.chain(more.iter().copied().map(Parameter::parse)).collect();
            Self { manner: Some(manner), name: name.leak(), parameters, ..self.clone() }
        };
        let (name, request) = (self.name, "out Request request");
        match self.manner {
            None => vec![self],
            Some(_) => vec![
                self.clone(),
                twin(Manner::Immediate, format!("I{}", name.to_lowercase()), &[request]),
                twin(Manner::Persistent, format!("{name}_init"), &["Info info", request]),
            ],
        }
    }

    pub fn is_in(&self, language: Language) -> bool {
        match self.section {
            "conversions" | "tools" => language == Language::C,
            "optimisation" => language == Language::Fortran,
            _ => language == Language::C || !self.name.starts_with("T_"),
        }
    }

    /// The forms that it has.
    fn widths(&self) -> &'static [Width] {
        let widens = |it: &Parameter| it.kind_in(Width::Plain) != it.kind_in(Width::Large);
        match self.parameters.iter().any(widens) {
            true => &[Width::Plain, Width::Large],
            false => &[Width::Plain],
        }
    }

    /// Itself with each of its widths.
    pub fn forms(&self) -> impl Iterator<Item = (&Self, Width)> {
        self.widths().iter().map(move |&width| (self, width))
    }

    /// The name of one form, without `MPI_`.
    pub fn name_in(&self, width: Width) -> String {
        format!("{}{}", self.name, width.suffix())
    }

    /// The exported name of one form. Its twin for profilers has a `P` before that.
    pub fn symbol(&self, width: Width) -> String {
        format!("MPI{}_{}", if self.is_extension { "X" } else { "" }, self.name_in(width))
    }

    /// The parameters of one form.
    pub fn parameters(&self, width: Width) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| parameter.is_in(width))
    }

    /// How it takes its buffers in a binding that can pass descriptors. A copy is right for a blocking
    /// call, and gfortran cannot describe all that may be passed to one, such as `a(indices)`.
    pub fn buffers(&self) -> Buffers {
        if self.parameters.iter().any(|it| it.is_async) {
            Buffers::Described
        } else {
            Buffers::ByAddress
        }
    }

    /// The parameter whose error handler gets the function's errors.
    pub fn subject(&self) -> Option<&Parameter> {
        let mut given = self.parameters.iter().filter(|it| it.direction != Direction::Out);
        given.find(|parameter| match self.section {
            "files" => parameter.kind == "File",
            _ => matches!(parameter.kind, "Comm" | "Win" | "File" | "Session"),
        })
    }
}

impl Parameter {
    fn parse(text: &'static str) -> Self {
        let words: Vec<_> = text.split_whitespace().collect();
        let [modifiers @ .., kind, name] = &words[..] else { panic!("{text} lacks a kind") };
        let known = |word: &&str| matches!(*word, "optional" | "async" | "out" | "inout");
        assert!(modifiers.iter().all(known), "{text} has an unknown modifier");
        let array = name.trim_end_matches(']').split_once('[');
        Self {
            name: array.map_or(name, |(name, _)| name),
            kind,
            direction: match modifiers.last() {
                Some(&"out") => Direction::Out,
                Some(&"inout") => Direction::InOut,
                _ => Direction::In,
            },
            length: array.map(|(_, length)| length),
            is_optional: modifiers.contains(&"optional"),
            is_async: modifiers.contains(&"async"),
        }
    }

    pub fn is_in(&self, width: Width) -> bool {
        self.kind != "large_count" || width == Width::Large
    }

    pub fn is_callback(&self) -> bool {
        self.kind.ends_with("_function")
    }

    /// Its kind, with every integer resolved to `int`, `Aint` or `Count`, and a callback to
    /// its form for `width`.
    pub fn kind_in(&self, width: Width) -> &'static str {
        match (self.kind, width) {
            ("logical" | "index" | "room" | "weight" | "argc", _) => "int",
            ("count" | "displacement", Width::Plain) => "int",
            ("extent", Width::Plain) | ("displacement", Width::Large) => "Aint",
            ("count" | "extent" | "large_count", _) => "Count",
            ("User_function", Width::Large) => "User_function_c",
            ("Datarep_conversion_function", Width::Large) => "Datarep_conversion_function_c",
            (kind, _) => kind,
        }
    }
}

impl Width {
    pub fn suffix(self) -> &'static str {
        if self == Self::Large { "_c" } else { "" }
    }
}

/// Each entry with its section. An indented line continues the entry before it.
fn entries(table: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let mut section = "";
    let joined: &'static str = table.replace("\n    ", " ").leak();
    joined.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(
        move |line| {
            let Some(heading) = line.strip_prefix('[') else { return Some((section, line)) };
            section = heading.trim_end_matches(']');
            None
        },
    )
}

fn first_word(text: &'static str) -> (&'static str, &'static str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
