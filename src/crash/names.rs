//! Reduces the names of functions and modules to what stays the same across builds and printers.

use super::pattern::pattern;

pub use crate::model::text::file_name;

/// Longer names are cut before they are read.
const LONGEST_NAME: usize = 16 * 1024;

/// `ns::Class::method`, from any spelling of it. `None` where the printer knew no name.
pub fn function(raw: &str) -> Option<String> {
    let raw = raw.trim();
    let raw = &raw[..raw.floor_char_boundary(LONGEST_NAME)];
    let readable = demangled(raw).unwrap_or_else(|| raw.to_owned());
    let plain = pattern!(
        r"\(anonymous namespace\)::|\{anonymous\}::|^(non-virtual |virtual |covariant return )thunk to |",
        r"^\{virtual override thunk\(\{.*?\}, |^__GI_|\bdecltype \([^()]*\) "
    )
    .replace_all(&readable, "");
    let bare = without_brackets(&plain);
    let bare = pattern!(r" (const|volatile|noexcept)\b| &&?").replace_all(&bare, "");
    let bare = pattern!(r"operator +").replace_all(&bare, "operator\0");
    // What comes before the last space is a return type.
    let name = bare.split_whitespace().next_back()?.trim_start_matches(['*', '&']).replace('\0', " ");
    let name = pattern!(
        r"(@.*|\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq)\b.*|::h[0-9a-f]{16}|\+0x[0-9a-f]+)$"
    )
    .replace(&name, "");
    let name = pattern!(r"\$_\d+|'lambda\d*'|\{\}").replace_all(&name, "{lambda}");
    let unknown = ["n/a", "unknown"].contains(&&*name) || name.starts_with("___lldb_unnamed_symbol");
    (!unknown && name.contains(char::is_alphabetic)).then(|| name.into_owned())
}

fn demangled(raw: &str) -> Option<String> {
    let symbol = pattern!(r"^_Z[\w$]+").find(raw)?.as_str();
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}

/// Drops all that is in brackets, and a debugger's list of arguments with all that follows it.
fn without_brackets(name: &str) -> String {
    let mut kept = String::new();
    let mut open: Vec<char> = Vec::new();
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let operator = rest.starts_with("operator").then(|| {
            pattern!(r"^operator ?(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| new\[\]| delete\[\])").find(rest)
        });
        if let Some(operator) = operator.flatten() {
            kept.extend(open.is_empty().then_some(operator.as_str()));
            rest = &rest[operator.end()..];
            continue;
        }
        match (next, open.last()) {
            (' ', None) if rest.starts_with(" (") => break,
            ('{', None) => {
                kept.push_str("{}");
                open.push('}');
            }
            ('{', _) => open.push('}'),
            ('(', _) => open.push(')'),
            ('[', _) => open.push(']'),
            // Between parentheses it may be a comparison.
            ('<', inside) if inside != Some(&')') => open.push('>'),
            (_, Some(&closer)) if closer == next => drop(open.pop()),
            (')' | '}', None) | (_, Some(_)) => {}
            (_, None) => kept.push(next),
        }
        rest = &rest[next.len_utf8()..];
    }
    kept
}

/// The file name up to `.so`, or the program's.
pub fn module(path: &str) -> &str {
    let name = file_name(path);
    pattern!(r"\.so($|[^a-zA-Z])").find(name).map_or(name, |so| &name[..so.start() + ".so".len()])
}

/// A module's name without the version or hash that some builds put into it.
pub fn module_key(path: &str) -> String {
    let varying = pattern!(r"-[0-9a-f]{8,}\b|-\d[\d.]*(git|svn|rc\d+)?(\.so)$|[0-9a-f]{16,}");
    varying.replace_all(module(path), "$2").into_owned()
}

/// A function's name without the namespaces that only mark a version of its library.
pub fn function_key(name: &str) -> String {
    let name = name.strip_prefix("cl::").filter(|rest| rest.starts_with("sycl::")).unwrap_or(name);
    pattern!(r"\b(_V\d+|__\d|__cxx11)::").replace_all(name, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_plain_name() {
        for (raw, plain) in [
            ("a::B::get(unsigned long const*, void (*)(int)) const ()", "a::B::get"),
            ("_ZNK1a1B3getEPKm", "a::B::get"),
            ("_ZThn8_NK1a1B3getEPKm ()", "a::B::get"),
            ("_ZN1a1B3getEv.cold", "a::B::get"),
            ("non-virtual thunk to a::B::get(int) const ()", "a::B::get"),
            ("void a::B<x::Y<int, (z)3>, 4ul>::get<bool>(int) [clone .isra.0] ()", "a::B::get"),
            ("unsigned long* a::(anonymous namespace)::B::get[abi:cxx11]()", "a::B::get"),
            ("a::B::get (this=0x1, s=0x2 \"a) > (b\")", "a::B::get"),
            ("a::B::~B() ()", "a::B::~B"),
            ("a::operator<< <int>(a::S&, int) ()", "a::operator<<"),
            ("a::B::operator() (this=0x1)", "a::B::operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("f(int) const::{lambda(int)#2}::operator()(int) const", "f::{lambda}::operator()"),
            ("f(int) const::'lambda0'(int)::operator()(int) const", "f::{lambda}::operator()"),
            ("__GI_raise (sig=6)", "raise"),
            ("pthread_kill@@GLIBC_2.34 ()", "pthread_kill"),
            ("copy.constprop.0 ()", "copy"),
            ("fill(int*)<<<(1,1,1),(32,1,1)>>> ()", "fill"),
        ] {
            assert_eq!(function(raw).as_deref(), Some(plain), "{raw}");
        }
        for raw in ["?? ()", "n/a", "???", "<unknown>", "", "(unknown)"] {
            assert_eq!(function(raw), None, "{raw}");
        }
    }

    #[test]
    fn a_module_loses_its_folder_and_version() {
        assert_eq!(module("/x.so.d/libintelocl_emu.so.2021.13.11.0"), "libintelocl_emu.so");
        assert_eq!(module("/build/my.solver"), "my.solver");
        assert_eq!(module_key("libLLVM-15.so.1"), module_key("/lib/libLLVM-17.0.1git.so"));
        assert_eq!(module_key("libgomp-a34b3233.so.1"), "libgomp.so");
        assert_ne!(module_key("test-1"), module_key("test-2"));
    }
}
