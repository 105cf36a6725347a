//! A GitHub on loopback, with faults to inject. Where GitHub's OpenAPI description is at hand, all that a
//! fake was asked and answered is checked against it when the fake is dropped.

mod api;
mod spec;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use serde_json::{Value, json};

pub use self::api::Repository;
use crate::support::Project;

pub const REPO: &str = "acme/widgets";
/// Acts as [`BOT`]. A token `user-NAME` acts as NAME, and `ghs_app` as another app.
pub const TOKEN: &str = "ghs_fakeActionsToken";
pub const BOT: &str = "github-actions[bot]";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub token: String,
    pub body: Value,
    pub at: Instant,
}

#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

impl Reply {
    pub fn error(status: u16, message: &str) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: json!({"message": message, "documentation_url": "https://docs.github.com/rest"}),
        }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

#[derive(Clone)]
pub enum Fault {
    /// Answers this, and does nothing.
    Refuse(Reply),
    /// Does the work, and then answers this; or with `None`, hangs up.
    Lose(Option<Reply>),
    /// Never answers.
    Hang,
    /// Lets someone else act just before the request does, or just after.
    Before(Arc<dyn Fn(&mut Repository) + Send + Sync>),
    After(Arc<dyn Fn(&mut Repository) + Send + Sync>),
}

struct Rule {
    method: &'static str,
    ending: &'static str,
    times: usize,
    fault: Fault,
}

#[derive(Default)]
struct Shared {
    rules: Vec<Rule>,
    /// Each request, with the fake's own answer where it made one.
    log: Vec<(Request, Option<Reply>)>,
    stopped: bool,
}

pub struct FakeGitHub {
    url: String,
    shared: Arc<Mutex<Shared>>,
    repository: Arc<Mutex<Repository>>,
}

impl FakeGitHub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // Under a path, as GitHub Enterprise is.
        let url = format!("http://{}{}", listener.local_addr().unwrap(), api::BASE);
        let fake =
            Self { repository: Arc::new(Mutex::new(Repository::new(&url))), url, shared: Arc::default() };
        let (shared, repository) = (fake.shared.clone(), fake.repository.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.lock().unwrap().stopped) {
                let (shared, repository) = (shared.clone(), repository.clone());
                std::thread::spawn(move || serve(stream, &shared, &repository));
            }
        });
        fake
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Gives `project` this GitHub, its repository and a token.
    pub fn connect(&self, project: Project) -> Project {
        project
            .with_env("GITHUB_API_URL", &self.url)
            .with_env("GITHUB_REPOSITORY", REPO)
            .with_env("GITHUB_TOKEN", TOKEN)
    }

    /// To act as a maintainer or a stranger.
    pub fn repository(&self) -> MutexGuard<'_, Repository> {
        self.repository.lock().unwrap()
    }

    /// Open and closed, by number, as the API gives them.
    pub fn issues(&self) -> Vec<Value> {
        self.repository().issues()
    }

    pub fn open_issues(&self) -> Vec<Value> {
        self.issues().into_iter().filter(|issue| issue["state"] == "open").collect()
    }

    pub fn body(&self, number: usize) -> String {
        self.repository().issue(number).body.clone()
    }

    /// The texts of an issue's comments.
    pub fn comments(&self, number: usize) -> Vec<String> {
        self.repository().issue(number).comments.iter().map(|(_, text)| text.clone()).collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().log.iter().map(|(request, _)| request.clone()).collect()
    }

    pub fn writes(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.method != "GET").collect()
    }

    /// Meets the next `times` requests of this method and path ending with `fault`. Empty texts match all.
    pub fn inject(&self, method: &'static str, ending: &'static str, times: usize, fault: Fault) {
        self.shared.lock().unwrap().rules.push(Rule { method, ending, times, fault });
    }

    pub fn mend(&self) {
        self.shared.lock().unwrap().rules.clear();
    }
}

impl Drop for FakeGitHub {
    fn drop(&mut self) {
        let log = self.shared.lock().map(|mut shared| {
            shared.stopped = true;
            std::mem::take(&mut shared.log)
        });
        let _ = TcpStream::connect(self.url.split('/').nth(2).unwrap());
        if let (Ok(log), Some(spec), false) = (log, spec::description(), std::thread::panicking()) {
            for (request, reply) in &log {
                spec::check(spec, request, reply.as_ref()).unwrap_or_else(|why| panic!("{why}\n{request:?}"));
            }
        }
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        head.iter().find_map(|line| {
            line.split_once(": ").filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        })
    };
    let mut body = vec![0; header("content-length").map_or(Some(0), |length| length.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    let mut words = head.first()?.split(' ');
    let (method, url) = (words.next()?, reqwest::Url::parse(&format!("http://fake{}", words.next()?)).ok()?);
    Some(Request {
        method: method.to_owned(),
        path: url.path().strip_prefix(api::BASE)?.to_owned(),
        query: url.query_pairs().into_owned().collect(),
        token: header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default()
            .to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        at: Instant::now(),
    })
}

fn serve(mut stream: TcpStream, shared: &Mutex<Shared>, repository: &Mutex<Repository>) -> Option<()> {
    let request = read_request(&stream)?;
    let mut shared = shared.lock().unwrap();
    let matches = |rule: &&mut Rule| {
        rule.times > 0 && request.method.starts_with(rule.method) && request.path.ends_with(rule.ending)
    };
    let fault = shared.rules.iter_mut().find(matches).map(|rule| {
        rule.times -= 1;
        rule.fault.clone()
    });
    let mut repository = repository.lock().unwrap();
    if let Some(Fault::Before(act)) = &fault {
        act(&mut repository);
    }
    let own = (!matches!(fault, Some(Fault::Refuse(_) | Fault::Hang))).then(|| repository.answer(&request));
    if let Some(Fault::After(act)) = &fault {
        act(&mut repository);
    }
    shared.log.push((request, own.clone()));
    drop((shared, repository));

    let reply = match fault {
        Some(Fault::Refuse(reply)) => reply,
        Some(Fault::Lose(reply)) => reply?,
        Some(Fault::Hang) => return stream.read(&mut [0]).ok().map(drop),
        _ => own?,
    };
    let body = reply.body.to_string();
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head =
        format!("HTTP/1.1 {} \r\n{headers}content-type: application/json\r\nconnection: close", reply.status);
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).ok()
}
