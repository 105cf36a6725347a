//! The ways in which quoting spells one character.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// How many layers of escapes are undone, and how many quotes may stand for one, as in `'"'"'`.
const MAX_LAYERS: usize = 8;
const MAX_QUOTES: usize = 32;

/// A loose pattern that matches every spelling of `c`.
pub fn pattern(c: char) -> String {
    if c.is_ascii_alphanumeric() {
        return c.into();
    }
    let literal: String = c.to_string().bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
    match c {
        ' ' => r"(?:\+|[\\%&]\S* ?|\x20)".into(),
        '\'' | '"' => format!(r"[{literal}\\%&]\S*"),
        _ => format!(r"(?:{literal}|[\\%&]\S*)"),
    }
}

/// The length of each spelling of `c` with which `text` starts.
pub fn lengths(c: char, text: &[u8]) -> Vec<usize> {
    match (c, text.first()) {
        (' ', Some(b'+')) => return vec![1],
        (_, Some(b'\\' | b'%' | b'&' | b'\'' | b'"')) if !c.is_ascii_alphanumeric() => {}
        _ if text.starts_with(c.encode_utf8(&mut [0; 4]).as_bytes()) => return vec![c.len_utf8()],
        _ => return Vec::new(),
    }
    // An escape names a code point, or one byte of UTF-8, or one unit of UTF-16.
    let utf8: Vec<u32> = c.to_string().bytes().map(u32::from).collect();
    let utf16: Vec<u32> = c.encode_utf16(&mut [0; 2]).iter().map(|&unit| unit.into()).collect();
    let spell = |units: &[u32]| units.iter().fold(vec![0], |ends, &unit| advance(&ends, text, &[unit]));
    let mut found = [spell(&[c.into()]), spell(&utf8), spell(&utf16)].concat();
    if matches!(c, '\'' | '"') {
        let mut ends = found.clone();
        for _ in 0..MAX_QUOTES {
            ends = advance(&ends, text, &['\''.into(), '"'.into()]);
            found.extend(&ends);
        }
    }
    found
}

/// Moves each of `starts` past one of the `wanted` units.
fn advance(starts: &[usize], text: &[u8], wanted: &[u32]) -> Vec<usize> {
    let mut ends = Vec::new();
    for &start in starts {
        // What an escape stands for may open another, as in `&amp;lt;`, `%2527` or `\\n`.
        let first = text.get(start).map(|&byte| (u32::from(byte), start + 1));
        let readings = std::iter::successors(first, |&(opener, end)| {
            escape(opener, &text[end..]).map(|(unit, length)| (unit, end + length))
        });
        ends.extend(
            readings.take(MAX_LAYERS + 1).filter(|(unit, _)| wanted.contains(unit)).map(|(_, end)| end),
        );
    }
    ends.sort_unstable();
    ends.dedup();
    ends
}

/// What the escape stands for that goes on with `rest`, and how much of `rest` it takes.
fn escape(opener: u32, rest: &[u8]) -> Option<(u32, usize)> {
    static BODIES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"x\h{2}|u\h{4}|u\{\h{1,6}\}|U\h{8}|[0-7]{3}|[abefnrtv[:punct:] ]",
            r"\h{2}",
            r"(?:#[xX]\h{1,6}|#\d{1,7}|amp|lt|gt|quot|apos);",
        ]
        .map(|body| Regex::new(&format!("(?-u)^(?:{})", body.replace(r"\h", "[[:xdigit:]]"))).expect("valid"))
    });
    let kind = br"\%&".iter().position(|&byte| u32::from(byte) == opener)?;
    let body = str::from_utf8(BODIES[kind].find(rest)?.as_bytes()).ok()?;
    let digits = body.trim_matches(['x', 'X', 'u', 'U', '#', '{', '}', ';']);
    let number = |radix| u32::from_str_radix(digits, radix).ok();
    let unit = match (opener as u8, body.as_bytes()) {
        (b'%', _) | (b'\\', [b'x' | b'u' | b'U', ..]) | (b'&', [b'#', b'x' | b'X', ..]) => number(16)?,
        (b'\\', [b'0'..=b'7', ..]) => number(8)?,
        (b'&', [b'#', ..]) => number(10)?,
        (_, name) => u32::from(match name {
            b"amp;" => b'&',
            b"lt;" => b'<',
            b"gt;" => b'>',
            b"quot;" => b'"',
            b"apos;" => b'\'',
            b"e" => 0x1b,
            [letter, ..] => {
                b"abtnvfr".iter().zip(7..).find(|(it, _)| *it == letter).map_or(*letter, |it| it.1)
            }
            [] => return None,
        }),
    };
    Some((unit, body.len()))
}
