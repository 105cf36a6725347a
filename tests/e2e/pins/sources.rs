//! GitHub releases, the real package clients on local repositories, and the host's own files.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::packing::{deb, sha256, tar, tgz, zip, zstd};
use super::server::{Server, reply};
use super::{install, installed, prefix, project};
use crate::support::{Project, outside_data, wait_for};

/// The assets of intel/llvm's dependencies, by repository. Each holds a file named after it.
const RELEASES: [(&str, &[&str]); 6] = [
    ("compute-runtime", &["icd.deb", "gmm.deb", "icd-dbgsym.ddeb", "ww.sum"]),
    ("intel-graphics-compiler", &["igc.deb"]),
    ("cm-compiler", &["cm-u18.04.deb", "cm-u20.04.deb"]),
    ("level-zero", &["ze+u22.04_amd64.deb", "ze+u24.04_amd64.deb"]),
    ("oneTBB", &["tbb-lin.tgz", "tbb-mac.tgz"]),
    ("llvm", &["oclcpuexp-1.tar.gz", "fpgaemu-1.tar.gz", "win-oclcpuexp-1.zip"]),
];

fn github() -> Server {
    Server::start(|request| match request.path.split('/').collect::<Vec<_>>()[..] {
        ["", "repos", _, repo, "releases", "tags", tag] if tag != "absent" => {
            let url = |name| format!("http://{}/files/{name}", request.header("host").unwrap());
            let names = RELEASES.iter().find(|(name, _)| *name == repo).unwrap().1;
            let assets: Vec<_> =
                names.iter().map(|it| json!({"name": it, "browser_download_url": url(it)})).collect();
            reply(200, "", json!({"assets": assets}).to_string().as_bytes())
        }
        ["", "files", name] if name.ends_with("deb") => {
            reply(200, "", &deb(&[(&format!("./usr/lib/{name}"), b"")]))
        }
        ["", "files", name] if name.starts_with("tbb") => {
            reply(200, "", &tgz(&[(&format!("oneapi-tbb-1/lib/intel64/gcc4.8/{name}"), b"")]))
        }
        ["", "files", name] | ["", _, _, "releases", "download", _, name] => {
            reply(200, "", &tgz(&[(&format!("x64/{name}"), b""), ("clbltfnshared.rtl", b"")]))
        }
        _ => reply(404, "", b"{}"),
    })
}

#[test]
fn a_release_resolves_to_its_assets_and_the_token_goes_to_the_api_alone() {
    let server = github();
    let page = |repo| format!("{}/intel/{repo}/releases/tag/v1", server.url);
    let link = format!("{}/intel/llvm/releases/download/v1/oclcpuexp-1.tar.gz", server.url);
    let mut pins = json!({
        "compute_runtime": {"github_tag": "v1", "url": page("compute-runtime"), "root": "{DEPS_ROOT}/gpu"},
        "cm": {"github_tag": "v1", "url": page("cm-compiler")},
        "mine": {"url": page("level-zero"), "assets": ["*u22*"]},
        "oclcpu": {"github_tag": "v1", "url": link},
    });
    let with = |pins: &Value| {
        project(pins).with_env("GITHUB_API_URL", &server.url).with_env("GITHUB_TOKEN", "t0ken")
    };
    let project = with(&pins);
    let prefix = prefix(&project);
    let mut debs: Vec<_> =
        fs::read_dir(prefix.join("usr/lib")).unwrap().map(|it| it.unwrap().file_name()).collect();
    debs.sort();
    assert_eq!(debs, ["cm-u20.04.deb", "gmm.deb", "icd.deb", "ze+u22.04_amd64.deb"]);
    assert!(prefix.join("x64/oclcpuexp-1.tar.gz").exists());
    for request in server.requests() {
        assert_eq!(
            request.header("authorization").is_some(),
            request.path.starts_with("/repos/"),
            "{request:?}"
        );
    }
    project.ci(&["pins", "lock"]).exits(0);
    assert!(project.read("dependencies.json").contains("\"gmm.deb\": \""));
    install(&project).exits(0);

    pins["mine"]["assets"] = json!(["*.rpm"]);
    install(&with(&pins)).exits(4).says("no asset matches *.rpm").says("ze+u24.04_amd64.deb");
    pins["cm"]["github_tag"] = "absent".into();
    install(&with(&pins)).exits(4).says("has no release `absent`");
}

#[test]
fn intel_llvms_own_files_install_unchanged() {
    let Some(folder) = outside_data("dependencies") else { return };
    let server = github();
    let index: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("index.json")).unwrap()).unwrap();
    assert_eq!(index.len(), 9);
    let expected = [
        ("compute_runtime", "usr/lib/icd.deb"),
        ("igc", "usr/lib/igc.deb"),
        ("cm", "usr/lib/cm-u20.04.deb"),
        ("level_zero", "usr/lib/ze+u24.04_amd64.deb"),
        ("tbb", "lib/intel64/gcc4.8/tbb-lin.tgz"),
        ("oclcpu", "x64/oclcpuexp-1.tar.gz"),
        ("fpgaemu", "x64/fpgaemu-1.tar.gz"),
        ("fpga", "bin/aoc"),
    ];
    for file in index.iter().map(|item| folder.join(item["file"].as_str().unwrap())) {
        let pins = serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["linux"].take();
        let used: Vec<_> = expected.iter().filter(|(name, _)| pins.get(name).is_some()).collect();
        let matrix = |names: Value| {
            format!(
                "version: 1\npins: {}\nbackends:\n  all: {{kind: custom, runtimes: {names}}}\n",
                json!(file)
            )
        };
        let project = Project::new(&matrix(used.iter().map(|it| it.0).collect()));
        project.write("comp/oclfpga/linux/bin/aoc", "");
        let root = project.dir.clone();
        let project = project.with_env("GITHUB_API_URL", &server.url).with_env("ARCHIVE_ROOT", root);
        install(&project).exits(0);
        for (_, path) in used {
            assert!(prefix(&project).join(path).exists(), "{}: {path}", file.display());
        }
        if pins.get("igc_dev").is_some() {
            install(project.write("matrix.yaml", matrix(json!(["igc_dev"]))))
                .exits(4)
                .says("Actions artifact");
        }
    }
}

#[test]
fn an_entry_that_cannot_be_installed_fails_only_its_backend() {
    let project = project(&json!({"good": {"url": "a.tgz"}, "bad": {"version": "1"}}));
    let backends = "{a: {kind: custom, runtimes: [good]}, b: {kind: custom, runtimes: [bad]}}";
    project.write("a.tgz", tgz(&[("lib/a", b"")]));
    project.write(
        "matrix.yaml",
        format!("version: 1\nbackends: {backends}\nsuites: {{s: {{kind: commands, tests: {{t: 'true'}}}}}}"),
    );
    project.run(&["--backend", "a"]).exits(0);
    let ran = project.run(&[]).exits(4).says("no source");
    assert_eq!([&ran.backend("a")["status"], &ran.backend("b")["status"]], ["ok", "unavailable"]);
}

#[test]
fn pip_gives_a_wheel() {
    let project = project(&json!({"acme": {"pypi": "acme-rt", "version": "1.0"}}));
    let wheel = zip(&[
        ("acme_rt-1.0.data/data/lib/a", b"wheel"),
        (
            "acme_rt-1.0.dist-info/METADATA",
            b"Metadata-Version: 2.1\nName: acme-rt\nVersion: 1.0\nRequires-Dist: more\n",
        ),
        ("acme_rt-1.0.dist-info/WHEEL", b"Wheel-Version: 1.0\nTag: py3-none-any\n"),
    ]);
    let wheels = project.path("wheels");
    let project = project.with_env("PIP_NO_INDEX", "1").with_env("PIP_FIND_LINKS", wheels);
    install(&project).exits(4).says("pip cannot download acme-rt 1.0").says("No matching distribution");
    assert_eq!(installed(project.write("wheels/acme_rt-1.0-py3-none-any.whl", wheel), "lib/a"), "wheel");
}

#[test]
fn apt_gives_a_package_that_is_never_installed() {
    let package = deb(&[("./usr/lib/a", b"deb")]);
    let index = format!(
        "Package: acme\nVersion: 1:2.0-1\nArchitecture: all\nFilename: acme.deb\nSize: {}\nSHA256: {}\n",
        package.len(),
        sha256(&package)
    );
    let server = Server::start(move |request| match request.path.rsplit('/').next() {
        Some("Packages") => reply(200, "", index.as_bytes()),
        Some("acme.deb") => reply(200, "", &package),
        _ => reply(404, "", b""),
    });
    let project = project(&json!({"acme": {"deb": "acme", "version": "1:2.0-1"}}));
    let config = project.path("apt.conf");
    project
        .write("apt.conf", format!("Dir \"{}\";\nAcquire::http::Proxy \"DIRECT\";\n", project.dir.display()))
        .write("etc/apt/sources.list", format!("deb [trusted=yes] {} ./\n", server.url))
        .write("var/lib/dpkg/status", "");
    for folder in ["var/lib/apt/lists/partial", "var/cache/apt/archives/partial"] {
        fs::create_dir_all(project.path(folder)).unwrap();
    }
    let project = project.with_env("APT_CONFIG", &config);
    install(&project).exits(4).says("apt-get update");
    crate::support::must(std::process::Command::new("apt-get").arg("update").env("APT_CONFIG", config));
    assert_eq!(installed(&project, "usr/lib/a"), "deb");
}

#[test]
fn conda_gives_a_package_with_its_placeholder_filled() {
    let mut record = json!({"name": "acme", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"});
    let content = b"/placeholder/lib/a.so";
    let file = json!({"_path": "etc/a.icd", "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": "/placeholder",
        "size_in_bytes": content.len(), "sha256": sha256(content)});
    let (index, paths) = (record.to_string(), json!({"paths": [file], "paths_version": 1}).to_string());
    let info = tar(&[("info/index.json", index.as_bytes()), ("info/paths.json", paths.as_bytes())]);
    let package = zip(&[
        ("metadata.json", br#"{"conda_pkg_format_version": 2}"#),
        ("info-acme-1.0-0.tar.zst", &zstd(&info)),
        ("pkg-acme-1.0-0.tar.zst", &zstd(&tar(&[("etc/a.icd", content)]))),
    ]);
    (record["sha256"], record["size"]) = (sha256(&package).into(), package.len().into());

    let project = project(&json!({"acme": {"conda": "acme", "version": "1.0"}}));
    let repodata = json!({"packages": {}, "packages.conda": {"acme-1.0-0.conda": record}}).to_string();
    project.write("channel/noarch/repodata.json", repodata).write("channel/noarch/acme-1.0-0.conda", package);
    let (channel, home) = (format!("file://{}", project.path("channel").display()), project.beside("mamba"));
    let project = project.with_env("CONDA_CHANNELS", channel).with_env("MAMBA_ROOT_PREFIX", home);
    assert_eq!(installed(&project, "etc/a.icd"), format!("{}/lib/a.so", prefix(&project).display()));
    assert!(!prefix(&project).join("info").exists());
}

#[test]
fn a_missing_client_is_named_with_the_mend() {
    for (source, words) in [("pypi", "python3-pip"), ("deb", "needs apt-get"), ("conda", "needs micromamba")]
    {
        let project = project(&json!({"acme": {source: "acme", "version": "1"}}));
        install(&project.with_env("PATH", "/nonexistent")).exits(4).says(words);
    }
}

#[test]
fn a_root_is_used_in_place_and_merges_without_being_written() {
    let root = json!({"root": "{SDK}/acme"});
    install(&project(&json!({"sdk": root}))).exits(4).says("set SDK");
    let sdk = Project::empty();
    sdk.write("acme/lib/a", "host").write("acme/bin/tool", "host");
    assert_eq!(prefix(&project(&json!({"sdk": root})).with_env("SDK", &sdk.dir)), sdk.path("acme"));

    let project = project(&json!({"sdk": root, "b": {"url": "b.tgz"}})).with_env("SDK", &sdk.dir);
    project.write("b.tgz", tgz(&[("lib/b", b"pinned")]));
    assert_eq!(
        ["lib/a", "bin/tool", "lib/b"].map(|file| installed(&project, file)),
        ["host", "host", "pinned"]
    );
    assert!(!sdk.path("acme/lib/b").exists());
}

#[test]
fn an_actions_artifact_is_fetched_with_the_token_which_its_storage_never_sees() {
    let storage = Server::start(|_| reply(200, "", &zip(&[("cc.deb", &deb(&[("./usr/lib/cc", b"dev")]))])));
    let moved = format!("location: {}/blob\r\n", storage.url);
    let api = Server::start(move |request| match request.header("authorization") {
        Some("Bearer t0ken") if request.path.contains("/77/") => reply(302, &moved, b""),
        _ => reply(410, "", b""),
    });
    let with = |server: &Server, id: u32| {
        let url = format!("{}/repos/acme/cc/actions/artifacts/{id}/zip", server.url);
        let project = project(&json!({"igc_dev": {"github_tag": "dev-1a2b", "url": url}}));
        project.with_env("GITHUB_API_URL", &api.url).with_env("GITHUB_TOKEN", "t0ken")
    };
    assert_eq!(installed(&with(&api, 77), "usr/lib/cc"), "dev");
    install(&with(&api, 76)).exits(4).says("410").says("expires");
    install(&with(&storage, 77)).exits(0);
    assert!(storage.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn pins_download_side_by_side() {
    // Each server answers only once the other has been asked.
    let asked = Arc::new(AtomicUsize::new(0));
    let servers = ["lib/a", "lib/b"].map(|file| {
        let asked = Arc::clone(&asked);
        Server::start(move |_| {
            asked.fetch_add(1, Ordering::SeqCst);
            wait_for("the other download", || asked.load(Ordering::SeqCst) > 1);
            reply(200, "", &tgz(&[(file, b"")]))
        })
    });
    install(&project(&json!({"a": {"url": servers[0].url}, "b": {"url": servers[1].url}}))).exits(0);
    assert_eq!(asked.load(Ordering::SeqCst), 2);
}
