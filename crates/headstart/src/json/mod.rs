//! JSON values, and the check of one against a schema.

mod schema;

pub use headstart_model::Json;
pub(crate) use headstart_model::internal::Members;

pub(crate) use self::schema::Schema;
