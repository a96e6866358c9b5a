//! The agent: two tools, and the rules for refunds.

use std::{num::NonZeroU32, time::Duration};

use headstart::{
    Agent, AgentBuilder, BoxError, Effects, Error, Resource, RunContext,
    model::Model,
    policy::{Hooks, Mode, Permissions, Verdict},
    read_ahead::{Guess, ReadAhead},
    tool::{Call, ToolContext, ToolError, ToolOutput, tool_fn},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::shop::Shop;

/// Whose conversation it is. It reaches the tools as context, so the model cannot choose it.
#[derive(Clone, Copy)]
pub struct Tenant(pub &'static str);

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    /// The order's number.
    order: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    /// The order's number.
    order: u32,
    /// How much to pay back.
    cents: NonZeroU32,
}

/// The agent needs a [`Shop`] as context, and each run a [`Tenant`].
pub fn agent(model: impl Model) -> Result<AgentBuilder, Error> {
    // The shop checks and changes a balance in one step, for every replica, so conversations need
    // not wait for each other.
    let order = |number: u32| Resource::new("orders").per_session().child(number);
    let lookup = tool_fn("lookup", "Look up an order.", lookup)
        .effects(move |input| Effects::reads(order(input.order)))
        .read_ahead(Duration::from_secs(10));
    let refund = tool_fn("refund", "Pay back all or part of an order.", refund)
        .effects(move |input| Effects::writes(order(input.order)))
        .irreversible();
    // Nobody waits for the staff: the call is stored, and the run ends as suspended.
    let permissions = Permissions::new(Mode::Default)
        .ask("refund".parse()?)
        .approver(|_| async { Ok(Verdict::Defer) });
    Ok(Agent::builder(model)
        .name("support")
        .system("You work at a shop's help desk. Look an order up before you refund it. Be brief.")
        .tool(lookup)
        .tool(refund)
        .read_ahead(ReadAhead::new().on_prompt(|cx| Ok(orders_named_in(cx.prompt()))))
        .hooks(Hooks::new().guard(within_balance))
        .permissions(permissions)
        .tool_timeout(Duration::from_secs(60))
        .max_rounds(10))
}

/// The model looks up an order that the customer names, so that lookup can start with the prompt.
fn orders_named_in(prompt: &str) -> Vec<Guess> {
    let words: Vec<&str> =
        prompt.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mentions = words.windows(2).filter(|pair| pair[0].eq_ignore_ascii_case("order"));
    let numbers = mentions.filter_map(|pair| pair[1].parse::<u32>().ok());
    numbers.take(3).map(|order| Guess::new("lookup", json!({"order": order}))).collect()
}

async fn lookup(input: Lookup, cx: ToolContext) -> Result<ToolOutput, ToolError> {
    let (shop, tenant) = scope(&cx)?;
    ToolOutput::json(&shop.order(tenant, input.order).await?.ok_or("There is no such order.")?)
}

async fn refund(input: Refund, cx: ToolContext) -> Result<String, ToolError> {
    let (shop, tenant) = scope(&cx)?;
    // If the connection is lost, the money may have moved all the same.
    match shop.refund(tenant, input.order, input.cents.get()).await.map_err(ToolError::uncertain)? {
        true => Ok(format!("Refunded {} cents.", input.cents)),
        false => Err("That much is not left to refund.".into()),
    }
}

/// Runs before the staff are asked, and again after they approve.
async fn within_balance(call: Call) -> Result<Verdict, BoxError> {
    if call.name() != "refund" {
        return Ok(Verdict::Allow);
    }
    let (shop, tenant) = scope(call.context())?;
    let input: Refund = call.input().decode()?;
    Ok(match shop.order(tenant, input.order).await? {
        Some(order) if order.allows(input.cents.get()) => Verdict::Allow,
        Some(_) => Verdict::deny("That much is not left to refund."),
        None => Verdict::deny("There is no such order."),
    })
}

fn scope(cx: &RunContext) -> Result<(&Shop, Tenant), BoxError> {
    Ok((cx.get().ok_or("the agent has no shop")?, *cx.get().ok_or("the run has no tenant")?))
}
