//! Reading settings from an environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use farwin_engine::{Result, error};
use farwin_proto::{Token, limits};
use parking_lot::Mutex;

use super::table::{Row, Setting, TOKEN, TOKEN_FILE};

/// Looks a variable up. One that is blank counts as unset.
pub struct Variables<'a>(pub(super) &'a dyn Fn(&str) -> Option<OsString>);

/// Those of this process, unless it has [overridden](Row::set) them.
pub const ENVIRONMENT: Variables = Variables(&|name| {
    OVERRIDES.lock().get(name).map(Into::into).or_else(|| std::env::var_os(name))
});

/// Changing the environment itself is unsound once a process has threads.
static OVERRIDES: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

impl Row {
    /// Gives the setting another value in this process, if it takes that one.
    pub fn set(&self, value: &str) -> Result<()> {
        Variables(&|_| Some(value.into())).given(self)?;
        OVERRIDES.lock().insert(self.name, value.into());
        Ok(())
    }
}

impl Variables<'_> {
    /// The value of a setting, or else its default.
    pub fn get<T>(&self, Setting { row, parse }: &Setting<T>) -> Result<Option<T>> {
        Ok(self.given(row)?.as_deref().or(row.default).and_then(parse))
    }

    /// The value of a setting that has a default, or that the caller cannot do without.
    pub fn value<T>(&self, setting: &Setting<T>) -> Result<T> {
        self.get(setting)?.ok_or_else(|| error!(Arg, "{} must be set", setting.row.name))
    }

    /// The text of a setting, if it is set and valid.
    pub fn given(&self, row: &Row) -> Result<Option<String>> {
        let Row { name, accepts, .. } = row;
        match self.text(name)? {
            Some(text) if !(row.is_valid)(&text) => Err(match row.is_secret {
                true => error!(Arg, "{name} accepts only {accepts}"),
                false => error!(Arg, "{name} is {text:?}, but it accepts {accepts}"),
            }),
            text => Ok(text),
        }
    }

    /// The token, from its variable or else from its file.
    pub fn token(&self) -> Result<Option<Token>> {
        if let Some(token) = self.get(&TOKEN)? {
            return Ok(Some(token));
        }
        let Some(path) = self.get(&TOKEN_FILE)? else { return Ok(None) };
        let unusable = |cause| error!(Arg, "{} is {path:?}: {cause}", TOKEN_FILE.row.name);
        token_in(&path).map(Some).map_err(unusable)
    }

    /// Somebody else's variable, whose faults are not farwin's to report.
    pub(super) fn word(&self, name: &str) -> Option<String> {
        self.text(name).ok().flatten()
    }

    pub(super) fn count(&self, name: &str) -> Option<u32> {
        self.word(name)?.parse().ok()
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<String>> {
        let value = self.0(name).unwrap_or_default();
        let value = value.to_str().ok_or_else(|| error!(Arg, "{name} is not valid UTF-8"))?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }
}

fn token_in(path: &Path) -> Result<Token, Box<dyn std::error::Error>> {
    let mut text = String::new();
    // The path may be that of a device with no end.
    File::open(path)?.take(4 * limits::TOKEN_BYTES as u64).read_to_string(&mut text)?;
    // Some editors start a file with a byte-order mark.
    Ok(Token::new(text.trim_start_matches('\u{feff}'))?)
}
