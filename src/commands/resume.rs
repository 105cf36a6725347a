//! Starting a run's journal and folder, or taking up those of an unfinished run.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::options::Options;
use crate::model::exit::UsageError;
use crate::project::Project;
use crate::store::journal::Journal;
use crate::store::logs;
use crate::store::runs::new_id;

const FORMAT: u32 = 1;
/// More unfinished runs than this are forgotten, oldest first. Their folders stay.
const KEPT: usize = 20;

/// The first line of a journal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    format: u32,
    pub id: String,
    pub started: Timestamp,
    pub options: Options,
    pub out: PathBuf,
    matrix: PathBuf,
    /// The matrix's hash, the pins' and the commit.
    subject: [String; 3],
}

pub struct Session {
    pub head: Head,
    pub journal: Journal,
    pub resumed: bool,
}

fn subject(project: &Project) -> [String; 3] {
    // Without the mark for uncommitted changes, which the run's own tests may have made.
    let commit = project.git().commit.as_deref().and_then(|commit| commit.split('+').next());
    [project.matrix_key.clone(), project.pins.key(), commit.unwrap_or_default().to_owned()]
}

/// The journals of unfinished and running runs, newest first.
fn journals(project: &Project) -> Vec<(PathBuf, Option<Head>)> {
    let entries = fs::read_dir(project.state_dir.join("journals")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort_by(|one, other| other.cmp(one));
    let head = |path: &Path| {
        let line = BufReader::new(File::open(path).ok()?).lines().next()?.ok()?;
        serde_json::from_str::<Head>(&line).ok().filter(|head| head.format == FORMAT)
    };
    paths.into_iter().map(|path| (path.clone(), head(&path))).collect()
}

impl Session {
    pub fn open(project: &Project, options: &Options) -> Result<Self> {
        if options.resume
            && let Some(session) = Self::take_up(project, options)?
        {
            return Ok(session);
        }
        let id = new_id();
        let out = options.out.clone().unwrap_or_else(|| project.state_dir.join("runs").join(&id));
        let head = Head {
            format: FORMAT,
            started: Timestamp::now(),
            options: options.clone(),
            out: std::path::absolute(out)?,
            matrix: project.file.clone(),
            subject: subject(project),
            id,
        };
        let path = project.state_dir.join("journals").join(format!("{}.jsonl", head.id));
        let journal = Journal::claim(&path)?.context("another run has the same id")?;
        journal.append(&head).with_context(|| format!("cannot write the journal {}", path.display()))?;
        Ok(Self { head, journal, resumed: false })
    }

    /// The newest unfinished run that asked for the same tests; with none asked for, the newest of all.
    fn take_up(project: &Project, options: &Options) -> Result<Option<Self>> {
        let fits = |head: &Head| {
            head.matrix == project.file
                && (options.asks_the_same(&head.options) || options.asks_the_same(&Options::default()))
        };
        for (path, head) in journals(project) {
            let Some(mut head) = head.filter(fits) else { continue };
            let Some(journal) = Journal::claim(&path)? else { continue };
            let mut compared =
                ["matrix", "pin file", "commit"].into_iter().zip(subject(project)).zip(&head.subject);
            if let Some(((what, _), _)) = compared.find(|((_, now), then)| now != *then) {
                let id = &head.id;
                return Err(UsageError(format!(
                    "cannot resume run {id}: the {what} has changed since it began, so its results would not \
                     describe this one; run without --resume"
                ))
                .into());
            }
            let recorded = head.options.clone();
            head.options = Options {
                jobs: options.jobs.or(recorded.jobs),
                strict: options.strict || recorded.strict,
                read_only: options.read_only || recorded.read_only,
                ..recorded
            };
            if let Some(out) = &options.out {
                head.move_to(&std::path::absolute(out)?)?;
            }
            return Ok(Some(Self { head, journal, resumed: true }));
        }
        Ok(None)
    }

    /// For a run that could not begin.
    pub fn abandon(self) {
        if !self.resumed {
            let _ = fs::remove_file(&self.journal.path);
            let _ = fs::remove_dir(&self.head.out);
        }
    }

    /// Removes this journal, and those of older runs that this one has made pointless.
    pub fn close(self, project: &Project) {
        let _ = fs::remove_file(&self.journal.path);
        for (position, (path, head)) in journals(project).into_iter().enumerate() {
            let is_outdone = head.is_some_and(|head| {
                head.id < self.head.id
                    && head.matrix == self.head.matrix
                    && head.options.asks_the_same(&self.head.options)
            });
            if (is_outdone || position >= KEPT) && Journal::claim(&path).is_ok_and(|dead| dead.is_some()) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

impl Head {
    fn move_to(&mut self, out: &Path) -> Result<()> {
        let is_same = |old: PathBuf| out.canonicalize().is_ok_and(|new| new == old);
        if !self.out.canonicalize().is_ok_and(is_same) {
            logs::adopt(&self.out, out)?;
        }
        self.out = out.to_owned();
        Ok(())
    }
}
