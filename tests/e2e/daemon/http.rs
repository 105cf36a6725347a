//! Just enough HTTP to send what a client library would tidy up first.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.body.contains(words), "no `{words}` in:\n{}", self.body);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }
}

/// Sends a request, and gives the answer to read as it comes.
pub fn open(
    address: &str,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> BufReader<TcpStream> {
    let length = body.len().to_string();
    let usual = [("Host", address), ("Content-Length", &length), ("Connection", "close")];
    let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let lines: String = usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(format!("{method} {path} HTTP/1.1\r\n{lines}\r\n{body}").as_bytes()).unwrap();
    BufReader::new(stream)
}

pub fn request(address: &str, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let mut stream = open(address, method, path, headers, body);
    let mut head = String::new();
    while stream.read_line(&mut head).unwrap() > 2 {}
    let headers = head.to_lowercase();
    let mut body = Vec::new();
    if let Some(length) = headers.lines().find_map(|line| line.strip_prefix("content-length:")) {
        stream.take(length.trim().parse().unwrap()).read_to_end(&mut body).unwrap();
    } else {
        while let size @ 1.. = chunk_size(&mut stream) {
            (&mut stream).take(size + 2).read_to_end(&mut body).unwrap();
            body.truncate(body.len() - 2);
        }
    }
    Reply {
        status: headers[9..12].parse().unwrap(),
        headers,
        body: String::from_utf8_lossy(&body).into_owned(),
    }
}

fn chunk_size(stream: &mut impl BufRead) -> u64 {
    let mut line = String::new();
    stream.read_line(&mut line).unwrap();
    u64::from_str_radix(line.trim(), 16).unwrap()
}
