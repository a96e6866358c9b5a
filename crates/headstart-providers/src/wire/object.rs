//! Writes JSON objects a member at a time, keeping their order and their bytes.

use headstart_model::{Json, internal::Members};
use serde::Serialize;

/// Appends a value whose serialization cannot fail: text, numbers, raw JSON and structs of them.
pub(crate) fn push_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value)
        .expect("wire types have string keys, and memory takes writes");
}

/// An object that is being written to a buffer.
#[derive(Debug)]
pub(crate) struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
    /// The user's fields that are not written yet.
    extras: Vec<&'a (String, Json)>,
}

impl<'a> Object<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        Self::with_extras(out, &[])
    }

    /// An object that also holds the user's fields. One that shares its name with a
    /// [`field`](Self::field) replaces it, except that two objects are merged one level deep.
    /// `null` removes the field.
    pub(crate) fn with_extras(out: &'a mut Vec<u8>, extras: &'a [(String, Json)]) -> Self {
        out.push(b'{');
        Self { out, is_empty: true, extras: extras.iter().collect() }
    }

    /// Writes a member.
    pub(crate) fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        let Some((_, extra)) = self.take_extra(name) else {
            push_json(self.key(name), value);
            return self;
        };
        let own = Json::encode(value).ok();
        let own = own.as_ref().and_then(|own| own.decode::<Members>().ok());
        match (own, extra.decode::<Members>()) {
            (Some(mut own), Ok(extra)) => {
                own.0.extend(extra.0);
                push_json(self.key(name), &own);
            }
            _ => self.write_extra(name, extra),
        }
        self
    }

    /// Writes a member if there is a value.
    pub(crate) fn optional(&mut self, name: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.field(name, &value),
            None => self,
        }
    }

    /// Writes an array of items that are JSON already. Empty items are left out.
    pub(crate) fn array(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> &mut Self {
        let out = self.key(name);
        out.push(b'[');
        let start = out.len();
        for item in items.into_iter().filter(|item| !item.as_ref().is_empty()) {
            if out.len() > start {
                out.push(b',');
            }
            out.extend_from_slice(item.as_ref());
        }
        out.push(b']');
        self
    }

    /// Writes a member's name. The caller appends exactly one value to the buffer.
    pub(crate) fn key(&mut self, name: &str) -> &mut Vec<u8> {
        self.take_extra(name);
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        push_json(self.out, name);
        self.out.push(b':');
        self.out
    }

    /// Writes the remaining extras, and closes the object.
    pub(crate) fn end(&mut self) {
        for (name, value) in std::mem::take(&mut self.extras) {
            self.write_extra(name, value);
        }
        self.out.push(b'}');
    }

    fn take_extra(&mut self, name: &str) -> Option<&'a (String, Json)> {
        let at = self.extras.iter().position(|(extra, _)| extra == name)?;
        Some(self.extras.remove(at))
    }

    /// Writes one of the user's fields, unless it is `null`.
    fn write_extra(&mut self, name: &str, value: &Json) {
        if value.as_str() != "null" {
            push_json(self.key(name), value);
        }
    }
}
