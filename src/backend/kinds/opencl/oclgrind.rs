//! Oclgrind, which runs a test's kernels in a simulator. Only its flags count: its values can be wrong.

use crate::backend::checker::Checker;
use crate::backend::fault_tools::{finding, groups};
use crate::model::case::{Env, Wrapper};
use crate::model::investigation::{Flag, FlagEffect};

const GAVE_UP: &str = "OCLGRIND FATAL ERROR";

pub const CHECKER: Checker = Checker {
    name: "Oclgrind",
    fix: "Debian's package is `oclgrind`",
    replaces_driver: true,
    wrapper: |host| {
        let (program, log) = ((host.find_program)("oclgrind")?, host.log.display().to_string());
        let prefix = [&program, "--data-races", "--max-errors", "20", "--log", &log];
        Some(Wrapper { prefix: prefix.map(str::to_owned).into(), env: Env::new() })
    },
    read,
    has_checked: |text| !text.contains(GAVE_UP),
};

fn read(text: &str) -> Option<Flag> {
    let place = r"\n\s*Kernel:\s+(.+)\n(?:\s+\S.*\n){0,4}?\s+At line ([0-9]+).* of (.+):";
    let first = |what: &str| groups(&format!("(?m)^((?:{what}).*){place}"), text);
    // A bad write explains a crash elsewhere better than the bad reads that came before it.
    let write = first("Invalid write").map(|found| (found, FlagEffect::CorruptsMemory));
    let other = || first("Invalid |Uninitiali|Unaligned|Index |\\w+-write data race|Work-group divergence");
    let ([what, kernel, line, file], effect) =
        write.or_else(|| Some((other()?, FlagEffect::WithinKernel)))?;
    Some(Flag {
        what: finding(what.split(" at ").next().unwrap_or(what), kernel, &format!("{file}:{line}")),
        effect,
    })
}
