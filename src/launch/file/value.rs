//! Values as the command line has them, which is as text, read from whatever TOML type suits them.

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use std::fmt;
use toml::Spanned;

/// The value of one flag. A number is its digits, and an array is its elements with commas between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub text: String,
    /// The byte of the launch file at which it begins. `None` for a flag's.
    pub offset: Option<usize>,
}

impl Value {
    pub fn new(value: impl ToString) -> Self {
        Self {
            text: value.to_string(),
            offset: None,
        }
    }
}

fn text_of(value: toml::Value) -> Result<String, &'static str> {
    match value {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        toml::Value::Boolean(truth) => Ok(truth.to_string()),
        toml::Value::Array(values) => {
            let texts: Result<Vec<_>, _> = values.into_iter().map(text_of).collect();
            Ok(texts?.join(","))
        }
        _ => Err("write a number, or in quotes what would follow the flag"),
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Spanned::<toml::Value>::deserialize(deserializer)?;
        Ok(Self {
            offset: Some(value.span().start),
            text: text_of(value.into_inner()).map_err(de::Error::custom)?,
        })
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.text.parse::<i64>() {
            Ok(number) if number.to_string() == self.text => serializer.serialize_i64(number),
            _ => serializer.serialize_str(&self.text),
        }
    }
}

/// The values of a flag that may be given many times: an array, or one string. Where they are `NAME=VALUE`, also
/// a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values<const ARE_PAIRS: bool>(pub Vec<Value>);

pub type List = Values<false>;
pub type Pairs = Values<true>;

impl<const ARE_PAIRS: bool> Values<ARE_PAIRS> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Always as strings, since a parameter's hexadecimal digits may look like a number.
impl<const ARE_PAIRS: bool> Serialize for Values<ARE_PAIRS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|value| &value.text))
    }
}

impl<T: ToString, const ARE_PAIRS: bool> FromIterator<T> for Values<ARE_PAIRS> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().map(Value::new).collect())
    }
}

impl<'de, const ARE_PAIRS: bool> Deserialize<'de> for Values<ARE_PAIRS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Spanned::<Given<ARE_PAIRS>>::deserialize(deserializer)?;
        let (start, Given(mut values)) = (given.span().start, given.into_inner());
        // A lone string has no offset yet, and would pass for a flag's.
        values
            .iter_mut()
            .for_each(|value| _ = value.offset.get_or_insert(start));
        Ok(Self(values))
    }
}

struct Given<const ARE_PAIRS: bool>(Vec<Value>);

impl<'de, const ARE_PAIRS: bool> Deserialize<'de> for Given<ARE_PAIRS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, const ARE_PAIRS: bool> Visitor<'de> for Given<ARE_PAIRS> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match ARE_PAIRS {
            true => "a table, or an array of \"NAME=VALUE\"",
            false => "an array of strings",
        })
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![Value::new(text)]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(value) = array.next_element()? {
            self.0.push(value);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
        if !ARE_PAIRS {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        }
        while let Some((name, Value { text, offset })) = table.next_entry::<String, Value>()? {
            let text = format!("{name}={text}");
            self.0.push(Value { text, offset });
        }
        Ok(self)
    }
}

/// A device address, written in hexadecimal and in quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u64);

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let digits = text.strip_prefix("0x").unwrap_or_default();
        u64::from_str_radix(digits, 16)
            .map(Self)
            .map_err(|_| de::Error::custom("write an address as \"0x7f0000000000\""))
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}
