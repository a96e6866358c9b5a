//! An invalid input costs little, whatever the schema. A cost that doubled with each level of these
//! inputs would never end.

use headstart::{Agent, message::CallStatus::*, tool::raw_tool};
use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::support::*;

/// The results of one call for each filter, of a tool whose schema defines a filter as `filter`.
async fn search(filter: Value, filters: &[Value]) -> headstart::event::Outcome {
    let schema =
        json!({"type": "object", "properties": {"filter": of_filter()}, "$defs": {"f": filter}});
    let tool = raw_tool("search", "Searches.", schema, async |input, _| Ok(input)).pure();
    let call = |turn: Turn, filter| turn.call("search", json!({"filter": filter}));
    ask(Agent::builder(one_turn(filters.iter().fold(Turn::new(), call))).tool(tool)).await
}

fn of_filter() -> Value {
    json!({"$ref": "#/$defs/f"})
}

/// An object that holds more filters, and a count.
fn group(op: Value) -> Value {
    let of = json!({"type": "array", "items": of_filter()});
    json!({"type": "object", "properties": {"op": op, "of": of, "count": {"type": "integer"}}})
}

fn nested(leaf: Value) -> Value {
    (0..40).fold(leaf, |inner, _| json!({"op": "and", "of": [inner]}))
}

#[tokio::test(start_paused = true)]
async fn a_wrong_leaf_deep_in_a_recursive_schema_gets_an_error() {
    let by_op = || ["and", "or", "nor"].map(|op| group(json!({"const": op})));
    let alike = || [1, 2, 3].map(|length| group(json!({"minLength": length})));
    let schemas = [
        (json!({"anyOf": by_op()}), "at /filter, the value does not fit the alternatives"),
        (json!({"oneOf": by_op()}), "at /filter, the value does not fit the alternatives"),
        (json!({"anyOf": alike()}), "at /filter, "),
        (json!({"allOf": alike()}), "/of/0/count, "),
        (json!({"anyOf": alike(), "unevaluatedProperties": false}), "at /filter, "),
        (json!({"allOf": alike(), "unevaluatedProperties": false}), "at /filter"),
        (json!({"if": alike()[0], "then": alike()[1], "else": alike()[2]}), "/of/0/count, "),
    ];
    for (schema, says) in schemas {
        let filters = [json!(1), json!([]), json!("many")]
            .map(|it| nested(json!({"op": "and", "count": it})));
        let outcome = search(schema.clone(), &filters).await;
        assert_eq!(statuses(&outcome), [Finished, Failed, Failed], "{schema}");
        assert_has(&texts(&outcome)[1], says);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reference_into_a_branch_still_has_its_fault_named() {
    let count = json!({"$ref": "#/$defs/f/properties/a/anyOf/0"});
    let schema = json!({"properties": {"a": {"anyOf": [{"type": "integer"}]}, "b": count}});
    let outcome = search(schema, &[json!({"b": true})]).await;
    assert_has(&texts(&outcome)[0], r#"at /filter/b, value is not of type "integer""#);
}

#[tokio::test(start_paused = true)]
async fn a_long_list_of_wrong_values_gets_its_first_fault_and_one_of_near_misses_is_converted() {
    let schema =
        json!({"type": "array", "items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}});
    let lists = [json!(vec![true; 5_000]), json!(vec!["7"; 5_000])];
    let outcome = search(schema, &lists).await;
    assert_eq!(statuses(&outcome), [Failed, Finished]);
    assert_eq!(texts(&outcome)[0].matches("at /filter/").count(), 1);
}
