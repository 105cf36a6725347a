//! Opens a job in an interactive gdb.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use crate::sys::which;
use anyhow::{Context, Result};

use crate::model::case::Env;
use crate::model::text::shell_word;
use crate::sandbox::Job;

/// The test's values of these could keep gdb itself from starting.
const SHIELDED: [&str; 5] = ["LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH", "SHELL"];

/// Follows every process of the test, and stops in the first that gets a signal. gdb also stops whenever one of
/// them exits, which leaves it with no thread.
const SCRIPT: &str = "\
set confirm off
set pagination off
set print inferior-events off
set print thread-events off
set print symbol-loading off
set detach-on-fork off
set schedule-multiple on
unset environment LINES
unset environment COLUMNS
handle SIGPIPE SIGUSR1 SIGUSR2 nostop noprint pass
run
while $_thread == 0
  inferior 1
  if $_thread == 0
    loop_break
  end
  continue
end
if $_thread != 0
  backtrace 64
end
";

/// `script` is a file to write gdb's commands to, and `caller` the environment that gdb is found in.
pub fn open(job: &Job, script: &Path, caller: &Env) -> Result<()> {
    let found = which(caller, "gdb").or_else(|| which(caller, "cuda-gdb"));
    let mut gdb = Command::new(found.context("gdb is not on PATH; install it to use --gdb")?);
    gdb.current_dir(&job.cwd)
        .env_clear()
        .envs(job.env.iter().filter(|(name, _)| !SHIELDED.contains(&&***name)));
    let shielded =
        SHIELDED.iter().filter_map(|name| Some(shell_word(&format!("{name}={}", job.env.get(*name)?))));
    let wrapper = format!("set exec-wrapper /usr/bin/env {}", shielded.collect::<Vec<_>>().join(" "));
    fs::write(script, SCRIPT).with_context(|| format!("cannot write {}", script.display()))?;
    gdb.args(["-q", "-ex", &wrapper, "-x"]).arg(script).arg("--args");
    if !job.argv.first().is_some_and(|program| is_elf(&job.cwd.join(program))) {
        // gdb starts no script, and the shell finds a program as the test's PATH says.
        gdb.args(["/bin/sh", "-c", r#"exec "$@""#, "sh"]);
    }
    gdb.args(&job.argv).status().map(drop).context("cannot start gdb")
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
}
