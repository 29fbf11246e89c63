//! Writes the source of the modules, which `farwin fc` compiles.

use super::interface::Interface;
use super::{Binding, COMPARISONS, constants, markers, predefined_callbacks};
use crate::api::{Api, Buffers, Function, HANDLES, Language, Width};

/// Only gfortran's descriptors are understood, so other compilers pass all `buffers` by address.
pub fn modules(api: &Api, buffers: Buffers) -> String {
    let types = HANDLES.map(|kind| {
        format!("  type, bind(C) :: MPI_{kind}\n    integer(c_int) :: MPI_VAL\n  end type\n")
    });
    include_str!("modules.f90.in")
        .replace("@NUMBERS@\n", &lines(constants::numbers(api, buffers)))
        .replace("@HANDLES@\n", &types.concat())
        .replace("@COMPARISONS@\n", &comparisons())
        .replace("@MPI@\n", &contents(api, Binding::Classic, buffers))
        .replace("@MPI_F08@\n", &contents(api, Binding::F08, buffers))
}

fn lines(statements: impl IntoIterator<Item = String>) -> String {
    statements.into_iter().map(|statement| format!("  {statement}\n")).collect()
}

fn block(name: &str, interfaces: &str) -> String {
    format!("  interface {name}\n{interfaces}  end interface\n")
}

fn comparisons() -> String {
    let comparison = |kind, (operator, _, word)| {
        let name = format!("farwin_{kind}_{word}");
        let interface = format!(
            "    elemental logical(4) function {name}(a, b)
      import
      type(MPI_{kind}), intent(in) :: a, b
    end\n"
        );
        block(&format!("operator({operator})"), &interface) + &format!("  private :: {name}\n")
    };
    HANDLES.iter().flat_map(|kind| COMPARISONS.map(|it| comparison(kind, it))).collect()
}

fn contents(api: &Api, binding: Binding, buffers: Buffers) -> String {
    let mut text = lines(constants::handles(api, binding));
    text += &lines(markers::declarations(binding));
    if binding == Binding::F08 {
        let callback = |(function, width): (&Function, Width)| {
            let interface =
                Interface { function, width, binding, has_cptr: true, buffers: Buffers::ByAddress };
            interface.named(&function.symbol(width))
        };
        let callbacks = api.callbacks.iter().filter(|it| it.is_in(Language::Fortran));
        let callbacks: String = callbacks.flat_map(Function::forms).map(callback).collect();
        text += &format!("  abstract interface\n{callbacks}  end interface\n");
    }
    text += &lines(predefined_callbacks(api).filter_map(|(it, callback, width)| match binding {
        Binding::Classic => (width == Width::Plain).then(|| format!("external :: {}", it.name)),
        Binding::F08 => Some(format!("procedure({}) :: {}", callback.symbol(width), it.name)),
    }));
    let declare = if binding == Binding::F08 { f08 } else { classic };
    for function in api.functions(Language::Fortran) {
        let buffers = if buffers == Buffers::Described { function.buffers() } else { buffers };
        let name = function.symbol(Width::Plain);
        text.extend(["", "P"].map(|it| declare(function, &format!("{it}{name}"), buffers)));
    }
    text
}

fn classic(function: &Function, name: &str, buffers: Buffers) -> String {
    let plain = Interface {
        function,
        width: Width::Plain,
        binding: Binding::Classic,
        has_cptr: false,
        buffers,
    };
    if !function.has_cptr_form() {
        return block("", &plain.named(name));
    }
    let cptr = Interface { has_cptr: true, ..plain };
    block(name, &(plain.named(name) + &cptr.named(&format!("{name}_cptr"))))
}

/// The large-count form shares the generic name if their data tell them apart.
fn f08(function: &Function, name: &str, buffers: Buffers) -> String {
    let form =
        |width| Interface { function, width, binding: Binding::F08, has_cptr: true, buffers };
    let suffix = if buffers == Buffers::Described { "_f08ts" } else { "_f08" };
    let generic = |(_, width): (_, Width)| {
        let own = format!("{name}{}", width.suffix());
        let is_shared = form(width).types() != form(Width::Plain).types();
        block(if is_shared { name } else { &own }, &form(width).named(&format!("{own}{suffix}")))
    };
    function.forms().map(generic).collect()
}
