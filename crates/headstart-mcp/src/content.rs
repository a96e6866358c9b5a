//! A call's result, as blocks that every provider accepts.
//!
//! A block that a provider rejects would stay in the history and fail every later request, so
//! media is passed on by what its bytes are, and anything else becomes a note.

use base64::{Engine, prelude::BASE64_STANDARD};
use headstart::{
    message::{Block, Media},
    tool::{ToolError, ToolOutput},
};
use serde_json::Value;

use crate::util::one_line;

/// Five megabytes once in base64, the limit of the strictest provider.
const MAX_IMAGE_BYTES: usize = 5 * 1024 * 1024 / 4 * 3;
/// How many values of a structured result are looked for in the content.
const SAMPLED_VALUES: usize = 64;

pub(crate) fn output(result: &Value) -> Result<ToolOutput, ToolError> {
    let content = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let mut blocks: Vec<_> = content.iter().map(block).collect();
    let structured = &result["structuredContent"];
    if !structured.is_null() && !repeats(structured, &result["content"]) {
        blocks.push(Block::text(structured.to_string()));
    }
    if result["isError"] != true {
        return Ok(blocks.into());
    }
    let text = blocks.iter().filter_map(Block::as_text).collect::<Vec<_>>().join("\n");
    Err(if text.trim().is_empty() {
        "The tool failed, and gave no reason.".into()
    } else {
        text.into()
    })
}

fn block(item: &Value) -> Block {
    match text(item, "type") {
        "text" => Block::text(text(item, "text")),
        kind @ ("image" | "audio") => binary(kind, text(item, "mimeType"), text(item, "data")),
        "resource" => {
            let resource = &item["resource"];
            let label = format!("resource {}", text(resource, "uri"));
            match resource["text"].as_str() {
                Some(text) => Block::text(format!("[{label}]\n{text}")),
                None => binary(&label, text(resource, "mimeType"), text(resource, "blob")),
            }
        }
        "resource_link" => {
            let about = ["name", "mimeType", "description"].map(|key| text(item, key));
            let about: Vec<_> = about.into_iter().filter(|text| !text.is_empty()).collect();
            Block::text(format!("[link to resource {}] {}", text(item, "uri"), about.join(", ")))
        }
        kind => Block::text(format!("[content of the unknown type {:?}]", one_line(kind))),
    }
}

fn binary(label: &str, claimed_type: &str, base64: &str) -> Block {
    let compact: Vec<_> = base64.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let Ok(bytes) = BASE64_STANDARD.decode(compact) else {
        return Block::text(format!("[{label}: not valid base64]"));
    };
    if let Some(media_type) = image_type(&bytes).filter(|_| bytes.len() <= MAX_IMAGE_BYTES) {
        return Block::Image(Media::from_bytes(media_type, bytes));
    }
    if bytes.starts_with(b"%PDF-") {
        return Block::Document(Media::from_bytes("application/pdf", bytes));
    }
    let is_text = claimed_type.starts_with("text/")
        || ["json", "xml"].iter().any(|suffix| claimed_type.ends_with(suffix));
    Block::text(match str::from_utf8(&bytes) {
        Ok(text) if is_text => format!("[{label}]\n{text}"),
        _ => format!("[{label}: {} bytes of {claimed_type:?}, not shown]", bytes.len()),
    })
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Whether the content already says what the structured result does. Most servers send both; some
/// put only a summary in the content.
fn repeats(structured: &Value, content: &Value) -> bool {
    let texts: Vec<_> = leaves(content).filter_map(Value::as_str).collect();
    let is_copy = |text: &&str| serde_json::from_str::<Value>(text).is_ok_and(|v| v == *structured);
    let is_said = |value: &Value| {
        let wanted = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        texts.iter().any(|text| text.contains(&wanted))
    };
    !texts.is_empty()
        && (texts.iter().any(is_copy) || leaves(structured).take(SAMPLED_VALUES).all(is_said))
}

fn leaves(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().flat_map(leaves)),
        Value::Object(fields) => Box::new(fields.values().flat_map(leaves)),
        leaf => Box::new([leaf].into_iter()),
    }
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn base64(bytes: impl AsRef<[u8]>) -> String {
        BASE64_STANDARD.encode(bytes)
    }

    #[test]
    fn each_kind_of_content_becomes_a_block() {
        let png = b"\x89PNG\r\n";
        let huge = [png.as_slice(), &vec![0; MAX_IMAGE_BYTES - 5]].concat();
        let image = |data: String| json!({"type": "image", "mimeType": "image/jpeg", "data": data});
        let blob = |kind: &str, bytes: &str| {
            let resource = json!({"uri": "x:1", "mimeType": kind, "blob": base64(bytes)});
            json!({"type": "resource", "resource": resource})
        };
        for (item, expected) in [
            (json!({"type": "text", "text": "hi"}), Block::text("hi")),
            (image(base64(png)), Block::Image(Media::from_bytes("image/png", png))),
            (image("?".into()), Block::text("[image: not valid base64]")),
            (image(String::new()), Block::text("[image: 0 bytes of \"image/jpeg\", not shown]")),
            (
                image(base64(huge)),
                Block::text("[image: 3932161 bytes of \"image/jpeg\", not shown]"),
            ),
            (
                json!({"type": "resource", "resource": {"uri": "x:1", "text": "hi"}}),
                Block::text("[resource x:1]\nhi"),
            ),
            (blob("text/plain", "hi"), Block::text("[resource x:1]\nhi")),
            (blob("", "%PDF-1"), Block::Document(Media::from_bytes("application/pdf", "%PDF-1"))),
            (
                json!({"type": "resource_link", "uri": "x:1", "name": "One"}),
                Block::text("[link to resource x:1] One"),
            ),
            (json!({"type": "video"}), Block::text("[content of the unknown type \"video\"]")),
        ] {
            assert_eq!(output(&json!({"content": [item]})).unwrap().blocks(), [expected]);
        }
    }

    #[test]
    fn a_structured_result_is_shown_unless_the_content_says_the_same() {
        for (text, structured, shown) in [
            (None, json!({"n": 3}), true),
            (Some("Found some."), json!({"ids": [7, 8]}), true),
            (Some("{ \"a\": \"x\\ny\" }"), json!({"a": "x\ny"}), false),
            (Some("x\ny"), json!({"content": "x\ny"}), false),
        ] {
            let content = Vec::from_iter(text.map(|text| json!({"type": "text", "text": text})));
            let result = json!({"content": content, "structuredContent": structured});
            let mut expected = Vec::from_iter(text.map(Block::text));
            expected.extend(shown.then(|| Block::text(structured.to_string())));
            assert_eq!(output(&result).unwrap().blocks(), expected);
        }
    }

    #[test]
    fn an_error_result_is_an_error_with_text() {
        let error = |content| output(&json!({"isError": true, "content": content})).unwrap_err();
        assert_eq!(error(json!([{"type": "text", "text": "No."}])).to_string(), "No.");
        assert_eq!(error(json!([])).to_string(), "The tool failed, and gave no reason.");
    }
}
