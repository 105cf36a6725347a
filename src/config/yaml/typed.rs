//! A tree to typed values, with each error placed at the node that caused it.

use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::node::{Problem, YamlNode, YamlPlace, YamlValue};
use crate::model::text::unknown_name;

impl Problem {
    /// Places a problem that has no place yet; the innermost node comes first.
    fn or_at(mut self, node: &YamlNode) -> Self {
        if self.place == YamlPlace::Unknown {
            self.place = YamlPlace::Node(node.at);
        }
        self
    }
}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self { place: YamlPlace::Unknown, message: message.to_string() }
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(unknown_name("key", field, expected))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(unknown_name("value", variant, expected))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("the key `{field}` is missing here; add it"))
    }
}

impl YamlNode {
    pub fn typed<T: de::DeserializeOwned>(&self) -> Result<T, Problem> {
        T::deserialize(self).map_err(|problem| problem.or_at(self))
    }

    fn mismatch(&self, expected: &str) -> Problem {
        let found = match &self.value {
            YamlValue::Null(_) => "nothing".to_owned(),
            YamlValue::Scalar(text) => format!("`{text}`"),
            YamlValue::List(_) => "a list".to_owned(),
            YamlValue::Map(_) => "a map".to_owned(),
        };
        self.problem(format!("expected {expected}, but found {found}"))
    }

    fn read<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(self).map_err(|problem| problem.or_at(self))
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            let number = self.text().trim().parse();
            visitor.visit_u64(number.map_err(|_| self.mismatch("a whole number, not below zero"))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &YamlNode {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            YamlValue::Null(_) => visitor.visit_str(""),
            YamlValue::Scalar(text) => visitor.visit_str(text),
            YamlValue::List(items) => visitor.visit_seq(Items(items.iter())),
            YamlValue::Map(entries) => visitor.visit_map(Entries { rest: entries.iter(), value: self }),
        }
    }

    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.text().to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            YamlValue::Null(text) | YamlValue::Scalar(text) => visitor.visit_str(text),
            _ => Err(self.mismatch("text (put quotes around it if it holds [, { or `: `)")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if let YamlValue::Null(_) = self.value { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            YamlValue::Null(_) => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<()>())),
            YamlValue::List(_) => self.deserialize_any(visitor),
            YamlValue::Scalar(text) => Err(self.mismatch(&format!("a list such as [{text}]"))),
            YamlValue::Map(_) => Err(self.mismatch("a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            YamlValue::Null(_) => visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>())),
            YamlValue::Map(_) => self.deserialize_any(visitor),
            _ => Err(self.mismatch("indented lines of the form `key: value`")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.value {
            YamlValue::Scalar(text) => visitor.visit_enum(text.as_str().into_deserializer()),
            _ => Err(self.mismatch(&format!("one of {}", variants.join(", ")))),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 f64 char str bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, YamlNode>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        self.0.next().map(|item| item.read(seed)).transpose()
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, (YamlNode, YamlNode)>,
    value: &'a YamlNode,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        key.read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        self.value.read(seed)
    }
}
