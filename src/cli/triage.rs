//! `ci-orch triage`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{print, print_json, warn};
use crate::backend::is_vendor_library;
use crate::config::text;
use crate::crash;
use crate::model::crash::Crash;
use crate::model::exit::{self, UsageError};
use crate::report::digest::stack_lines;
use crate::report::text::for_log;

const MAX_BYTES: u64 = 32 << 20;
const FRAMES_SHOWN: usize = 12;

/// Name a pasted backtrace: its signature, module and function
///
/// Reads what gdb, cuda-gdb, lldb, LLVM, the sanitizers, Valgrind, systemd-coredump, glibc, glog, UCX, PyTorch,
/// Python, Rust, Julia and the JVM print, also from the middle of a log. It needs no matrix.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch triage backtrace.txt\n  ci-orch triage - --json")]
pub struct Args {
    /// The text, or `-` for standard input
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, _: &Global) -> Result<u8> {
    let crash = crash::describe_pasted(&read(&args.file)?, is_vendor_library);
    if args.json {
        let Crash { signature, module, function, signal, .. } = &crash;
        print_json(
            &json!({"signature": signature, "module": module, "function": function, "signal": signal}),
        )?;
    } else {
        print(&for_log(&in_words(&crash)));
    }
    Ok(exit::OK)
}

fn read(file: &Path) -> Result<String> {
    let from_input = file == Path::new("-");
    let name = if from_input { "standard input".to_owned() } else { file.display().to_string() };
    let refuse = |why: String| UsageError(format!("cannot read {name}: {why}"));
    let source: Box<dyn Read> = if from_input {
        if std::io::stdin().is_terminal() {
            warn("Paste the backtrace, then press Ctrl-D.\n");
        }
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).map_err(|error| refuse(error.to_string()))?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(
            refuse(format!("it is larger than the limit of {limit} MiB; cut it down to the crash")).into()
        );
    }
    // A log holds whatever a test printed, so stray bytes are no reason to refuse it.
    Ok(text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

fn in_words(crash: &Crash) -> String {
    let without_signature = if crash.corrupt_heap {
        "none: the heap was corrupted, which shows at another place each time"
    } else if crash.stack.is_empty() {
        "none: no backtrace was found in the text"
    } else {
        "none: the stack says too little"
    };
    let note = match crash {
        Crash { while_unloading: true, .. } => Some("a thread died while another was unloading the module"),
        Crash { in_kernel: true, .. } => Some("this is a compiled kernel"),
        _ => None,
    };
    let fields = [
        ("signature", Some(crash.signature.as_deref().unwrap_or(without_signature))),
        ("signal", crash.signal.as_deref()),
        ("module", crash.module.as_deref()),
        ("function", crash.function.as_deref()),
        ("note", note),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some(format!("{name:<10} {}\n", value?)));
    fields.chain(stack_lines(crash, FRAMES_SHOWN).iter().map(|frame| format!("  {frame}\n"))).collect()
}
