//! Explains a fault on the device by a second run under a tool. It can add evidence, and nothing else:
//! such tools have been seen to make a failing test pass.

mod rerun;
mod vendor;

use self::rerun::{Rerun, ToolFinding, under_tool};
pub use self::vendor::find_program;
use super::installed_backend::InstalledBackend;
use super::process::Worker;
use crate::backend::support_for;
use crate::model::attempt::Attempt;
use crate::model::outcome::Status;

/// Quick where there is nothing to explain, so it can be called for every attempt that did not pass.
pub fn explain(
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<ToolFinding> {
    let tools = support_for(installed.backend.kind).fault_tools();
    match installed.backend.diagnose.as_deref() {
        Some([]) => None,
        None | Some(_) if attempt.status == Status::Timeout => {
            vendor::hung_kernel(tools?, worker, installed, attempt, rerun)
        }
        Some(tool) => Some(under_tool(worker, tool, rerun).unwrap_or_else(|nothing| nothing)),
        None => vendor::device_fault(tools?, worker, installed, attempt, rerun),
    }
}
