//! Explains a fault on the device by a second run under a tool. It can add evidence, and nothing else:
//! such tools have been seen to make a failing test pass.

mod cuda;

use anyhow::Result;

use super::installed_backend::InstalledBackend;
use super::launch::Worker;
pub use crate::backend::SignalScanner;
use crate::backend::{read_tool_output, support_for};
use crate::model::attempt::{Attempt, Status};
use crate::model::case::Wrapper;

#[derive(Debug)]
pub struct Evidence {
    /// What was found, in a line.
    pub note: String,
    /// What the tool printed, for the test's log.
    pub text: String,
}

/// Runs the same test on the same device under a wrapper.
pub type Rerun<'a> = &'a mut dyn FnMut(&mut Worker, &Wrapper) -> Result<Attempt>;

/// Quick where there is nothing to explain, so it can be called for every attempt that did not pass.
pub fn explain(
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<Evidence> {
    if attempt.stuck || !matches!(attempt.status, Status::Fail | Status::Crash | Status::Timeout) {
        return None;
    }
    let tools = support_for(installed.backend.kind).fault_tools();
    match installed.backend.diagnose.as_deref() {
        Some([]) => None,
        None | Some(_) if attempt.status == Status::Timeout => {
            cuda::hung_kernel(tools?, worker, installed, attempt, rerun)
        }
        Some(tool) => Some(under_tool(worker, tool, rerun).unwrap_or_else(|nothing| nothing)),
        None => cuda::device_fault(tools?, worker, installed, attempt, rerun),
    }
}

/// An error is what there is to say where the tool named no fault.
fn under_tool(worker: &mut Worker, tool: &[String], rerun: Rerun) -> Result<Evidence, Evidence> {
    let name = tool.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let nothing = |what: String, text| Evidence { note: format!("a second run under {name} {what}"), text };
    let second = rerun(worker, &Wrapper { prefix: tool.to_vec(), ..Wrapper::default() })
        .map_err(|error| nothing(format!("did not start: {error:#}"), String::new()))?;
    let text = String::from_utf8_lossy(&second.output).into_owned();
    match read_tool_output(&text) {
        Some(finding) => Ok(Evidence { note: format!("{name}: {finding}"), text }),
        None => Err(match second.message.filter(|_| text.trim().is_empty()) {
            Some(why) => nothing(format!("printed nothing: {why}"), text),
            None => nothing("named no fault on the device; its output is in the log".to_owned(), text),
        }),
    }
}
