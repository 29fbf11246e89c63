//! `farwin config`, and settings as the command and its ranks meet them.

use std::fs;
use std::path::Path;

use farwin_runtime::settings::TABLE;
use farwin_testkit::{built, repository};
use serde_json::{Value, json};

use crate::harness::{farwin, finish, shell};

#[test]
fn the_manual_has_the_page_that_the_command_prints() {
    let page = fs::read_to_string(repository().join("docs/settings.md")).unwrap();
    let printed = finish(&mut farwin(&["config", "--markdown"]));
    assert_eq!(page, printed.text(), "run `farwin config --markdown > docs/settings.md`");
}

#[test]
fn every_variable_that_the_code_reads_or_sets_is_in_the_table() {
    fn check(path: &Path) -> usize {
        if let Ok(entries) = path.read_dir() {
            return entries.map(|entry| check(&entry.unwrap().path())).sum();
        }
        let text = fs::read_to_string(path).unwrap_or_default();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let is_name = |text: &&str| text.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
        let stems = product.split('"').filter(is_name).flat_map(|it| it.strip_prefix("FARWIN_"));
        let stems = stems.filter(|stem| !stem.is_empty() && !path.ends_with("tests.rs"));
        let is_listed = |stem: &str| TABLE.iter().any(|row| row.name == format!("FARWIN_{stem}"));
        stems.inspect(|stem| assert!(is_listed(stem), "FARWIN_{stem} in {path:?}")).count()
    }
    let packages = repository().read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert!(packages.map(|package| check(&package.join("src"))).sum::<usize>() > 0);
}

#[test]
fn config_shows_values_as_text_and_hides_the_token() {
    let variables = [("FARWIN_JOB", " a\x1b\tb "), ("FARWIN_TOKEN", "sesame")];
    let shown = finish(farwin(&["config"]).envs(variables));
    assert_eq!(shown.outcome(), (Some(0), ""));
    let words = shown.text().split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [r"JOB a\u{1b}\tb environment", "TOKEN (hidden) env", "TRANSPORT auto default"] {
        assert!(words.contains(row), "{words}");
    }

    let launcher = [("PMI_RANK", "1"), ("PMI_SIZE", "2")];
    let shown = finish(farwin(&["config", "--json"]).envs(variables).envs(launcher));
    assert!(!shown.text().contains("sesame"));
    let shown: Value = serde_json::from_slice(&shown.stdout).unwrap();
    assert_eq!(shown["launcher"], json!({"name": "mpiexec", "rank": 1, "size": 2, "job": null}));
    assert_eq!(shown["settings"].as_array().unwrap().len(), TABLE.len());
}

#[test]
fn config_names_every_bad_value() {
    let shown = finish(farwin(&["config"]).env("FARWIN_LOG", "a=b").env("FARWIN_SIZE", "two"));
    assert_eq!(shown.code, Some(1));
    for fault in ["FARWIN_LOG is \"a=b\", but it accepts", "FARWIN_SIZE is \"two\", but"] {
        assert!(shown.stderr.contains(fault), "{}", shown.stderr);
    }
}

#[test]
fn a_misspelt_variable_is_warned_of_once() {
    const WARNING: &str =
        "farwin: ignoring FARWIN_TRANSPROT, which is no setting; did you mean FARWIN_TRANSPORT?\n";
    let program = built().join("transpose");
    for arguments in [&["config"][..], &["run", "-n", "3", program.to_str().unwrap()]] {
        let ended = finish(farwin(arguments).env("FARWIN_TRANSPROT", "tcp"));
        assert_eq!(ended.outcome(), (Some(0), WARNING));
    }
}

#[test]
fn a_token_file_admits_ranks_and_commands_at_any_kind_of_address() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "open sesame\r\n").unwrap();
    let script = r#"exec "$0" serve --listen "$1:0" --window count=8 -- sh -ec '
        [ "$FARWIN_TOKEN" = "open sesame" ]
        unset FARWIN_TOKEN
        export FARWIN_SCOPE=elsewhere FARWIN_COORDINATOR="$1:${FARWIN_COORDINATOR##*:}"
        FARWIN_SIZE=2 FARWIN_RANK=0 "$2" >/dev/null &
        FARWIN_SIZE=2 FARWIN_RANK=1 "$2"
        wait $!
        "$0" ls >/dev/null
        "$0" add count 5' "$0" "$@""#;
    for host in ["127.0.0.1", "[::1]", "LocalHost"] {
        let mut command = shell(script);
        command.arg(host).arg(built().join("transpose")).env("FARWIN_TOKEN_FILE", file.path());
        let ended = finish(&mut command);
        assert_eq!((ended.outcome(), ended.text()), ((Some(0), ""), "5\n"), "{host}");
    }
}
