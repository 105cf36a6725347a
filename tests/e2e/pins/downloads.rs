//! Servers that refuse, stumble and change their minds.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::packing::{bulky, sha256};
use super::server::{Server, cut, ranged, reply};
use super::{cached, install, installed, project, set_pins};
use crate::support::{Project, must, wait_for};

fn from(server: &Server) -> Project {
    project(&json!({"acme": {"version": "1", "url": format!("{}/acme-{{version}}.tgz", server.url)}}))
}

#[test]
fn a_refusal_is_clear_and_leaves_nothing_and_blames_no_backend() {
    for (status, words) in [(403, "403 Forbidden"), (404, "404 Not Found")] {
        let server = Server::start(move |_| reply(status, "", b"no"));
        let project = from(&server);
        let ran = project.run(&[]).exits(4).says(words).says("/acme-1.tgz");
        assert_eq!(ran.backend("acme")["status"], "unavailable");
        assert_eq!(server.requests().len(), 1);
        assert_eq!(cached(&project, "prefixes") + cached(&project, "archives"), 0);
        assert_eq!(project.ci(&["quarantine", "list", "--json"]).json(), json!([]));
    }
}

#[test]
fn verbose_tells_of_requests_and_of_the_cache_and_of_no_secret() {
    let server = Server::start(|it| reply(if it.number == 0 { 503 } else { 200 }, "", &bulky("1")));
    let url =
        format!("{}/in-sesame/acme.tgz?sig=query-sesame", server.url.replace("//", "//me:login-sesame@"));
    let project = project(&json!({"acme": {"version": "1", "url": url}})).with_env("AREA_KEY", "in-sesame");
    let cold =
        project.ci(&["-v", "pins", "install"]).exits(0).says("/***/acme.tgz: 503").says("trying again");
    assert!(!cold.text().contains("sesame") && !cold.stdout.contains("debug:"), "{}", cold.text());
    let warm = project.ci(&["pins", "install", "--verbose"]).exits(0).says(", of [acme 1]");
    assert!(!warm.text().contains("GET") && !install(&project).text().contains("debug:"));
}

#[test]
fn a_warm_cache_needs_no_network() {
    let server =
        Server::start(|it| if it.number == 0 { reply(200, "", &bulky("1")) } else { reply(404, "", b"") });
    let project = from(&server);
    project.run(&[]).exits(0);
    project.run(&[]).exits(0);
    project.ci(&["pins", "lock"]).exits(0);
    project.run(&[]).exits(0);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_download_outlasts_errors_and_resumes_where_it_was_cut() {
    let server = Server::start(|it| match it.number {
        0 => reply(503, "retry-after: 0\r\n", b""),
        1 => Vec::new(),
        _ => cut(ranged(it, "1", &bulky("1")), 20_000),
    });
    assert_eq!(installed(&from(&server), "lib/version"), "1");
    let starts: Vec<_> = server.requests().iter().filter_map(|it| it.from()).collect();
    assert!(starts.len() == 5 && starts.is_sorted(), "{starts:?}");
}

#[test]
fn a_cut_download_installs_nothing_and_the_next_run_takes_it_up() {
    let fixed = Arc::new(AtomicBool::new(false));
    let is_fixed = Arc::clone(&fixed);
    let server = Server::start(move |it| match is_fixed.load(SeqCst) {
        true => ranged(it, "1", &bulky("1")),
        false => cut(reply(200, "etag: \"1\"\r\n", &bulky("1")), 50_000),
    });
    let project = from(&server);
    install(&project).exits(4).says("cut short").says("gave up after 5 tries");
    assert_eq!(cached(&project, "prefixes"), 0);
    fixed.store(true, SeqCst);
    assert_eq!(installed(&project, "lib/version"), "1");
    assert!(server.requests().last().unwrap().from() > Some(40_000));
}

#[test]
fn a_file_that_changes_midway_is_fetched_whole() {
    let server = Server::start(|it| match it.number {
        0 => cut(ranged(it, "1", &bulky("1")), 50_000),
        _ => ranged(it, "2", &bulky("2")),
    });
    assert_eq!(installed(&from(&server), "lib/version"), "2");
}

#[test]
fn a_bad_first_download_is_not_remembered() {
    let server = Server::start(|it| match it.number {
        0 => reply(200, "", b"<html>Log in</html>"),
        1 => [b"HTTP/1.1 200 OK\r\n\r\n", &bulky("1")[..50_000]].concat(),
        _ => reply(200, "", &bulky("1")),
    });
    let project = from(&server);
    project.ci(&["pins", "lock"]).exits(4).says("web page");
    install(&project).exits(4).says("cannot unpack");
    assert_eq!(installed(&project, "lib/version"), "1");
}

#[test]
fn a_changed_file_is_refused_with_or_without_a_checksum() {
    let server = Server::start(|it| reply(200, "", &bulky(if it.number == 0 { "1" } else { "2" })));
    let project = from(&server);
    install(&project).exits(0);
    let pins = project.read("dependencies.json");
    set_pins(&project, &json!({"other": {"system": true}}));
    project.ci(&["pins", "prune"]).exits(0);

    let mut pins = serde_json::from_str::<serde_json::Value>(&pins).unwrap()["linux"].take();
    set_pins(&project, &pins);
    install(&project).exits(4).says(&format!("its first download had {}", sha256(&bulky("1"))));
    pins["acme"]["sha256"] = sha256(b"other").into();
    set_pins(&project, &pins);
    install(&project).exits(4).says("the pin says").says("pins lock --update acme");
    project.ci(&["pins", "lock"]).exits(4).says("checksum mismatch");
    assert_eq!(cached(&project, "prefixes"), 0);

    project.ci(&["pins", "lock", "--update", "acme"]).exits(0);
    assert_eq!(installed(&project, "lib/version"), "2");
}

#[test]
fn the_hosts_proxy_is_used_and_its_password_stays_unsaid() {
    let origin = Server::start(|_| reply(404, "", b""));
    let proxy =
        Server::start(|it| if it.number == 0 { reply(407, "", b"") } else { reply(200, "", &bulky("1")) });
    let address = proxy.url.replace("//", "//me:hunter22@");
    let project =
        from(&origin).with_env("HTTP_PROXY", address).with_env("NO_PROXY", "").with_env("no_proxy", "");
    assert!(!install(&project).exits(4).says("407").text().contains("hunter22"));
    assert_eq!(installed(&project, "lib/version"), "1");
    assert_eq!(proxy.requests()[1].path, format!("{}/acme-1.tgz", origin.url));
    assert!(origin.requests().is_empty());
}

/// Serves its folder until its standard input closes.
const HTTPS_SERVER: &str = "
import http.server as h, ssl, sys, threading
server = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('cert.pem', 'key.pem')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
";

#[test]
fn only_the_hosts_certificates_are_trusted() {
    let project = Project::empty();
    project.write("acme.tgz", bulky("1"));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem \
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    must(Command::new("openssl").args(request.split_whitespace()).current_dir(&project.dir));
    let mut python = Command::new("python3");
    python.args(["-c", HTTPS_SERVER]).current_dir(&project.dir).stderr(Stdio::null());
    let mut server = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    set_pins(&project, &json!({"acme": {"url": format!("https://127.0.0.1:{port}/acme.tgz")}}));

    install(&project).exits(4).says("certificate").says("SSL_CERT_FILE");
    let certificate = project.path("cert.pem");
    assert_eq!(installed(&project.with_env("SSL_CERT_FILE", certificate), "lib/version"), "1");
    server.wait().unwrap();
}

#[test]
fn a_signal_ends_a_stalled_download() {
    let (_release, held) = std::sync::mpsc::channel::<()>();
    let server = Server::start(move |_| held.recv().map(|()| Vec::new()).unwrap_or_default());
    let project = from(&server);
    let mut child = project.command(&["pins", "install"]).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the request", || !server.requests().is_empty());
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!((cached(&project, "prefixes"), server.requests().len()), (0, 1));
}
