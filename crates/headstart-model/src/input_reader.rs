//! Tells when a call is complete, for applications that read a model's stream themselves.

use crate::{
    error::{Error, ErrorKind},
    input::Input,
    json::Json,
};

/// Turns the fragments of one call's input into one JSON object, the instant that it closes. It is
/// for using the scheduler with another client's stream.
///
/// Each byte is scanned once, and the object is parsed strictly. Input is never repaired, so a call
/// that was cut never comes out.
///
/// ```
/// use headstart::model::InputReader;
///
/// let mut reader = InputReader::new();
/// assert_eq!(reader.push(r#"{"city": "To"#)?, None);
/// let input = reader.push(r#"kyo"}"#)?.unwrap();
/// assert_eq!(input.as_str(), r#"{"city": "Tokyo"}"#);
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct InputReader {
    input: Input,
    is_closed: bool,
}

impl InputReader {
    /// A reader for one call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the next fragment. Returns the input if the object closes in it, which happens once.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Json`] if the object is not valid, or anything but white space follows it.
    /// [`ErrorKind::Limit`] if it is over 16 MiB or 100 levels deep.
    pub fn push(&mut self, fragment: &str) -> Result<Option<Json>, Error> {
        if self.is_closed {
            return only_white_space(fragment).map(|()| None);
        }
        let Some(rest) = self.input.push(fragment, |_, _| {})? else { return Ok(None) };
        self.is_closed = true;
        only_white_space(rest)?;
        self.parse().map(Some)
    }

    /// The input of a call that the model has finished without closing an object: `{}` if it wrote
    /// none. Call it only once the model has moved on or its reply has ended cleanly, since a cut
    /// call can look the same.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Json`] if the model wrote something that is not a whole JSON object.
    pub fn finish(self) -> Result<Json, Error> {
        self.parse()
    }

    fn parse(&self) -> Result<Json, Error> {
        self.input.parse().map_err(|why| Error::new(ErrorKind::Json, why))
    }
}

fn only_white_space(text: &str) -> Result<(), Error> {
    if text.trim().is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Json, "The input went on after its JSON object had closed."))
}
