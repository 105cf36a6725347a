//! Finds and downloads the closure of a pin with `dependencies`, through its ecosystem's own client.
//!
//! Each ecosystem has a [`Solver`]. It is asked to solve only where no lock, and no earlier download, names the
//! packages.

mod apt;
mod conda;
mod solver;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::apt::AptSolver;
use self::conda::CondaSolver;
use self::solver::{Solved, Solver};
use super::cache::ARCHIVES;
use super::clients::files_in;
use super::installer::Installer;
use super::manifest::sha256_of;
use crate::config::pins::{Checksum, Ecosystem, PackageFile, Pin};
use crate::model::text::shell_word;

impl Installer<'_> {
    /// Each file of the closure, by its name in a lock. What the cache holds is not downloaded again.
    pub(super) fn closure(
        &self,
        pin: &Pin,
        ecosystem: Ecosystem,
        expected: Option<&Checksum>,
        work: &Path,
    ) -> Result<Vec<(String, PathBuf)>> {
        let (what, package, version) = (&pin.label(), pin.package(), pin.version.as_deref());
        let solver: Box<dyn Solver> = match ecosystem {
            Ecosystem::Conda => Box::new(CondaSolver { installer: self, package, work, what }),
            Ecosystem::Deb => Box::new(AptSolver::new(self, work, what)?),
        };
        let packages = match expected {
            Some(Checksum::Each(digests)) => listed(ecosystem, digests)?,
            _ => solver.solve(package, version)?,
        };
        ensure!(
            packages.iter().any(|it| it.file.is(package, version)),
            "the solver chose other packages for {package}, which may be a virtual one; pin one of {}",
            packages.iter().rev().take(5).map(|it| &*it.file.name).collect::<Vec<_>>().join(", ")
        );
        let cached = |it: &Solved| {
            let (digest, path) =
                it.sha256.as_ref().map(|digest| (digest, self.cache.path(ARCHIVES, digest)))?;
            (sha256_of(&path).ok()? == *digest).then_some(path)
        };
        let found: Vec<_> = packages.iter().map(|it| (it, cached(it))).collect();
        let missing: Vec<_> =
            found.iter().filter(|(_, path)| path.is_none()).map(|(it, _)| &it.file).collect();
        let folder = work.join("packages");
        if !missing.is_empty() {
            std::fs::create_dir(&folder)?;
            solver.download(&missing, &folder).map_err(|error| match expected {
                Some(_) => error.context(format!(
                    "its packages cannot all be downloaded; if the mirror has dropped one, \
                     `ci-orch pins lock --update {}` chooses anew",
                    shell_word(&pin.name)
                )),
                None => error,
            })?;
        }
        let named =
            |path: PathBuf| (solver.file_name(&path.file_name().unwrap_or_default().to_string_lossy()), path);
        let mut downloaded: BTreeMap<_, _> = files_in(&folder).map(named).collect();
        let mut files = Vec::new();
        for (Solved { file, sha256 }, path) in found {
            let path = path.or_else(|| downloaded.remove(&file.file));
            let path = path.with_context(|| format!("the client succeeded, but left no {}", file.file))?;
            ensure!(
                expected.is_some() || sha256.is_none() || *sha256 == Some(sha256_of(&path)?),
                "{file} lacks the sha256 that its index gives; the mirror may be in the middle of an update, so try again"
            );
            files.push((file.to_string(), path));
        }
        // In the order of a lock, so that locking makes no new prefix.
        files.sort();
        Ok(files)
    }
}

fn listed(ecosystem: Ecosystem, digests: &BTreeMap<String, String>) -> Result<Vec<Solved>> {
    let solved = |(name, digest): (&String, &String)| {
        let file =
            PackageFile::parse(ecosystem, name).with_context(|| format!("{name:?} is not a package"))?;
        Ok(Solved { file, sha256: Some(digest.clone()) })
    };
    digests.iter().map(solved).collect()
}
