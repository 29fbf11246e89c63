//! Help and shell completions.

use farwin_testkit::{command, run};

use crate::harness::{farwin, finish};

#[test]
fn every_command_has_an_example_of_itself() {
    let help = finish(&mut farwin(&["--help"]));
    let (_, listing) = help.text().split_once("Commands:\n").unwrap();
    let names = listing.lines().map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|&name| name != "help").collect();
    assert!(names.contains(&"run") && names.contains(&"doctor"), "{names:?}");
    for name in names {
        let help = finish(&mut farwin(&["help", name]));
        let (_, examples) = help.text().split_once("\nExample").expect(name);
        assert!(examples.contains(&format!("farwin {name}")), "{examples}");
    }
}

#[test]
fn bash_completes_commands_options_and_values() {
    let script = r#"source <("$0" completions BASH)
        COMP_WORDS=(farwin "$@") COMP_CWORD=$#
        _farwin farwin "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, completed) in
        [("doc", "doctor"), ("serve --li", "--listen"), ("run --transport rd", "rdma")]
    {
        let mut bash = command("bash");
        bash.args(["-c", script, env!("CARGO_BIN_EXE_farwin")]).args(typed.split(' '));
        assert_eq!(run(&mut bash).succeeded().stdout.trim(), completed);
    }
}
