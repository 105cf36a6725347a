//! Text to a tree. `serde_yaml` shows no events, so the text is walked twice: once for its shape,
//! and once more, knowing where the scalars are, to ask for each as a string.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::node::{Problem, YamlNode, YamlPlace, YamlValue};

/// These three count what aliases stand for, so that a small file cannot grow without end.
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT: usize = 64 << 20;
const MAX_DEPTH: usize = 32;
/// The scanner's time grows with the square of open brackets. Those in strings count too.
const MAX_OPEN_BRACKETS: usize = 1_000;

pub fn tree(text: &str) -> Result<YamlNode, Problem> {
    refuse_deep_brackets(text)?;
    let reader = || serde_yaml::Deserializer::from_str(text);
    let mut root =
        ShapeReader::default().deserialize(reader()).map_err(|error| syntax_problem(&error, text))?;
    if matches!(root.value, YamlValue::List(_) | YamlValue::Map(_)) {
        SpellingReader(&mut root).deserialize(reader()).map_err(|error| syntax_problem(&error, text))?;
    }
    Ok(root)
}

/// The line and column of a node, which `serde_yaml` tells only through an error there.
pub fn locate(text: &str, at: usize) -> Option<(usize, usize)> {
    let mut shape = ShapeReader { fail_at: Some(at), ..ShapeReader::default() };
    let location = shape.deserialize(serde_yaml::Deserializer::from_str(text)).err()?.location()?;
    Some((location.line(), location.column()))
}

fn refuse_deep_brackets(text: &str) -> Result<(), Problem> {
    let mut open = 0_usize;
    for (index, line) in text.lines().enumerate() {
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            if open > MAX_OPEN_BRACKETS {
                let message = format!("more than {MAX_OPEN_BRACKETS} brackets are open; close them");
                return Err(Problem { place: YamlPlace::LineColumn(index + 1, 1), message });
            }
        }
    }
    Ok(())
}

fn syntax_problem(error: &serde_yaml::Error, text: &str) -> Problem {
    let mut message = error.to_string();
    let Some(location) = error.location() else {
        if message.contains("repetition limit") {
            message = "its aliases repeat too much; use fewer levels of aliases".into();
        } else if message.contains("more than one document") {
            message = "it holds more than one YAML document; remove the second `---`".into();
        }
        return Problem { place: YamlPlace::Unknown, message };
    };
    let (line, column) = (location.line(), location.column());
    message = message.replacen(&format!(" at line {line} column {column}"), "", 1);
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    if source.trim_start_matches(' ').starts_with('\t') {
        message += "; indent with spaces, not tabs";
    } else if let Some(index) = text.lines().take(line).position(|line| line.contains('\u{a0}')) {
        message +=
            &format!("; line {} has a no-break space, which YAML does not count as a space", index + 1);
    } else if source.starts_with("```") {
        message += "; remove the Markdown fence";
    } else if source.contains("${") && message.contains("flow") {
        message += "; inside [ ] or { }, put quotes around a value that holds ${...}";
    } else if message.contains("mapping values") {
        message += "; check the indentation, and put quotes around a value that holds `: `";
    }
    Problem { place: YamlPlace::LineColumn(line, column), message }
}

#[derive(Default)]
struct ShapeReader {
    nodes: usize,
    text: usize,
    depth: usize,
    fail_at: Option<usize>,
}

impl ShapeReader {
    /// Numbers the node that begins here.
    fn begin<E: de::Error>(&mut self) -> Result<usize, E> {
        if self.fail_at == Some(self.nodes) {
            return Err(E::custom("here"));
        }
        if self.nodes >= MAX_NODES || self.text > MAX_TEXT {
            let limit = format!("{MAX_NODES} values or {} MiB", MAX_TEXT >> 20);
            return Err(E::custom(format!("with its aliases the file is over {limit}; use fewer")));
        }
        if self.depth > MAX_DEPTH {
            return Err(E::custom(format!("nested more than {MAX_DEPTH} deep; flatten it")));
        }
        self.nodes += 1;
        Ok(self.nodes - 1)
    }

    fn leaf<E: de::Error>(&mut self, value: YamlValue) -> Result<YamlNode, E> {
        Ok(YamlNode { at: self.begin()?, value })
    }

    fn branch<E: de::Error>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<YamlValue, E>,
    ) -> Result<YamlNode, E> {
        let at = self.begin()?;
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        Ok(YamlNode { at, value })
    }
}

impl<'de> DeserializeSeed<'de> for &mut ShapeReader {
    type Value = YamlNode;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<YamlNode, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<YamlNode, E> {
            self.leaf(YamlValue::Scalar(String::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for &mut ShapeReader {
    type Value = YamlNode;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no `!tag`; put quotes around text that starts with `!`")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<YamlNode, E> {
        self.text += text.len();
        self.leaf(YamlValue::Scalar(String::new()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<YamlNode, E> {
        self.leaf(YamlValue::Null(String::new()))
    }

    fn visit_none<E: de::Error>(self) -> Result<YamlNode, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<YamlNode, A::Error> {
        self.branch(|shape| {
            let mut items = Vec::new();
            while let Some(item) = seq.next_element_seed(&mut *shape)? {
                items.push(item);
            }
            Ok(YamlValue::List(items))
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<YamlNode, A::Error> {
        self.branch(|shape| {
            let mut entries = Vec::new();
            while let Some(key) = map.next_key_seed(&mut *shape)? {
                entries.push((key, map.next_value_seed(&mut *shape)?));
            }
            Ok(YamlValue::Map(entries))
        })
    }
}

/// Fills in the scalars of a tree whose shape is known.
struct SpellingReader<'a>(&'a mut YamlNode);

impl<'de> DeserializeSeed<'de> for SpellingReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match &mut self.0.value {
            YamlValue::Null(text) | YamlValue::Scalar(text) => {
                String::deserialize(deserializer).map(|read| *text = read)
            }
            YamlValue::List(_) | YamlValue::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for SpellingReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        if let YamlValue::List(items) = &mut self.0.value {
            for item in items {
                seq.next_element_seed(SpellingReader(item))?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let YamlValue::Map(entries) = &mut self.0.value {
            for (key, value) in entries {
                map.next_entry_seed(SpellingReader(key), SpellingReader(value))?;
            }
        }
        Ok(())
    }
}
