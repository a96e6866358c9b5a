//! One call's input, as it arrives in pieces.

use std::collections::BTreeMap;

use crate::{
    assembler::USUAL_BLOCK_BYTES,
    error::{Error, ErrorKind},
    json::{Json, Scan, Scanner},
};

const MAX_BYTES: usize = 16 << 20;

/// Each byte is scanned once, and the whole is parsed once.
#[derive(Debug, Default)]
pub(crate) struct Input {
    /// Without leading white space, and without whatever follows the close.
    text: String,
    scanner: Scanner,
    /// Where the current top-level field begins, if fields are wanted.
    field: Option<usize>,
}

impl Input {
    /// Asks for the top-level fields. Call it before the first piece.
    pub(crate) fn watch(&mut self) {
        self.field = Some(1);
    }

    /// Whether an object has begun. Any other input has no close to wait for.
    pub(crate) fn is_object(&self) -> bool {
        self.text.starts_with('{')
    }

    /// Reads a piece. If the object closes in it, returns what follows the close.
    pub(crate) fn push<'a>(
        &mut self,
        mut piece: &'a str,
        mut on_field: impl FnMut(String, Json),
    ) -> Result<Option<&'a str>, Error> {
        if self.text.len() + piece.len() > MAX_BYTES {
            let message = format!("a tool's input is over {} MiB", MAX_BYTES >> 20);
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if self.text.is_empty() {
            piece = piece.trim_start();
            self.text.reserve(USUAL_BLOCK_BYTES);
        }
        if self.text.chars().chain(piece.chars()).next() == Some('{') {
            while let scan @ (Scan::Member(read) | Scan::Closed(read)) = self.scanner.push(piece)? {
                self.text.push_str(&piece[..read]);
                piece = &piece[read..];
                if let Some((name, value)) = self.take_field() {
                    on_field(name, value);
                }
                if matches!(scan, Scan::Closed(_)) {
                    return Ok(Some(piece));
                }
            }
        }
        self.text.push_str(piece);
        Ok(None)
    }

    /// The input, which is `{}` if there is none. An error is for the model to read.
    pub(crate) fn parse(&self) -> Result<Json, String> {
        if matches!(self.text.trim_end(), "" | "null") {
            return Ok(Json::empty_object());
        }
        let invalid = |error| format!("The input is not valid JSON: {error}.");
        let input: Json = self.text.parse().map_err(invalid)?;
        if !self.is_object() {
            return Err("The input must be a JSON object.".to_owned());
        }
        // Raw JSON lets half a surrogate pair through, which no provider would take back.
        if self.text.contains("\\ud") || self.text.contains("\\uD") {
            input.decode::<serde_json::Value>().map_err(invalid)?;
        }
        Ok(input)
    }

    /// The field that ends at the comma or bracket just read.
    fn take_field(&mut self) -> Option<(String, Json)> {
        let from = self.field.as_mut().map(|from| std::mem::replace(from, self.text.len()))?;
        let object = format!("{{{}}}", self.text.get(from..self.text.len() - 1)?);
        serde_json::from_str::<BTreeMap<String, Json>>(&object).ok()?.pop_first()
    }
}
