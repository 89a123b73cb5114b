//! A compact JSON tree that borrows from the text, and that the reader takes apart as it goes.
//!
//! Parts that repeat, or that are never looked at, stay as text until they are asked for.

use super::malformed;
use crate::{Diagnostic, Name, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Number, Value};
use std::borrow::Cow;

const MOST_NESTING: usize = 400;
const MOST_VALUES: usize = 40_000_000;
const DEFERRED: [&str; 6] = ["members", "stype", "dtype", "src_subset", "dst_subset", "scope_dict"];

/// Python writes these bare, which JSON forbids. They travel as strings that begin with [`BARE`].
pub(super) const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
pub(super) const BARE: char = '\0';

#[derive(Debug, Default)]
pub(super) enum Json<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Object<'a>),
    Deferred(&'a str),
}

#[derive(Debug, Default)]
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, Json<'a>)>);

/// Checks the limits, and turns Python's dialect into JSON.
pub(super) fn standardise(text: &str) -> Result<Cow<'_, str>> {
    let bytes = text.as_bytes();
    let (mut position, mut depth, mut values) = (0, 0_usize, 0);
    let (mut patched, mut copied) = (String::new(), 0);
    while let Some(&byte) = bytes.get(position) {
        match byte {
            b' ' if bytes[position..].starts_with(b"        ") => position += 7,
            b'"' => {
                position += 1;
                while let Some(&inner) = bytes.get(position).filter(|&&inner| inner != b'"') {
                    position += 1 + usize::from(inner == b'\\');
                }
            }
            b'{' | b'[' if depth == MOST_NESTING => {
                return Err(malformed(format!("its JSON is nested more than {MOST_NESTING} levels deep")));
            }
            b'{' | b'[' => (depth, values) = (depth + 1, values + 1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            b'N' | b'I' | b'-' => {
                if let Some(word) = NON_FINITE.iter().find(|word| text[position..].starts_with(**word)) {
                    patched.extend([&text[copied..position], "\"\\u0000", word, "\""]);
                    copied = position + word.len();
                    position = copied - 1;
                }
            }
            _ => {}
        }
        position += 1;
    }
    if values > MOST_VALUES {
        return Err(malformed(format!("its JSON holds more than {MOST_VALUES} values")));
    }
    Ok(if copied == 0 { text.into() } else { (patched + &text[copied..]).into() })
}

impl<'a> Json<'a> {
    /// `text` must have been through [`standardise`].
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut source = serde_json::Deserializer::from_str(text);
        source.disable_recursion_limit();
        let parsed = Self::deserialize(&mut source).and_then(|json| source.end().map(|()| json));
        parsed.map_err(|error| match error.is_eof() {
            true => malformed(format!("it is truncated: {error}")),
            false => malformed(format!("it is not valid JSON: {error}")),
        })
    }

    pub fn opened(self) -> Result<Self> {
        if let Self::Deferred(text) = self { Self::parse(text) } else { Ok(self) }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match self {
            Self::Null => "nothing".into(),
            Self::Bool(value) => format!("`{value}`"),
            Self::Number(value) => format!("`{value}`"),
            Self::Text(text) => format!("\"{text:.40}\""),
            Self::List(_) => "a list".into(),
            Self::Object(_) | Self::Deferred(_) => "an object".into(),
        };
        malformed(format!("expected {what}, but found {found}"))
    }

    pub fn object(self) -> Result<Object<'a>> {
        match self.opened()? {
            Self::Object(object) => Ok(object),
            other => Err(other.expected("an object")),
        }
    }

    pub fn list(self) -> Result<Vec<Self>> {
        match self.opened()? {
            Self::List(items) => Ok(items),
            other => Err(other.expected("a list")),
        }
    }

    pub fn pair(self) -> Result<[Self; 2]> {
        self.list()?.try_into().map_err(|_| malformed("expected a list of two items"))
    }

    pub fn each<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.list()?.into_iter().map(read).collect()
    }

    /// A string; or a number or a truth value, as Python spells it.
    pub fn text(self) -> Result<Cow<'a, str>> {
        Ok(match self.opened()? {
            Self::Text(text) => match text.strip_prefix(BARE) {
                Some(word) => word.to_lowercase().replace("infinity", "inf").into(),
                None => text,
            },
            Self::Number(value) => value.to_string().into(),
            Self::Bool(value) => if value { "True" } else { "False" }.into(),
            other => return Err(other.expected("a string")),
        })
    }

    pub fn name(self) -> Result<Name> {
        self.text().map(Name::from)
    }

    pub fn flag(self) -> Result<bool> {
        match &*self.text()? {
            "True" | "1" => Ok(true),
            "False" | "0" => Ok(false),
            other => Err(Json::Text(other.into()).expected("true or false")),
        }
    }

    /// A whole number, which may be written as a string, or with `.0`.
    pub fn integer<T: std::str::FromStr>(self) -> Result<T> {
        let text = self.text()?;
        text.strip_suffix(".0").unwrap_or(&text).parse().map_err(|_| Json::Text(text).expected("a whole number"))
    }

    pub fn into_value(self) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Number(value) => value.into(),
            Self::Text(text) => text.into(),
            Self::List(items) => items.into_iter().map(Self::into_value).collect::<Result<_>>()?,
            Self::Object(Object(entries)) => Value::Object(
                entries.into_iter().map(|(key, value)| Ok((key.into(), value.into_value()?))).collect::<Result<_>>()?,
            ),
            Self::Deferred(text) => Self::parse(text)?.into_value()?,
        })
    }
}

impl<'a> Object<'a> {
    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        self.0.iter().rfind(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// Removes an entry. An explicit `null` is a value.
    pub fn take(&mut self, key: &str) -> Option<Json<'a>> {
        self.0.extract_if(.., |(known, _)| known == key).last().map(|(_, value)| value)
    }

    pub fn discard(&mut self, keys: &[&str]) {
        self.0.retain(|(key, _)| !keys.contains(&&**key));
    }

    /// Removes and reads an entry, unless it is absent or `null`.
    pub fn read<T>(&mut self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<Option<T>> {
        let value = self.take(key).filter(|value| !matches!(value, Json::Null | Json::Deferred("null")));
        value.map(read).transpose().map_err(|mut fault| {
            // The innermost key says enough, unless the fault has no place yet.
            if fault.place.path.is_empty() && !fault.message.starts_with('`') {
                fault.message = format!("`{key}`: {}", fault.message);
            }
            fault
        })
    }

    pub fn need<T>(&mut self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<T> {
        self.read(key, read)?.ok_or_else(|| malformed(format!("`{key}` is missing")))
    }

    pub fn or_default<T: Default>(&mut self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<T> {
        self.read(key, read).map(Option::unwrap_or_default)
    }

    /// Removes an entry that is an object, and reads each of its values.
    pub fn table<T, C: FromIterator<(Name, T)> + Default>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&str, Json<'a>) -> Result<T>,
    ) -> Result<C> {
        let entry = |(name, value): (Cow<'a, str>, _)| match read(&name, value) {
            Ok(value) => Ok((name.into(), value)),
            Err(fault) => Err(fault.within(name, "")),
        };
        self.or_default(key, |table| table.object()?.0.into_iter().map(entry).collect())
    }
}

impl<'a> Deserialize<'a> for Json<'a> {
    fn deserialize<D: Deserializer<'a>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Builder)
    }
}

struct Builder;

impl<'a> Visitor<'a> for Builder {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json<'a>, E> {
        Ok(Number::from_f64(value).map_or(Json::Null, Json::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut source: S) -> Result<Json<'a>, S::Error> {
        let mut items: Vec<_> = std::iter::from_fn(|| source.next_element().transpose()).collect::<Result<_, _>>()?;
        items.shrink_to_fit();
        Ok(Json::List(items))
    }

    fn visit_map<M: MapAccess<'a>>(self, mut source: M) -> Result<Json<'a>, M::Error> {
        let mut entries = vec![];
        while let Some(Json::Text(key)) = source.next_key()? {
            let value = match DEFERRED.contains(&&*key) {
                true => Json::Deferred(source.next_value::<&RawValue>()?.get()),
                false => source.next_value()?,
            };
            entries.push((key, value));
        }
        entries.shrink_to_fit();
        Ok(Json::Object(Object(entries)))
    }
}
