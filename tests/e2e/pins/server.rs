//! An HTTP server on loopback whose every byte a test chooses.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub path: String,
    lines: Vec<String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.lines.iter().filter_map(|line| line.split_once(": ")).find(|it| it.0 == name).map(|it| it.1)
    }

    /// The first byte asked for.
    pub fn from(&self) -> Option<usize> {
        self.header("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        std::thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let path =
                    lines.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned();
                let request = Request { number, path, lines };
                seen.lock().unwrap().push(request.clone());
                let _ = stream.write_all(&answer(&request));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

/// Each of `headers` ends in CRLF.
pub fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// The part of `body` that was asked for, if it still has the tag that the client knows.
pub fn ranged(request: &Request, tag: &str, body: &[u8]) -> Vec<u8> {
    let (tag, length) = (format!("\"{tag}\""), body.len());
    match request.from().filter(|_| request.header("if-range") == Some(&tag)) {
        Some(from) => {
            reply(206, &format!("content-range: bytes {from}-{}/{length}\r\n", length - 1), &body[from..])
        }
        None => reply(200, &format!("etag: {tag}\r\n"), body),
    }
}

pub fn cut(mut reply: Vec<u8>, after: usize) -> Vec<u8> {
    reply.truncate(after);
    reply
}
