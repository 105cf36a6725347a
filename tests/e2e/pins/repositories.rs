//! A conda channel and a Debian repository on loopback, for the real clients.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};

use super::packing::{Files, deb, sha256, tar, zip, zstd};
use super::server::{Server, reply};
use crate::support::Project;

/// Where a conda package was built. Files that hold it are marked for conda to rewrite.
pub fn placeholder() -> String {
    format!("/build/{}", "placehold_".repeat(24))
}

#[derive(Default)]
struct Content {
    files: BTreeMap<String, Vec<u8>>,
    conda_index: Map<String, Value>,
    deb_index: String,
}

/// Serves its files by name, in whatever folder they are asked for.
pub struct Repository {
    pub server: Server,
    content: Arc<Mutex<Content>>,
}

impl Repository {
    pub fn start() -> Self {
        let content = Arc::<Mutex<Content>>::default();
        let served = Arc::clone(&content);
        let server = Server::start(move |request| {
            let content = served.lock().unwrap();
            let index = |packages| json!({"packages": {}, "packages.conda": packages}).to_string();
            match request.path.rsplit_once('/').unwrap_or_default() {
                (folder, "repodata.json") if folder.ends_with("noarch") => {
                    reply(200, "", index(content.conda_index.clone()).as_bytes())
                }
                (_, "repodata.json") => reply(200, "", index(Map::new()).as_bytes()),
                (_, "Packages") => reply(200, "", content.deb_index.as_bytes()),
                (_, name) => {
                    content.files.get(name).map_or_else(|| reply(404, "", b""), |it| reply(200, "", it))
                }
            }
        });
        Self { server, content }
    }

    pub fn conda(&self, name: &str, version: &str, depends: &[&str], files: &Files<'_>) -> &Self {
        let mut record = json!({"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends, "subdir": "noarch"});
        let (own, info): (Vec<_>, Vec<_>) =
            files.iter().copied().partition(|(path, _)| !path.starts_with("info/"));
        let listed = |(path, content): &(&str, &[u8])| {
            let mut entry = json!({"_path": path, "path_type": "hardlink", "size_in_bytes": content.len(), "sha256": sha256(content)});
            if String::from_utf8_lossy(content).contains(&placeholder()) {
                entry["prefix_placeholder"] = placeholder().into();
                entry["file_mode"] = if content.contains(&0) { "binary" } else { "text" }.into();
            }
            entry
        };
        let paths =
            json!({"paths": own.iter().map(listed).collect::<Vec<_>>(), "paths_version": 1}).to_string();
        let (index, stem) = (record.to_string(), format!("{name}-{version}-0"));
        let described = [("info/index.json", index.as_bytes()), ("info/paths.json", paths.as_bytes())];
        let package = zip(&[
            ("metadata.json", br#"{"conda_pkg_format_version": 2}"#),
            (&format!("info-{stem}.tar.zst"), &zstd(&tar(&[&described[..], &info].concat()))),
            (&format!("pkg-{stem}.tar.zst"), &zstd(&tar(&own))),
        ]);
        (record["sha256"], record["size"]) = (sha256(&package).into(), package.len().into());
        let mut content = self.content.lock().unwrap();
        content.conda_index.insert(format!("{stem}.conda"), record);
        content.files.insert(format!("{stem}.conda"), package);
        self
    }

    /// `fields` are more lines of its entry in the index, each with its line end.
    pub fn deb(&self, name: &str, version: &str, fields: &str, files: &Files<'_>) -> &Self {
        let (package, file) = (deb(files), format!("{name}-{}.deb", version.replace(':', "-")));
        let mut content = self.content.lock().unwrap();
        content.deb_index += &format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\n{fields}Filename: {file}\nSize: {}\nSHA256: {}\n\n",
            package.len(),
            sha256(&package)
        );
        content.files.insert(file, package);
        self
    }

    /// Changes a file, or with `None` drops it, and leaves the index as it was.
    pub fn replace(&self, file: &str, by: Option<Vec<u8>>) {
        let files = &mut self.content.lock().unwrap().files;
        assert!(files.remove(file).is_some());
        files.extend(by.map(|content| (file.to_owned(), content)));
    }

    pub fn asked_for(&self, part: &str) -> usize {
        self.server.requests().iter().filter(|request| request.path.contains(part)).count()
    }

    /// Makes this the only source of packages on the host of `project`. apt's lists are left empty.
    pub fn serve(&self, project: Project) -> Project {
        let (host, url) = (project.beside("host"), &self.server.url);
        for folder in ["etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt"] {
            fs::create_dir_all(host.join(folder)).unwrap();
        }
        let hook = format!("APT::Update::Post-Invoke {{\"touch {}/var/hook-ran\";}};", host.display());
        let settings = format!("Dir \"{}\";\nAcquire::http::Proxy \"DIRECT\";\n{hook}\n", host.display());
        fs::write(host.join("apt.conf"), settings).unwrap();
        fs::write(host.join("etc/apt/sources.list"), format!("deb [trusted=yes] {url} ./\n")).unwrap();
        fs::write(host.join("condarc"), format!("channels: ['{url}/mirror/forge']\n")).unwrap();
        project
            .with_env("APT_CONFIG", host.join("apt.conf"))
            .with_env("CONDARC", host.join("condarc"))
            .with_env("MAMBA_ROOT_PREFIX", host.join("mamba"))
            .with_env("HOME", host.join("home"))
            .with_env("no_proxy", "127.0.0.1")
    }
}
