//! apt as a solver. It reads the host's sources, keys and logins, and writes only to a scratch folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use super::solver::{Solved, Solver};
use crate::config::pins::{Ecosystem, PackageFile};
use crate::runtime::installer::Installer;
use crate::runtime::parallel;

/// Read after the host's own settings. Its hooks would clean or refresh the host's caches.
const SETTINGS: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear AptCli::Hooks;
APT::Install-Recommends "false";
APT::Install-Suggests "false";
Acquire::ForceHash "SHA256";
Acquire::Languages "none";
Debug::NoLocking "true";
"#;

pub struct AptSolver<'a> {
    installer: &'a Installer<'a>,
    work: &'a Path,
    what: &'a str,
    /// Set once the host's lists have proved too old.
    own_lists: OnceLock<PathBuf>,
}

impl<'a> AptSolver<'a> {
    pub fn new(installer: &'a Installer<'a>, work: &'a Path, what: &'a str) -> Result<Self> {
        fs::create_dir_all(work.join("apt/archives/partial"))?;
        fs::write(work.join("apt/settings"), SETTINGS)?;
        // With nothing installed, the closure is the same on every host.
        fs::write(work.join("apt/status"), "")?;
        Ok(Self { installer, work, what, own_lists: OnceLock::new() })
    }

    fn apt_get(&self) -> Result<Command> {
        let (mut apt, own) = (self.installer.apt_client()?, self.work.join("apt"));
        apt.arg("-c").arg(own.join("settings")).env("LC_ALL", "C");
        let places = [
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache::archives", "archives"),
            ("Dir::Cache::pkgcache", "pkgcache.bin"),
            ("Dir::Log", "."),
        ];
        for (key, name) in places {
            apt.arg("-o").arg(format!("{key}={}", own.join(name).display()));
        }
        apt.args(["-o", "Dir::Cache::srcpkgcache="]);
        if let Some(lists) = self.own_lists.get() {
            apt.arg("-o").arg(format!("Dir::State::lists={}", lists.display()));
        }
        Ok(apt)
    }

    /// Tries the host's lists, and then fresh ones of its own.
    fn with_lists<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let first = attempt();
        let lists = self.work.join("apt/lists");
        if first.is_ok()
            || self.installer.cancel.check().is_err()
            || self.own_lists.set(lists.clone()).is_err()
        {
            return first;
        }
        fs::create_dir_all(lists.join("partial"))?;
        let _ = fs::remove_file(self.work.join("apt/pkgcache.bin"));
        // One broken source need not stop the rest.
        let updated = self.installer.output(self.apt_get()?.args(["update", "-qq"]), self.work, &|| ())?;
        attempt().map_err(|error| match updated.stderr.is_empty() {
            true => error,
            false => {
                anyhow::anyhow!("{error:#}; `apt-get update` said: {}", self.installer.last_words(&updated))
            }
        })
    }
}

impl Solver for AptSolver<'_> {
    fn solve(&self, package: &str, version: Option<&str>) -> Result<Vec<Solved>> {
        ensure!(
            !is_glibc(package),
            "{package} is part of glibc, which must be the host's own; drop this pin"
        );
        let spec = version.map_or_else(|| package.to_owned(), |version| format!("{package}={version}"));
        let _bar = self.installer.waiting(format!("solving {}", self.what));
        let solve = || {
            let mut apt = self.apt_get()?;
            // At -qq, apt does not say which dependency is unmet.
            apt.args(["install", "--print-uris", "--yes", "-q", &spec]);
            self.installer.succeed(&mut apt, self.work, &|| ())
        };
        let listing = self.with_lists(solve).with_context(|| {
            format!("apt-get cannot solve {spec} (`apt-cache madison {package}` lists its versions)")
        })?;
        read_listing(&String::from_utf8_lossy(&listing))
    }

    fn download(&self, files: &[&PackageFile], folder: &Path) -> Result<()> {
        let spec = |it: &&PackageFile| format!("{}:{}={}", it.name, it.platform, it.version);
        let specs: Vec<String> = files.iter().map(spec).collect();
        let watch = self.installer.watch(format!("downloading {}", self.what), folder);
        // apt keeps one connection to a server, so several run side by side.
        let share = |first| specs.iter().skip(first).step_by(parallel::DOWNLOADS).collect::<Vec<_>>();
        let shares: Vec<_> = (0..parallel::DOWNLOADS.min(specs.len())).map(share).collect();
        let download = || {
            // This builds the index that they all read, and names every package that is not in it.
            let mut check = self.apt_get()?;
            check.args(["download", "-qq", "--print-uris"]).args(&specs).current_dir(folder);
            self.installer.succeed(&mut check, self.work, &watch)?;
            parallel::try_map(&shares, shares.len(), |share| {
                let mut apt = self.apt_get()?;
                apt.args(["download", "-qq"]).args(share).current_dir(folder);
                self.installer.succeed(&mut apt, self.work, &watch)
            })
        };
        self.with_lists(download).map(drop).context("apt-get failed")
    }

    fn file_name(&self, saved_as: &str) -> String {
        decoded(saved_as)
    }
}

/// apt writes an epoch's colon as `%3a`.
fn decoded(name: &str) -> String {
    percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned()
}

/// Programs start with the host's dynamic loader, which works only with the glibc of its own build.
fn is_glibc(package: &str) -> bool {
    let name = package.split(':').next().unwrap_or(package);
    let is_for_this_host = name.starts_with("libc6-") && !name.ends_with("-cross");
    is_for_this_host
        || ["libc6", "libc-bin", "libc-dev-bin", "libc-devtools", "libc-l10n", "locales"].contains(&name)
}

/// Reads the lines `'URI' FILE SIZE SHA256:HASH` among apt's other output.
fn read_listing(text: &str) -> Result<Vec<Solved>> {
    let mut packages = Vec::new();
    for (_, rest) in text.lines().filter_map(|line| line.strip_prefix('\'')?.rsplit_once("' ")) {
        let words: Vec<&str> = rest.split_whitespace().collect();
        let sha256 = words.get(2).and_then(|hash| hash.strip_prefix("SHA256:"));
        packages.push(Solved::new(Ecosystem::Deb, &decoded(words.first().unwrap_or(&"")), sha256)?);
    }
    packages.retain(|it| !is_glibc(&it.file.name));
    Ok(packages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_every_package_but_glibcs() {
        let digest = "ab".repeat(32);
        let text = format!(
            "Reading package lists...\n  libc6 zlib1g\n\
             'http://h/libc6_2.36_amd64.deb' libc6_2.36_amd64.deb 9 SHA256:{digest}\n\
             'http://h/it's/z.deb' zlib1g_1%3a1.2+b1_amd64.deb 9 SHA256:{digest}\n\
             'file:/r/c.deb' libc6-arm64-cross_2_all.deb 9 \n"
        );
        let read: Vec<_> =
            read_listing(&text).unwrap().into_iter().map(|it| (it.file.file, it.sha256)).collect();
        let expected = [
            ("zlib1g_1:1.2+b1_amd64.deb".into(), Some(digest)),
            ("libc6-arm64-cross_2_all.deb".into(), None),
        ];
        assert_eq!(read, expected);
    }
}
