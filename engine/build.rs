//! Compiles the reductions on floating types that only C has.

fn main() {
    println!("cargo::rerun-if-changed=src/reduce/wide.c");
    cc::Build::new().file("src/reduce/wide.c").compile("farwin_wide");
}
