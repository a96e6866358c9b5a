//! A call's input, field by field, while the model is still writing it.

use tokio::sync::mpsc;

use crate::json::Json;

/// A preparation that is this far behind misses further fields.
const CAPACITY: usize = 64;

pub(crate) type FieldSender = mpsc::Sender<(String, Json)>;

/// The top-level fields of a call's input, each as it closes. They are valid JSON, but the schema
/// has not been checked. See [`DynTool::prepare`](super::DynTool::prepare).
///
/// A preparation that is 64 fields behind misses further ones. On the Hermes wire, the fields come
/// only when the whole call is complete.
#[derive(Debug)]
pub struct Fields(mpsc::Receiver<(String, Json)>);

impl Fields {
    pub(crate) fn channel() -> (FieldSender, Self) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (sender, Self(receiver))
    }

    /// The next field's name and value, or `None` once the input is complete.
    pub async fn next(&mut self) -> Option<(String, Json)> {
        self.0.recv().await
    }

    /// Skips to the field with this name.
    pub async fn find(&mut self, name: &str) -> Option<Json> {
        loop {
            match self.next().await? {
                (found, value) if found == name => return Some(value),
                _ => {}
            }
        }
    }
}
