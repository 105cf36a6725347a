//! Finds programs, and runs those that are not tests: git, a compiler, a package client.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use crate::model::case::Env;
use crate::model::text::{shell_line, span};

/// The absolute path of the program that a shell with `env` would run for `name`.
pub fn which(env: &Env, name: &str) -> Option<PathBuf> {
    which::which_in(name, env.get("PATH"), std::env::current_dir().unwrap_or_else(|_| "/".into())).ok()
}

/// Runs `command` with no input, and captures its output. At `limit` it is killed, and the error is `TimedOut`.
pub fn run_helper(command: &mut Command, limit: Duration) -> io::Result<Output> {
    let start = Instant::now();
    run_helper_until(command, || start.elapsed() > limit)?
        .ok_or_else(|| io::Error::new(ErrorKind::TimedOut, format!("it did not end within {}", span(limit))))
}

/// As [`run_helper`], but asks `stop` many times a second whether to kill it, and then gives `None`.
pub fn run_helper_until(command: &mut Command, stop: impl FnMut() -> bool) -> io::Result<Option<Output>> {
    let start = Instant::now();
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let output = capture(&mut child, stop);
    let _ = child.kill();
    let status = child.wait()?;
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    tracing::debug!("ran {} in {} ({status})", shell_line(&words), span(start.elapsed()));
    output
}

/// Does not wait for the pipes to close: a process that the child left behind may hold them open.
fn capture(child: &mut Child, mut stop: impl FnMut() -> bool) -> io::Result<Option<Output>> {
    let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut pipes = ends.map(|end| end.map(File::from));
    for pipe in pipes.iter().flatten() {
        fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    let mut captured = [Vec::new(), Vec::new()];
    loop {
        let status = child.try_wait()?;
        for (pipe, bytes) in pipes.iter_mut().zip(&mut captured) {
            // A pipe holds at most this much, and a flood must not put off the next `stop`.
            const MOST: usize = 1 << 20;
            match pipe.as_ref().map(|pipe| pipe.take(MOST as u64).read_to_end(bytes)) {
                Some(Ok(..MOST)) => *pipe = None,
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        if let Some(status) = status {
            let [stdout, stderr] = captured;
            return Ok(Some(Output { status, stdout, stderr }));
        }
        if stop() {
            return Ok(None);
        }
        let mut open: Vec<_> =
            pipes.iter().flatten().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        let milliseconds: u8 = if open.is_empty() { 1 } else { 50 };
        let _ = poll(&mut open, milliseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Duration) -> io::Result<Output> {
        run_helper(Command::new("/bin/sh").args(["-c", script]), limit)
    }

    #[test]
    fn both_streams_are_captured_whole() {
        let script = "head -c 3000000 /dev/zero; echo said >&2; cat; exit 3";
        let output = shell(script, Duration::from_secs(60)).unwrap();
        assert_eq!((output.stdout.len(), output.status.code()), (3_000_000, Some(3)));
        assert_eq!(output.stderr, b"said\n");
    }

    #[test]
    fn a_helper_that_hangs_is_killed() {
        let error = shell("exec sleep 600", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }

    #[test]
    fn a_process_left_behind_is_not_awaited() {
        let script = "(while echo >&2; do sleep 0.1; done) & echo done";
        assert_eq!(shell(script, Duration::from_secs(60)).unwrap().stdout, b"done\n");
    }

    #[test]
    fn only_a_program_on_the_given_path_is_found() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("sh"), "not executable").unwrap();
        let env = Env::from([("PATH".into(), format!("{}:/bin", folder.path().display()))]);
        assert_eq!(which(&env, "sh"), Some("/bin/sh".into()));
        assert_eq!(which(&Env::new(), "sh"), None);
    }
}
