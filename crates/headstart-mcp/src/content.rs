//! A call's result, as blocks that every provider accepts.
//!
//! A block that a provider rejects costs a request, and takes the round's other media with it. So
//! media is passed on by what its bytes are, and anything else becomes a note.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use headstart::{
    message::{Block, Media},
    tool::{ToolError, ToolOutput},
};
use imagesize::ImageType;
use serde_json::Value;

use crate::util::one_line;

/// Five megabytes once in base64, the limit of the strictest provider.
const MAX_IMAGE_BYTES: usize = 5 * 1024 * 1024 / 4 * 3;
/// The longest side that it accepts, which a screenshot of a whole page can pass.
const MAX_IMAGE_SIDE: usize = 8000;
const MAX_PDF_BYTES: usize = 10_000_000;

/// The blocks of a result, whose `structuredContent` the client has left as JSON text.
pub(crate) fn output(result: &Value) -> Result<ToolOutput, ToolError> {
    let mut blocks = match &result["content"] {
        Value::Array(items) => items.iter().map(block).collect(),
        Value::Null => Vec::new(),
        item => vec![block(item)],
    };
    if let Some(json) = result["structuredContent"].as_str()
        && let Ok(structured) = serde_json::from_str::<Value>(json)
        && !structured.is_null()
        && !repeats(&structured, &result["content"])
    {
        blocks.push(Block::text(json));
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
        "" => Block::text(item.as_str().map_or_else(|| item.to_string(), str::to_owned)),
        kind => Block::text(format!("[content of the unknown type {:?}]", one_line(kind))),
    }
}

fn binary(label: &str, claimed_type: &str, base64: &str) -> Block {
    let compact: Vec<_> = base64.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let Ok(bytes) = BASE64_STANDARD.decode(compact) else {
        return Block::text(format!("[{label}: not valid base64]"));
    };
    if let (Some(media_type), Ok(size)) = (image_type(&bytes), imagesize::blob_size(&bytes)) {
        let fits = |side| (1..=MAX_IMAGE_SIDE).contains(&side);
        if bytes.len() <= MAX_IMAGE_BYTES && fits(size.width) && fits(size.height) {
            return Block::Image(Media::from_bytes(media_type, bytes));
        }
        return Block::text(format!(
            "[{label}: {}x{} pixels in {} bytes, not shown; the limits are {MAX_IMAGE_SIDE} \
             pixels a side and {MAX_IMAGE_BYTES} bytes]",
            size.width,
            size.height,
            bytes.len(),
        ));
    }
    let has_end = || bytes.windows(5).rev().any(|marker| marker == b"%%EOF");
    if bytes.starts_with(b"%PDF-") && bytes.len() <= MAX_PDF_BYTES && has_end() {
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
    match imagesize::image_type(bytes).ok()? {
        ImageType::Png => Some("image/png"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Gif => Some("image/gif"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

/// Whether the content has every value of the structured result, bare or in JSON. Most servers send
/// both; some put only a summary in the content.
fn repeats(structured: &Value, content: &Value) -> bool {
    let texts = leaves(content).filter_map(Value::as_str);
    let parsed: Vec<Value> = texts.flat_map(serde_json::from_str).collect();
    let said: HashSet<_> = parsed.iter().chain([content]).flat_map(leaves).collect();
    content.get(0).is_some() && leaves(structured).all(|value| said.contains(value))
}

fn leaves(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Array(items) if !items.is_empty() => Box::new(items.iter().flat_map(leaves)),
        Value::Object(fields) if !fields.is_empty() => Box::new(fields.values().flat_map(leaves)),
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

    const PDF: &str = "%PDF-1\n%%EOF\n";

    fn base64(bytes: impl AsRef<[u8]>) -> String {
        BASE64_STANDARD.encode(bytes)
    }

    #[test]
    fn each_kind_of_content_becomes_a_block() {
        let png_of = |height: u32| {
            [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01".as_slice(), &height.to_be_bytes()].concat()
        };
        let png = png_of(8000);
        let huge = [png_of(1), vec![0; MAX_IMAGE_BYTES - 23]].concat();
        let too_large = |size| {
            let limits = "the limits are 8000 pixels a side and 3932160 bytes";
            Block::text(format!("[image: {size} bytes, not shown; {limits}]"))
        };
        let image = |data: String| json!({"type": "image", "mimeType": "image/jpeg", "data": data});
        let blob = |kind: &str, bytes: &str| {
            let resource = json!({"uri": "x:1", "mimeType": kind, "blob": base64(bytes)});
            json!({"type": "resource", "resource": resource})
        };
        for (item, expected) in [
            (json!({"type": "text", "text": "hi"}), Block::text("hi")),
            (image(base64(&png)), Block::Image(Media::from_bytes("image/png", &png))),
            (image("?".into()), Block::text("[image: not valid base64]")),
            (image(String::new()), Block::text("[image: 0 bytes of \"image/jpeg\", not shown]")),
            (
                image(base64(&png[..12])),
                Block::text("[image: 12 bytes of \"image/jpeg\", not shown]"),
            ),
            (image(base64(huge)), too_large("1x1 pixels in 3932161")),
            (image(base64(png_of(8001))), too_large("1x8001 pixels in 24")),
            (json!("hi"), Block::text("hi")),
            (json!({"rows": 3}), Block::text(r#"{"rows":3}"#)),
            (
                json!({"type": "resource", "resource": {"uri": "x:1", "text": "hi"}}),
                Block::text("[resource x:1]\nhi"),
            ),
            (blob("text/plain", "hi"), Block::text("[resource x:1]\nhi")),
            (blob("", PDF), Block::Document(Media::from_bytes("application/pdf", PDF))),
            (blob("", "%PDF-1"), Block::text("[resource x:1: 6 bytes of \"\", not shown]")),
            (
                json!({"type": "resource_link", "uri": "x:1", "name": "One"}),
                Block::text("[link to resource x:1] One"),
            ),
            (json!({"type": "video"}), Block::text("[content of the unknown type \"video\"]")),
        ] {
            for content in [json!([item]), item] {
                assert_eq!(output(&json!({"content": content})).unwrap(), expected.clone().into());
            }
        }
    }

    #[test]
    fn a_structured_result_is_shown_unless_the_content_says_the_same() {
        for (text, structured, shown) in [
            (None, json!({"n": 3}), true),
            (Some("Found some."), json!({"ids": [7, 8]}), true),
            (Some("{ \"a\": \"x\\ny\" }"), json!({"a": "x\ny"}), false),
            (Some("Found 12."), json!({"ids": [1, 2]}), true),
            (Some("Done."), json!({"errors": []}), true),
            (Some("[1, 2]"), json!({"result": [1, 2]}), false),
            (Some("x\ny"), json!({"content": "x\ny"}), false),
        ] {
            let content = Vec::from_iter(text.map(|text| json!({"type": "text", "text": text})));
            let result = json!({"content": content, "structuredContent": structured.to_string()});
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
