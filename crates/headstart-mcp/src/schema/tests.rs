use super::*;

fn adapt(schema: &Value) -> Result<Value, String> {
    Adapter::default().adapt(schema.clone())
}

#[test]
fn the_forms_of_older_drafts_are_upgraded() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
    for (old, new) in [
        (json!({"items": [text, number]}), json!({"prefixItems": [text, number], "items": {}})),
        (
            json!({"items": [{"items": [text]}], "additionalItems": false}),
            json!({"prefixItems": [{"prefixItems": [text], "items": {}}], "items": {"not": {}}}),
        ),
        (json!({"items": []}), json!({"items": {}})),
        (
            json!({"minimum": 0, "exclusiveMinimum": true, "maximum": 9, "exclusiveMaximum": false}),
            json!({"exclusiveMinimum": 0, "maximum": 9}),
        ),
        (
            json!({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}),
            json!({"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": {"required": ["d"]}}}),
        ),
        (json!({"$id": "#/properties/x"}), json!({})),
        (json!({"$id": "#x"}), json!({"$anchor": "x"})),
        (
            json!({"items": [text, {"$ref": "#/properties/x/items/0"}]}),
            json!({"prefixItems": [text, {"$ref": "#/properties/x/prefixItems/0"}], "items": {}}),
        ),
    ] {
        for draft in [json!(null), json!("http://json-schema.org/draft-04/schema#")] {
            let adapted = adapt(&json!({"$schema": draft, "properties": {"x": old}})).unwrap();
            assert_eq!(adapted, json!({"type": "object", "properties": {"x": new}}));
            jsonschema::validator_for(&adapted).unwrap();
        }
    }
}

#[test]
fn a_plain_schema_is_left_alone() {
    let schema = json!({
        "type": "object",
        "properties": {"$ref": {"type": "string", "default": null}, "required": {"enum": [true]}},
        "required": ["$ref"],
        "additionalProperties": false,
    });
    assert_eq!(adapt(&schema), Ok(schema));
}

#[test]
fn a_root_becomes_a_plain_object() {
    let op = |name: &str| json!({"const": name});
    let id = json!({"properties": {"id": {"type": "integer"}}, "required": ["id"]});
    for (schema, mut expected) in [
        (json!(null), json!({"properties": {}})),
        (json!(true), json!({"properties": {}})),
        (
            json!({"type": ["object", "null"], "properties": null, "required": null, "$schema": "x:y"}),
            json!({"properties": {}}),
        ),
        (
            json!({"properties": {"a": true, "b": false, "c": {"items": true, "required": true}}}),
            json!({"properties": {"a": {}, "b": {"not": {}}, "c": {"items": {}}}}),
        ),
        (
            json!({"$ref": "#/$defs/In", "$defs": {"In": id}}),
            json!({"$defs": {"In": id}, "properties": id["properties"], "required": ["id"]}),
        ),
        (
            json!({"allOf": [id, {"properties": {"op": op("get")}, "required": ["op", "id"]}]}),
            json!({"properties": {"id": {"type": "integer"}, "op": op("get")}, "required": ["id", "op"]}),
        ),
        (
            json!({"anyOf": [
                {"properties": {"op": op("get"), "id": {}}, "required": ["op", "id"]},
                {"properties": {"op": op("list")}, "required": ["op"]},
                {"properties": {"op": op("count")}, "required": ["op"]},
                {"type": "null"},
            ]}),
            json!({
                "properties": {"op": {"anyOf": [op("get"), op("list"), op("count")]}, "id": {}},
                "required": ["op"],
            }),
        ),
    ] {
        expected["type"] = "object".into();
        assert_eq!(adapt(&schema), Ok(expected), "{schema}");
    }
}

#[test]
fn a_pattern_in_another_dialect_is_left_to_the_server() {
    let adapted = adapt(&json!({"properties": {
        "id": {"pattern": "^[a-z]+$"},
        "url": {"description": "The page.", "pattern": r"^(?P<scheme>app):.*\Z"},
        "word": {"pattern": "(?i)^a"},
        "tags": {"patternProperties": {"(": {}}, "additionalProperties": false},
    }}));
    let description = r"The page. Must match the regular expression ^(?P<scheme>app):.*\Z";
    let expected = json!({"id": {"pattern": "^[a-z]+$"}, "url": {"description": description}, "tags": {}, "word": {"description": "Must match the regular expression (?i)^a"}});
    assert_eq!(adapted.unwrap()["properties"], expected);
}

#[test]
fn a_reference_into_a_branch_keeps_its_target() {
    let adapted = adapt(&json!({"oneOf": [
        {"properties": {"from": {"type": "string"}}},
        {"properties": {"to": {"$ref": "#/oneOf/0/properties/from"}}},
    ]}))
    .unwrap();
    let target = adapted["properties"]["to"]["$ref"].as_str().unwrap();
    assert_eq!(adapted.pointer(&target[1..]), Some(&json!({"type": "string"})));
}

#[test]
fn what_cannot_be_adapted_says_why() {
    for (schema, why) in [
        (json!(false), "not an object"),
        (json!({"type": "string"}), "not an object"),
        (json!({"anyOf": [{"type": "string"}]}), "not an object"),
        (json!({"$ref": "#"}), "cyclic"),
        (json!({"properties": {"a": {"$ref": "#/$defs/Gone"}}}), "does not have"),
        (json!({"properties": {"a": {"type": "int"}}}), "not valid at /properties/a/type"),
        (json!({"$ref": "#/$defs/Gone"}), "does not have"),
        (json!({"properties": {"a": {"$ref": "other.json"}}}), "another document"),
    ] {
        assert!(adapt(&schema).unwrap_err().contains(why), "{schema}");
    }
}
