//! Variables that look like settings and are none.

use std::sync::Once;

use super::table::TABLE;
use farwin_engine::complain;

/// Warns of each `FARWIN_*` variable that is no setting, once in the life of the process.
pub fn warn_of_unknown_variables() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let names = std::env::vars_os().map(|(name, _)| name);
        names.filter_map(|name| warning(&name.to_string_lossy())).for_each(complain);
    });
}

pub(super) fn warning(name: &str) -> Option<String> {
    let (capitals, known) = (name.to_uppercase(), TABLE.iter().map(|row| row.name));
    let stem = capitals.strip_prefix("FARWIN_")?;
    // A word that was left out is likelier than many wrong letters.
    let distance = |known: &&str| {
        let has_the_word = known.ends_with(&format!("_{stem}"));
        (!has_the_word, strsim::damerau_levenshtein(&capitals, known))
    };
    let nearest = known.min_by_key(distance).filter(|&nearest| nearest != name)?;
    Some(format!("ignoring {}, which is no setting; did you mean {nearest}?", name.escape_debug()))
}
