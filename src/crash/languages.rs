//! Reads what a language's runtime prints as it dies: Python's faulthandler, a Rust panic, Julia and the JVM.
//!
//! These say less than a native stack, so they are read only from a text that has none.

use std::borrow::Cow;

use nix::sys::signal::Signal;

use super::pattern::pattern;
use super::styles::{self, Style};
use super::trace::Frame;

/// The stack of the thread that died, and its signal.
pub fn read(lines: &[Cow<str>]) -> Option<(Vec<Frame>, Option<String>)> {
    let readers = [python, rust, julia, java];
    readers.iter().filter_map(|read| read(lines)).find(|(frames, _)| !frames.is_empty())
}

type Reading = Option<(Vec<Frame>, Option<String>)>;

/// The first line that matches, and those after it.
fn from_match<'l>(
    lines: &'l [Cow<str>],
    heading: &regex::Regex,
) -> Option<(regex::Captures<'l>, &'l [Cow<'l, str>])> {
    lines.iter().enumerate().find_map(|(at, line)| Some((heading.captures(line)?, &lines[at + 1..])))
}

fn python(lines: &[Cow<str>]) -> Reading {
    let (_, stack) =
        from_match(lines, pattern!(r"^(Current thread 0x\w+.*|Stack) \(most recent call first\):"))?;
    let frames = stack.iter().map_while(|line| {
        let found = pattern!(r#"^\s+File "(.*)", line ([0-9]+|\?+) in (.*)"#).captures(line)?;
        let source = Some(format!("{}:{}", &found[1], &found[2]));
        Some(Frame { function: Some(found[3].trim().to_owned()), source, ..Frame::default() })
    });
    let signal = from_match(lines, pattern!(r"Fatal Python error: (\w+)")).and_then(|(found, _)| {
        Some(match &found[1] {
            "Segmentation" => "SIGSEGV",
            "Aborted" => "SIGABRT",
            "Bus" => "SIGBUS",
            "Floating" => "SIGFPE",
            "Illegal" => "SIGILL",
            _ => return None,
        })
    });
    Some((frames.collect(), signal.map(str::to_owned)))
}

fn rust(lines: &[Cow<str>]) -> Reading {
    let mut frames: Vec<Frame> = Vec::new();
    for line in from_match(lines, pattern!(r"^stack backtrace:"))?.1 {
        if let Some(found) = pattern!(r"^\s*[0-9]+:\s+(0x\w+ - )?(?<name>.*)").captures(line) {
            // `<Type as Trait>::method` is the type's.
            let name = pattern!(r"^<&?(?:mut )?([\w:]+).*>(::\w+)").replace(&found["name"], "$1$2");
            frames.push(Frame { function: super::names::function(&name), ..Frame::default() });
        } else if let Some(found) = pattern!(r"^\s+at (.*?:[0-9]+)").captures(line) {
            frames.last_mut()?.source = Some(found[1].to_owned());
        } else {
            break;
        }
    }
    Some((frames, None))
}

fn julia(lines: &[Cow<str>]) -> Reading {
    let (heading, stack) = from_match(lines, pattern!(r"^(?:\[[0-9]+\] )?signal \(?([0-9]+)[0-9.() -]*: "))?;
    let is_frame = |line: &&Cow<str>| !line.starts_with("in expression starting at");
    let frames = stack.iter().filter(is_frame).map_while(|line| {
        let found = pattern!(
            r"^(unknown function \(ip: .*|(?<name>.+?) at ((?<module>.*) \(unknown line\)|(?<source>.*:[0-9]+)( \[inlined\])?))\s*$"
        )
        .captures(line)?;
        Some(styles::from_parts(&found))
    });
    let signal = heading[1].parse::<i32>().ok().and_then(|number| Signal::try_from(number).ok());
    Some((frames.collect(), signal.map(|signal| signal.as_str().to_owned())))
}

fn java(lines: &[Cow<str>]) -> Reading {
    let (found, _) = from_match(lines, pattern!(r"^# [CV]\s+(\[[^\]]+\+0x[0-9a-f]+\].*)"))?;
    Some((vec![styles::frame(Style::Java, &found[1])], None))
}
