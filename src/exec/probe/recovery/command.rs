//! Starts the `recover` command. It runs outside the sandbox, in which `sudo` would not work, and which would end
//! any service that the command starts.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::backend::Device;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::process::ExecContext;
use crate::model::cut::HeadAndTail;
use crate::model::recovery::RecoveryCommand;
use crate::model::secrets::is_secret;
use crate::model::text::{shell_line, span};
use crate::sandbox::signal_name;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// How long each signal has to end it.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(15);
/// The bytes that are kept of each end of its output.
const KEPT: u64 = 256 << 10;

/// `None` for a backend without one.
pub fn run(
    context: &ExecContext<'_>,
    installed: &InstalledBackend,
    device: Option<&Device>,
) -> Option<RecoveryCommand> {
    let (project, backend, id) =
        (context.project, &installed.backend, device.map_or("", |device| &device.id));
    let argv: Vec<String> =
        backend.recover.as_ref()?.argv().iter().map(|it| it.replace("${device.id}", id)).collect();
    let mut env = installed.env(project, device);
    env.retain(|name, value| !is_secret(name, value, &project.env) && project.secrets.mask(value) == **value);
    env.insert("PWD".into(), project.dir.display().to_string());
    let identity = device.and_then(|device| installed.known_devices.identity(device));
    env.extend(identity.map(|identity| ("CI_ORCH_DEVICE_IDENTITY".to_owned(), identity)));
    let mut command = Command::new(argv.first()?);
    command.args(&argv[1..]).env_clear().envs(env).current_dir(&project.dir);

    let (start, limit) = (Instant::now(), backend.recover_timeout.map_or(DEFAULT_TIMEOUT, |span| span.0));
    let ran = tempfile::tempfile().and_then(|mut output| {
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let end = supervise(&mut command, || match context.cancel.signal() {
            Some(_) => Some("stopped by a signal".to_owned()),
            None => (start.elapsed() > limit).then(|| format!("timed out after {}", span(limit))),
        })?;
        Ok((end, head_and_tail(&mut output).unwrap_or_default()))
    });
    let (end, output) =
        ran.unwrap_or_else(|error| (format!("cannot start {}: {error}", argv[0]), Vec::new()));
    Some(RecoveryCommand {
        line: shell_line(&argv),
        end,
        duration_ms: u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX),
        log: context.evidence.write_log(&[&backend.name, "recover", id], output),
    })
}

/// Runs `command` until it ends or `stop` gives a reason, and says how it ended.
fn supervise(command: &mut Command, stop: impl Fn() -> Option<String>) -> io::Result<String> {
    // If ci-orch is killed, its locks go, so the command must go too. This shell then sees its input close.
    let mut watcher = Command::new("/bin/sh");
    watcher.args(["-c", "trap '' TERM; read -r _; kill -s KILL 0"]).env_clear().process_group(0);
    let mut watcher = watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let group = Pid::from_raw(watcher.id().cast_signed());
    let end = command.process_group(group.as_raw()).spawn().and_then(|mut child| {
        loop {
            if let Some(status) = child.try_wait()? {
                let died = || format!("killed by {}", signal_name(status.signal().unwrap_or_default()));
                return Ok(status.code().map_or_else(died, |code| format!("exit code {code}")));
            }
            if let Some(why) = stop() {
                end_group(group, &mut child);
                return Ok(why);
            }
            std::thread::sleep(POLL);
        }
    });
    let _ = watcher.kill();
    let _ = watcher.wait();
    end
}

/// SIGTERM comes first, since `sudo` can pass that on. A process that is stuck in the driver is not waited for.
fn end_group(group: Pid, child: &mut Child) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (_, start) = (killpg(group, signal), Instant::now());
        while matches!(child.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
    }
}

fn head_and_tail(file: &mut File) -> io::Result<Vec<u8>> {
    let (mut kept, length) = (HeadAndTail::new(KEPT as usize), file.metadata()?.len());
    let tail = length.saturating_sub(KEPT).max(KEPT);
    for start in [0, tail].into_iter().filter(|start| *start < length) {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.take(KEPT).read_to_end(&mut bytes)?;
        kept.skip(start.saturating_sub(kept.total()));
        kept.push(&bytes);
    }
    Ok(kept.finish())
}
