//! micromamba, mamba or conda as a solver, with the host's channels, mirrors and logins.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::solver::{Solved, Solver};
use crate::config::pins::{Ecosystem, PackageFile};
use crate::runtime::clients::{conda_install, conda_spec};
use crate::runtime::installer::Installer;

pub struct CondaSolver<'a> {
    pub installer: &'a Installer<'a>,
    /// The pin's package, which may name a channel.
    pub package: &'a str,
    pub work: &'a Path,
    pub what: &'a str,
}

/// A package of the solver's answer.
#[derive(Deserialize)]
struct FetchAction {
    channel: String,
    subdir: String,
    #[serde(rename = "fn")]
    file: String,
    sha256: Option<String>,
}

/// Where this host gets packages from.
#[derive(Default, Deserialize)]
#[serde(default)]
struct HostChannels {
    /// A URL for each platform of each channel.
    channels: Vec<String>,
    mirrored_channels: BTreeMap<String, Vec<String>>,
}

impl CondaSolver<'_> {
    /// The client, with a package cache that is empty, so that it has all to fetch.
    fn client(&self, packages: &Path) -> Result<Command> {
        let mut conda = self.installer.conda_client(packages)?;
        if let Some((channel, _)) = self.package.split_once("::") {
            let channels = [channel].into_iter().chain(self.installer.var("CONDA_CHANNELS"));
            conda.env("CONDA_CHANNELS", channels.collect::<Vec<_>>().join(","));
        }
        Ok(conda)
    }

    fn install(&self, packages: &Path) -> Result<Command> {
        let mut conda = self.client(packages)?;
        conda.args(conda_install(self.work)?);
        Ok(conda)
    }

    /// Nothing, where the client has no such command.
    fn settings(&self, command: &[&str]) -> HostChannels {
        let ask = || {
            let mut conda = self.client(&self.work.join("index")).ok()?;
            let reply = self.installer.succeed(conda.args(command).arg("--json"), self.work, &|| ()).ok()?;
            serde_json::from_slice(&reply).ok()
        };
        ask().unwrap_or_default()
    }
}

impl Solver for CondaSolver<'_> {
    fn solve(&self, package: &str, version: Option<&str>) -> Result<Vec<Solved>> {
        let (spec, mut conda) = (conda_spec(package, version), self.install(&self.work.join("index"))?);
        let _bar = self.installer.waiting(format!("solving {}", self.what));
        let output = self.installer.output(conda.args(["--dry-run", "--json", &spec]), self.work, &|| ())?;
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Some(actions) = reply.pointer("/actions/FETCH").filter(|_| output.status.success()) else {
            let why = complaint(&reply).map(|text| self.installer.masked(&text));
            bail!(
                "conda cannot solve {spec} (`micromamba search {package}` lists its versions): {}",
                why.unwrap_or_else(|| self.installer.last_words(&output))
            );
        };
        let solved = |it: &FetchAction| {
            let url = it.channel.trim_end_matches('/');
            let channel = channel_name(url.strip_suffix(&format!("/{}", it.subdir)).unwrap_or(url));
            let name = format!("{channel}/{}/{}", it.subdir, it.file);
            Solved::new(Ecosystem::Conda, name.trim_start_matches('/'), it.sha256.as_deref())
        };
        Vec::deserialize(actions)
            .context("conda's answer is of an unknown form")?
            .iter()
            .map(solved)
            .collect()
    }

    fn download(&self, files: &[&PackageFile], folder: &Path) -> Result<()> {
        let watch = self.installer.watch(format!("downloading {}", self.what), folder);
        let run = |conda: &mut Command| {
            self.installer.succeed(conda.arg("--download-only"), self.work, &watch).map(drop)
        };
        let host = HostChannels {
            channels: self.settings(&["info"]).channels,
            mirrored_channels: self.settings(&["config", "list", "mirrored_channels"]).mirrored_channels,
        };
        // A list of URLs needs neither an index nor the solver.
        let mut direct = Ok(());
        if let Some(urls) = files.iter().map(|file| host.url_of(file)).collect::<Option<Vec<_>>>() {
            let list = self.work.join("explicit.txt");
            fs::write(&list, format!("@EXPLICIT\n{}\n", urls.join("\n")))?;
            direct = run(self.install(folder)?.arg("--file").arg(list));
            if direct.is_ok() {
                return direct;
            }
        }
        // The client hides a login that is part of a channel's URL, and a channel may have another name here.
        let specs = files.iter().map(|it| format!("{}={}={}", it.name, it.version, it.build));
        let by_name = run(self.install(folder)?.arg("--no-deps").args(specs));
        by_name.or_else(|error| direct.and(Err(error))).context("conda failed")
    }
}

impl HostChannels {
    /// Only ever in a channel that the host or the pin names, whatever a lock says.
    fn url_of(&self, file: &PackageFile) -> Option<String> {
        let mut bases: Vec<&str> = self
            .channels
            .iter()
            .filter_map(|url| Some(url.trim_end_matches('/').rsplit_once('/')?.0))
            .collect();
        bases.dedup();
        let namesake = bases.iter().find(|base| channel_name(base) == file.channel);
        let base = *namesake.or(bases.first().filter(|_| bases.len() == 1))?;
        let mirror = self.mirrored_channels.get(&channel_name(base)).and_then(|urls| urls.first());
        let base = mirror.map_or(base, |url| url.trim_end_matches('/'));
        Some(format!("{base}/{}/{}", file.platform, file.file))
    }
}

/// A channel without its server, and without the folders and tokens that a mirror puts before it.
fn channel_name(channel: &str) -> String {
    let path =
        channel.split_once("://").map_or(channel, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
    let parts: Vec<&str> = path.split('/').collect();
    let kept = match parts[..] {
        [.., _, "label", _] => 3,
        ["t", _] => 0,
        _ => 1,
    };
    let is_plain = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    Some(&parts[parts.len() - kept..]).filter(|it| it.iter().all(is_plain)).unwrap_or_default().join("/")
}

/// Why a solve failed, wherever this client puts that.
fn complaint(reply: &Value) -> Option<String> {
    let list = |key: &str| reply[key].as_array().into_iter().flatten();
    let mut lines: Vec<&str> =
        list("solver_problems").chain([&reply["message"]]).filter_map(Value::as_str).collect();
    if lines.is_empty() {
        lines.extend(list("log_history").rev().find_map(|entry| entry["message"].as_str()));
    }
    let words: Vec<String> =
        lines.iter().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    (!words.is_empty()).then(|| words.join("; ").chars().take(1200).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channels_name_holds_nothing_of_its_mirror() {
        for (channel, name) in [
            ("forge", "forge"),
            ("forge/label/rc", "forge/label/rc"),
            ("https://me:secret@mirror.example/t/token/api/forge", "forge"),
            ("https://mirror.example/t/token", ""),
            ("http://127.0.0.1:8000", ""),
            ("file:///srv/my%20channel", ""),
        ] {
            assert_eq!(channel_name(channel), name);
        }
    }

    #[test]
    fn a_locked_package_comes_from_this_hosts_channel_of_its_name() {
        let file = PackageFile::parse(Ecosystem::Conda, "forge/noarch/a-1-0.conda").unwrap();
        let url = |channels: &[&str], mirror: Option<&str>| {
            let channels = channels.iter().flat_map(|it| [format!("{it}/linux-64"), format!("{it}/noarch")]);
            let mirrored_channels =
                mirror.map(|url| ("forge".into(), vec![url.into()])).into_iter().collect();
            let url = HostChannels { channels: channels.collect(), mirrored_channels }.url_of(&file)?;
            Some(url.strip_suffix("/noarch/a-1-0.conda").unwrap().to_owned())
        };
        assert_eq!(url(&["http://h/other", "http://h/forge"], None).unwrap(), "http://h/forge");
        assert_eq!(url(&["http://h/forge"], Some("http://m/f/")).unwrap(), "http://m/f");
        assert_eq!(url(&["http://m/remote"], None).unwrap(), "http://m/remote");
        assert_eq!(url(&["http://h/one", "http://h/two"], None), None);
    }
}
