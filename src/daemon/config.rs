//! The last good configuration, and noticing that its files have changed.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::project::Project;

/// Inode, size and time of change of the matrix and of the pins.
type ConfigStamp = [Option<(u64, u64, i64, i64)>; 2];

pub struct WatchedConfig {
    project: Arc<Project>,
    /// The files when they were last read; `None` to read them again.
    read: Option<ConfigStamp>,
    /// And when they were last looked at.
    seen: Option<ConfigStamp>,
}

impl WatchedConfig {
    pub fn new(project: Project) -> Self {
        Self { project: Arc::new(project), read: None, seen: None }
    }

    pub fn project(&self) -> Arc<Project> {
        Arc::clone(&self.project)
    }

    /// Reads the files if they changed. Half an edit may be valid, so a caller can wait until they are stable.
    pub fn reload(&mut self, wait_until_stable: bool) -> Option<Result<(), String>> {
        let stamp = [&self.project.file, &self.project.pins_file].map(|path| {
            path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        });
        let moving = self.seen.replace(stamp) != Some(stamp);
        if self.read == Some(stamp) || (wait_until_stable && moving) {
            return None;
        }
        // A bad matrix may wait for a file that is not watched yet, so it is read again and again.
        self.read = None;
        Some(match Project::load(Some(&self.project.file)) {
            Ok(project) => {
                if project.matrix_key != self.project.matrix_key
                    || project.pins.key() != self.project.pins.key()
                {
                    tracing::info!(event = "config-loaded", matrix = %project.file.display());
                }
                (self.project, self.read) = (Arc::new(project), Some(stamp));
                Ok(())
            }
            Err(error) => Err(format!("{error:#}\nThe last good configuration goes on.")),
        })
    }
}
