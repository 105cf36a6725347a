//! Oclgrind, which runs a test's kernels in a simulator. Only its flags count: its values can be wrong.

use std::fs;

use crate::backend::checker::{Checker, CheckerHost};
use crate::backend::env_changes::{ICD_FILE, ICD_VENDORS};
use crate::backend::fault_tools::{finding, groups};
use crate::model::case::{Env, Wrapper};
use crate::model::investigation::{Flag, FlagEffect};

const GAVE_UP: &str = "OCLGRIND FATAL ERROR";

pub const CHECKER: Checker = Checker {
    name: "Oclgrind",
    fix: "Debian's package is `oclgrind`",
    replaces_driver: true,
    wrapper,
    read,
    has_checked: |text| !text.contains(GAVE_UP),
};

/// The program puts its library before the loader. A test that opens a loader by itself finds it as the one driver.
fn wrapper(host: &CheckerHost<'_>) -> Option<Wrapper> {
    let (program, log) = ((host.find_program)("oclgrind")?, host.log.display().to_string());
    let prefix = [&program, "--data-races", "--max-errors", "20", "--log", &log].map(str::to_owned).into();
    let top = fs::canonicalize(&program).ok()?.parent()?.parent()?.to_owned();
    let places =
        ["lib/oclgrind", "lib", "lib64"].map(|folder| top.join(folder).join("liboclgrind-rt-icd.so"));
    let mut env = Env::new();
    if let Some(driver) = places.iter().find(|file| file.is_file()) {
        let folder = host.log.with_file_name("oclgrind-vendors");
        fs::create_dir_all(&folder).ok()?;
        fs::write(folder.join(ICD_FILE), format!("{}\n", driver.display())).ok()?;
        env.insert(ICD_VENDORS.to_owned(), format!("{}/", folder.display()));
    }
    Some(Wrapper { prefix, env })
}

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
