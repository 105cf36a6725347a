//! Text files as people save them.

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark, with `\n` ending its lines.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err("it is binary, UTF-32, or UTF-16 with no byte-order mark; save it as UTF-8".into());
    }
    if malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(format!("line {line} is not {}; save the file as UTF-8", encoding.name()));
    }
    // DOS editors end a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let windows = "\u{feff}a: é\r\nb: 2\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "a: é\nb: 2\n");
        }
        assert!(decode(&little[2..]).unwrap_err().contains("no byte-order mark"));
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n").unwrap_err(), "line 2 is not UTF-8; save the file as UTF-8");
    }
}
