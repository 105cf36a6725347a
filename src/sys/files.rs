//! Files that several processes share.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::Cancel;

/// Replaces `path`, in a folder that exists, with all that `fill` writes, or leaves it as it was.
///
/// An existing file keeps its mode, and a new one obeys the umask. A link is replaced, not followed.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Some(old) = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file) {
        // Some filesystems have no modes to set.
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    let mut sink = BufWriter::with_capacity(64 << 10, draft.as_file());
    fill(&mut sink)?;
    sink.flush()?;
    drop(sink);
    draft.persist(path).map_err(|failed| failed.error)?;
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Locks `file` until it is closed, which the kernel does when its holder dies.
///
/// Calls `on_wait` once if it has to wait. Fails with [`Cancelled`](super::Cancelled) or an I/O error.
pub fn wait_for_lock(file: &File, mode: LockMode, cancel: &Cancel, on_wait: impl FnOnce()) -> Result<()> {
    let mut on_wait = Some(on_wait);
    loop {
        let attempt = match mode {
            LockMode::Shared => file.try_lock_shared(),
            LockMode::Exclusive => file.try_lock(),
        };
        match attempt {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        if let Some(on_wait) = on_wait.take() {
            on_wait();
        }
        cancel.sleep(Duration::from_millis(25))?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Cancelled;

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all_and_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let (path, plain) = (folder.path().join("file"), folder.path().join("plain"));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        write_atomically(&path, |sink| Ok(sink.write_all(b"old")?)).unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&path), mode(&plain));

        fs::set_permissions(&path, Permissions::from_mode(0o750)).unwrap();
        let half = write_atomically(&path, |sink| {
            sink.write_all(&[0; 100_000])?;
            anyhow::bail!("the disk is full")
        });
        assert!(half.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        write_atomically(&path, |sink| Ok(sink.write_all(b"new")?)).unwrap();
        assert_eq!((fs::read(&path).unwrap(), mode(&path)), (b"new".to_vec(), 0o750));
    }

    #[test]
    fn a_lock_is_awaited_until_it_is_free_or_the_wait_is_cancelled() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (holder, other, cancel) = (file.reopen().unwrap(), file.reopen().unwrap(), Cancel::new());
        wait_for_lock(&holder, LockMode::Shared, &cancel, || panic!("it is free")).unwrap();
        let child = cancel.child();
        let stopped = wait_for_lock(&other, LockMode::Exclusive, &child, || child.cancel(2));
        assert!(stopped.unwrap_err().is::<Cancelled>());
        wait_for_lock(&other, LockMode::Exclusive, &cancel, || drop(holder)).unwrap();
    }
}
