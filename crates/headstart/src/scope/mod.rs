//! The parts of a run's state that it hands down to the runs nested in it: cancellation, budgets,
//! limits and typed data.

mod budget;
mod cancel;
mod children;
mod limits;
mod nesting;
mod slots;
mod type_map;

pub use self::budget::Budget;
pub(crate) use self::{
    budget::Meter,
    cancel::Cancel,
    children::{Child, Children},
    limits::Limits,
    nesting::Nesting,
    slots::Slots,
    type_map::{Identity, TypeMap},
};
