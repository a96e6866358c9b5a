//! An entry as one record of a store. `docs/reference/storage.md` describes the format.

use serde::{Deserialize, Serialize};

use super::{Entry, lease::Stamp, legacy};
use crate::{
    error::{Error, ErrorKind},
    store::Record,
};

/// The format that is written. Every earlier one is read.
const FORMAT: u32 = 3;

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<E> {
    format: u32,
    seq: u64,
    pub(super) entry: E,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lease: Option<Stamp>,
}

pub(super) fn encode(entry: &Entry, seq: u64, lease: Option<Stamp>) -> Result<Record, Error> {
    let text = serde_json::to_string(&Envelope { format: FORMAT, seq, entry, lease });
    text.map(Record::new).map_err(|error| Error::new(ErrorKind::Store, error.to_string()))
}

/// Reads the record at `seq`. An error says what is wrong with it.
pub(super) fn decode(record: &Record, seq: u64) -> Result<Envelope<Entry>, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| {
        // The caller names the record's real line.
        format!("is damaged ({error})").replace(" at line 1 column ", " at column ")
    };
    let Header { format } = serde_json::from_str(record.as_str()).map_err(damaged)?;
    if !(1..=FORMAT).contains(&format) {
        return Err(format!("is in format {format}, and this release reads formats 1 to {FORMAT}"));
    }
    let mut envelope: Envelope<Entry> = serde_json::from_str(record.as_str()).map_err(damaged)?;
    if envelope.seq != seq {
        return Err("is out of sequence: a record is missing or repeated".to_owned());
    }
    if format < 3 {
        legacy::infer_authors(&mut envelope.entry);
    }
    Ok(envelope)
}
