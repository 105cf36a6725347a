//! Standard output and standard error.

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use crate::model::secrets::Secrets;
use crate::project::own_env;
use crate::report::terminal::Screen;

static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::from_env(&own_env()));

/// Writes to standard output. A reader that has gone away must not change what ci-orch does.
pub fn print(text: &str) {
    let _ = std::io::stdout().lock().write_all(text.as_bytes());
}

/// Prints lines that may hold untrusted text or secrets, in colour where that is wanted.
pub fn say(write: impl FnOnce(&mut Screen)) {
    let mut screen = Screen::new(wants_colour(&std::io::stdout()));
    write(&mut screen);
    print(&SECRETS.mask(&screen.text));
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"));
    Ok(())
}

/// Writes to standard error, as [`print`] does to standard output.
pub fn warn(text: &str) {
    let _ = std::io::stderr().lock().write_all(SECRETS.mask(text).as_bytes());
}

/// Whether to colour a stream, by `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    set("NO_COLOR").is_none()
        && (is_screen(stream) || set("CLICOLOR_FORCE").is_some_and(|value| value != "0"))
}

pub fn is_screen(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}
