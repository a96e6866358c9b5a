//! Learning which reply comes next.
//!
//! A reply is modelled as a series of choices: a call or the end, and then a value for each of the
//! call's arguments. Each choice is a small logistic regression, so a whole reply has a likelihood.
//!
//! | file | job | lives |
//! |---|---|---|
//! | `values`, `seen` | find the values in a conversation, and where each stands | for one prediction |
//! | `argument`, `reply` | list the alternatives of each choice, with their features | for one prediction |
//! | `weights`, `knowledge` | weigh the alternatives, and learn from what the model chose | across sessions |
//! | `saved` | the stored formats | |

mod argument;
mod digest;
mod knowledge;
mod learner;
mod reply;
mod saved;
mod seen;
mod values;
mod weights;

pub use self::learner::Learner;
