//! A [`Tool`] without its types.

use std::{any::Any, sync::Arc};

use futures_util::future::BoxFuture;

use super::{Access, RuleTargets, Tool, ToolContext, ToolError, ToolOutput};
use crate::{effects::Effects, error::Error, json::Json};

/// A tool's decoded input.
pub(crate) type Parsed = Box<dyn Any + Send + Sync>;

pub(super) type ToolFuture<'a, T> = BoxFuture<'a, Result<T, ToolError>>;

pub(crate) trait Erased: Send + Sync {
    fn parse(&self, input: &Json) -> Result<Parsed, Error>;
    fn max_effects(&self) -> Effects;
    fn classify<'a>(&'a self, input: &'a Parsed, cx: &'a ToolContext) -> ToolFuture<'a, Effects>;
    fn access<'a>(&'a self, input: &'a Parsed, cx: &'a ToolContext) -> ToolFuture<'a, Access>;
    fn rule_targets(&self) -> RuleTargets;
    fn in_background(&self, input: &Parsed) -> bool;
    fn call(self: Arc<Self>, input: Parsed, cx: ToolContext) -> ToolFuture<'static, ToolOutput>;
}

const FOREIGN: &str = "the input was decoded for another tool";

impl<T: Tool> Erased for T {
    fn parse(&self, input: &Json) -> Result<Parsed, Error> {
        Ok(Box::new(input.decode::<T::Input>()?))
    }

    fn max_effects(&self) -> Effects {
        Tool::max_effects(self)
    }

    fn classify<'a>(&'a self, input: &'a Parsed, cx: &'a ToolContext) -> ToolFuture<'a, Effects> {
        Box::pin(async { Tool::classify(self, input.downcast_ref().ok_or(FOREIGN)?, cx).await })
    }

    fn access<'a>(&'a self, input: &'a Parsed, cx: &'a ToolContext) -> ToolFuture<'a, Access> {
        Box::pin(async { Tool::access(self, input.downcast_ref().ok_or(FOREIGN)?, cx).await })
    }

    fn rule_targets(&self) -> RuleTargets {
        Tool::rule_targets(self)
    }

    fn in_background(&self, input: &Parsed) -> bool {
        input.downcast_ref().is_some_and(|input| Tool::in_background(self, input))
    }

    fn call(self: Arc<Self>, input: Parsed, cx: ToolContext) -> ToolFuture<'static, ToolOutput> {
        Box::pin(async move { Tool::call(&*self, *input.downcast().or(Err(FOREIGN))?, cx).await })
    }
}
