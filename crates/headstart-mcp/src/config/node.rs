//! A serde deserializer over the parsed file.
//!
//! `jsonc-parser` has one too, but this one replaces variables in the strings that are read, keeps
//! a number such as `3.10` as it is written, and never quotes a value, which could be a secret.
//! It also notes which keys were read, so that the others can be reported.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fmt, iter,
};

use jsonc_parser::{
    ast::{Object, ObjectProp, Value},
    common::Ranged,
};
use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer, Visitor,
        value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::variables::{Variables, expand};

/// What is wrong with the file, and the offset where it is, once that is known.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) offset: Option<usize>,
    pub(super) why: String,
}

impl Mistake {
    pub(super) fn at(offset: usize, why: impl Into<String>) -> Self {
        Self { offset: Some(offset), why: why.into() }
    }

    fn or_at(self, offset: usize) -> Self {
        Self { offset: self.offset.or(Some(offset)), ..self }
    }
}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { offset: None, why: why.to_string() }
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::custom(format!("{field:?} is given twice"))
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format!("{field:?} is not one of {expected:?}"))
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Mistake {}

/// One string, or a list of them.
#[derive(Deserialize)]
pub(super) enum Strings {
    Text(String),
    List(Vec<String>),
}

impl Strings {
    pub(super) fn into_vec(self) -> Vec<String> {
        match self {
            Self::Text(one) => vec![one],
            Self::List(all) => all,
        }
    }
}

/// The members of an object. One that is `null` counts as absent.
pub(super) fn members<'a>(object: &'a Object<'a>) -> impl Iterator<Item = &'a ObjectProp<'a>> {
    object.properties.iter().filter(|member| !matches!(member.value, Value::NullKeyword(_)))
}

/// A key in lower case and without separators, so that `serverUrl` is `server_url`.
pub(super) fn letters(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Plain JSON has no comments, so people write `"_comment": "…"` or `"//": "…"`.
pub(super) fn is_comment_key(member: &ObjectProp<'_>) -> bool {
    member.name.as_str().starts_with(['_', '/', '#', '$'])
}

/// What the nodes of one file share.
pub(super) struct Reading<'a> {
    variables: Variables<'a>,
    /// The offsets of the members that have been read.
    read: RefCell<HashSet<usize>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(variables: Variables<'a>) -> Self {
        Self { variables, read: RefCell::default(), warnings: RefCell::default() }
    }

    pub(super) fn mark_read(&self, member: &ObjectProp<'_>) {
        self.read.borrow_mut().insert(member.start());
    }

    /// Whether a member that could ask for something has not been read.
    pub(super) fn is_ignored(&self, member: &ObjectProp<'_>) -> bool {
        let is_empty = match &member.value {
            Value::Array(list) => list.elements.is_empty(),
            Value::Object(object) => object.properties.is_empty(),
            _ => false,
        };
        let is_label = is_comment_key(member) || member.name.as_str() == "description";
        !is_empty && !is_label && !self.read.borrow().contains(&member.start())
    }

    /// The warnings since the last call, and one for the keys of `object` that are ignored.
    pub(super) fn take_warnings(&self, object: &Object<'_>) -> Vec<String> {
        let mut warnings = self.warnings.take();
        let ignored = members(object).filter(|member| self.is_ignored(member));
        let keys: Vec<_> = ignored.map(|member| format!("{:?}", member.name.as_str())).collect();
        if !keys.is_empty() {
            warnings.push(format!("headstart ignores {}", keys.join(", ")));
        }
        warnings
    }
}

/// A value in the file, with the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    key: &'a str,
    value: &'a Value<'a>,
    reading: &'a Reading<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn new(member: &'a ObjectProp<'a>, reading: &'a Reading<'a>) -> Self {
        Self { key: member.name.as_str(), value: &member.value, reading }
    }

    pub(super) fn mistake(self, why: impl Into<String>) -> Mistake {
        Mistake::at(self.value.start(), why)
    }

    pub(super) fn must_be(self, expected: &str) -> Mistake {
        self.mistake(format!("{:?} must be {expected}", self.key))
    }

    /// A string with its variables replaced. A number or a boolean is taken as it is written.
    fn text(self) -> Result<String, Mistake> {
        match self.value {
            Value::StringLit(text) => self.expanded(&text.value),
            Value::NumberLit(number) => Ok(number.value.to_owned()),
            Value::BooleanLit(flag) => Ok(flag.value.to_string()),
            _ => Err(self.must_be("a string")),
        }
    }

    fn expanded(self, text: &str) -> Result<String, Mistake> {
        let key = self.key;
        let is_script = matches!(key, "args" | "command") && text.contains(char::is_whitespace);
        let expanded = expand(text, self.reading.variables, is_script)
            .map_err(|why| self.mistake(format!("in {key:?}, {why}")))?;
        for name in expanded.left {
            self.reading.warnings.borrow_mut().push(format!(
                "in {key:?}, the variable {name} is not replaced; if it should be, set it and \
                 write ${{{name}}}"
            ));
        }
        Ok(expanded.text)
    }

    pub(super) fn object(self) -> Result<&'a Object<'a>, Mistake> {
        self.value.as_object().ok_or_else(|| self.must_be("an object, {…}"))
    }

    /// Visits an object, whose keys may spell `fields` in another case or with other separators. A
    /// mistake that has no place yet is put at the member being read.
    fn visit_members<'de, V: Visitor<'de>>(
        self,
        fields: &[&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let offset = Cell::new(self.value.start());
        let entries = members(self.object()?).map(|member| {
            offset.set(member.start());
            let mut node = Self::new(member, self.reading);
            if let Some(field) = fields.iter().find(|field| letters(field) == letters(node.key))
                && !is_comment_key(member)
            {
                self.reading.mark_read(member);
                node.key = field;
            }
            (node.key, node)
        });
        let visited = visitor.visit_map(MapDeserializer::<_, Mistake>::new(entries));
        visited.map_err(|mistake| mistake.or_at(offset.get()))
    }
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let flag = self.text()?.to_ascii_lowercase().parse();
        visitor.visit_bool(flag.map_err(|_| self.must_be("true or false"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let list = self.value.as_array().ok_or_else(|| self.must_be("a list, […]"))?;
        let items = list.elements.iter().map(|value| Node { value, ..self });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let mut seen = HashSet::new();
        if let Some(again) = members(self.object()?).find(|it| !seen.insert(it.name.as_str())) {
            let why = format!("{:?} is given twice", again.name.as_str());
            return Err(Mistake::at(again.start(), why));
        }
        self.visit_members(&[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.visit_members(fields, visitor)
    }

    /// An enum is a value with several shapes, and its variants are named after them: `Text`,
    /// `List` and `Object`. Unlike with `#[serde(untagged)]`, a mistake inside keeps its cause.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let shape = match self.value {
            Value::Array(_) => "List",
            Value::Object(_) => "Object",
            _ => "Text",
        };
        if !variants.contains(&shape) {
            let other = if variants.contains(&"List") { "a list" } else { "an object" };
            return Err(self.must_be(&format!("a single value or {other}")));
        }
        let variant = MapDeserializer::new(iter::once((shape, self)));
        visitor.visit_enum(MapAccessDeserializer::new(variant))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier
    }
}

impl IntoDeserializer<'_, Mistake> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
