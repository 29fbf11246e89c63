//! The compiler wrappers: a compiler's command line, with what finds the header and the library.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use farwin_runtime::settings::{self, ENVIRONMENT, Setting};

use crate::installation::Installation;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// The compiler's arguments. With -show, the command is printed and not run
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// How a language's compiler is chosen. `CC` and its like are not read: they may name the wrapper.
pub struct Language(pub Setting<String>);

pub const C: Language = Language(settings::CC);
pub const CXX: Language = Language(settings::CXX);

/// With any of these, a compiler stops before it links.
const NOT_LINKING: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];
const SHOW: &str = "-show";

pub fn compile(language: &Language, options: &Options) -> Result<ExitCode> {
    wrap(language, options, &Installation::find()?, Extra::default())
}

/// What a language adds to the command line. The user's own arguments override it.
#[derive(Default)]
pub struct Extra<'a> {
    pub flags: &'a [&'a str],
    /// A folder of compiled modules, and the name of the library in it that has their code.
    pub modules: Option<(&'a Path, &'a str)>,
}

/// Becomes the compiler.
pub fn wrap(
    language: &Language,
    Options { arguments }: &Options,
    installation: &Installation,
    extra: Extra<'_>,
) -> Result<ExitCode> {
    let mut compiling: Vec<OsString> =
        extra.modules.map(|(it, _)| flag("-I", it)).into_iter().collect();
    compiling.push(flag("-I", &installation.include));
    let modules =
        extra.modules.map(|(folder, name)| [flag("-L", folder), format!("-l{name}").into()]);
    let linking: Vec<_> =
        modules.into_iter().flatten().chain(link_flags(&installation.lib)).collect();
    // Meson knows no other way to ask than Open MPI's.
    match arguments
        .first()
        .and_then(|it| it.to_str()?.trim_start_matches('-').strip_prefix("showme:"))
    {
        Some("version") => return show([OsStr::new("farwin"), env!("CARGO_PKG_VERSION").as_ref()]),
        Some("compile") => {
            return show(
                extra.flags.iter().map(OsStr::new).chain(compiling.iter().map(AsRef::as_ref)),
            );
        }
        Some("link") => return show(linking.iter().map(AsRef::as_ref)),
        _ => {}
    }
    let mut command = language.compiler()?;
    command.args(extra.flags).args(arguments.iter().filter(|argument| *argument != SHOW));
    command.args(compiling);
    let has = |wanted: &str| arguments.iter().any(|argument| argument == wanted);
    // A library would turn a question such as -v into a link with no program.
    let has_file = arguments.iter().any(|it| it == "-" || !it.as_encoded_bytes().starts_with(b"-"));
    if (has_file || has(SHOW)) && !NOT_LINKING.into_iter().any(has) {
        command.args(linking);
    }
    if has(SHOW) {
        return show([command.get_program()].into_iter().chain(command.get_args()));
    }
    Err(command.exec()).with_context(|| language.cannot_run(&command))
}

impl Language {
    /// The variable may hold arguments too, such as `ccache gcc`.
    pub fn compiler(&self) -> Result<Command> {
        let (variable, text) = (self.0.row.name, ENVIRONMENT.value(&self.0)?);
        let words = shlex::split(&text)
            .with_context(|| format!("{variable} has an unfinished quote: {text}"))?;
        let program = words.first().with_context(|| format!("{variable} names no compiler"))?;
        // A relative path must still hold if the compiler runs in another folder.
        let is_path = program.contains('/');
        let mut command =
            Command::new(if is_path { path::absolute(program)? } else { program.into() });
        command.args(words.iter().skip(1));
        Ok(command)
    }

    pub fn cannot_run(&self, compiler: &Command) -> String {
        let program = compiler.get_program().display();
        format!("cannot run {program}; {} chooses the compiler", self.0.row.name)
    }
}

/// The path is a RUNPATH, which `LD_LIBRARY_PATH` overrides, so that the same program can run on
/// another library with the standard ABI.
fn link_flags(lib: &Path) -> [OsString; 4] {
    [flag("-L", lib), flag("-Wl,-rpath,", lib), "-Wl,--enable-new-dtags".into(), "-lmpi_abi".into()]
}

fn flag(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].join(OsStr::new(""))
}

/// Build systems parse this, and expect quotes only around a path that needs them.
fn show<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Result<ExitCode> {
    let quoted = |word: &OsStr| {
        let word = word.to_string_lossy();
        match word.find('/').filter(|_| word.contains(' ')) {
            Some(path) => format!("{}\"{}\"", &word[..path], &word[path..]),
            None if word.contains(' ') => format!("\"{word}\""),
            None => word.into_owned(),
        }
    };
    let words: Vec<_> = words.into_iter().map(quoted).collect();
    writeln!(std::io::stdout(), "{}", words.join(" "))?;
    Ok(ExitCode::SUCCESS)
}
