//! The modules of each crate form layers: none imports, even by way of others, one that imports it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code of a module and of those inside it, without comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.ends_with("tests.rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The modules that each top-level module of a crate names, itself or by a name that the root exports.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let paths = fs::read_dir(source).unwrap().map(|entry| entry.unwrap().path());
    let mut modules: BTreeMap<_, _> = paths
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), code(&path)))
        .collect();
    let root = modules.remove("lib").unwrap();
    let mut homes: BTreeMap<&str, &str> = modules.keys().map(|name| (&**name, &**name)).collect();
    for export in root.split("pub use ").skip(1).filter_map(|rest| rest.split(';').next()) {
        let home = words(export).next().filter(|&home| modules.contains_key(home));
        homes.extend(home.into_iter().flat_map(|home| words(export).map(move |name| (name, home))));
    }
    let named = |(name, code): (&String, &String)| {
        let paths = code.split("crate::").skip(1).flat_map(|rest| {
            let list = rest.strip_prefix('{').and_then(|list| list.split('}').next());
            words(list.unwrap_or(rest)).take(if list.is_some() { usize::MAX } else { 1 })
        });
        let others = paths.filter_map(|path| homes.get(path)).filter(|&home| home != name);
        (name.clone(), others.map(|home| home.to_string()).collect())
    };
    modules.iter().map(named).collect()
}

#[test]
fn no_two_modules_import_each_other() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let sources = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path().join("src"));
    let mut imported = 0;
    for source in sources.filter(|source| source.join("lib.rs").exists()) {
        let mut left = imports(&source);
        imported += left.values().flatten().count();
        let is_lowest = |left: &BTreeMap<_, BTreeSet<String>>, name: &String| {
            left[name].iter().all(|imported| !left.contains_key(imported))
        };
        while let Some(lowest) = left.keys().find(|name| is_lowest(&left, name)).cloned() {
            left.remove(&lowest);
        }
        assert!(left.is_empty(), "in {source:?}, there is a cycle among {left:#?}");
    }
    assert!(imported > 100, "only {imported} imports were found");
    for folder in ["engine", "core", "runtime", "client"] {
        let found = imports(&root.join(folder).join("src"));
        assert!(found.values().any(|imported| !imported.is_empty()), "none in {folder}");
    }
}
