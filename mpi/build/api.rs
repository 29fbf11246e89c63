//! Reads the tables in `api/`, whose first lines describe their form.

/// The kinds of handle.
pub const HANDLES: [&str; 8] =
    ["Comm", "Win", "Datatype", "Group", "Info", "Op", "Request", "Errhandler"];

pub struct Api {
    pub constants: Vec<Constant>,
    pub callbacks: Vec<Function>,
    functions: Vec<Function>,
}

pub struct Constant {
    /// `int`, `error`, a kind of handle, or a pointer type that ends in ` *`.
    pub kind: &'static str,
    pub name: &'static str,
    pub value: &'static str,
    pub note: &'static str,
}

pub struct Function {
    pub section: &'static str,
    /// Without `MPI_`.
    pub name: &'static str,
    pub is_anytime: bool,
    pub is_variadic: bool,
    /// `None` is an error code.
    pub result: Option<&'static str>,
    parameters: Vec<Parameter>,
}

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
    pub fn read() -> Self {
        let constants = entries(include_str!("../api/constants.txt")).map(Constant::parse);
        let (callbacks, functions) = entries(include_str!("../api/functions.txt"))
            .map(Function::parse)
            .partition(|function| function.section == "callbacks");
        Self { constants: constants.collect(), callbacks, functions }
    }

    pub fn functions(&self, language: Language) -> impl Iterator<Item = &Function> {
        let absent = if language == Language::C { "optimisation" } else { "conversions" };
        self.functions.iter().filter(move |function| function.section != absent)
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
        Self {
            section,
            name: head.trim_start_matches("anytime "),
            is_anytime: head.starts_with("anytime "),
            is_variadic: entry.contains("..."),
            result: tail.strip_prefix(" -> "),
            parameters: list.map(Parameter::parse).collect(),
        }
    }

    /// The forms that it has.
    fn widths(&self) -> &'static [Width] {
        let widens = |parameter: &Parameter| {
            matches!(parameter.kind, "count" | "displacement" | "extent" | "User_function")
        };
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
        given.find(|parameter| matches!(parameter.kind, "Comm" | "Win"))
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

    /// Its kind, with every integer resolved to `int`, `Aint` or `Count`, and `User_function` to
    /// the form for `width`.
    pub fn kind_in(&self, width: Width) -> &'static str {
        match (self.kind, width) {
            ("logical" | "index" | "room" | "weight" | "argc", _) => "int",
            ("count" | "displacement", Width::Plain) => "int",
            ("extent", Width::Plain) | ("displacement", Width::Large) => "Aint",
            ("count" | "extent" | "large_count", _) => "Count",
            ("User_function", Width::Large) => "User_function_c",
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
fn entries(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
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
