//! One server's entry in the file.

use std::{slice, time::Duration};

use jsonc_parser::{
    ast::{ObjectProp, Value},
    common::Ranged,
};

use super::reader::{Fields, Reader};
use crate::{
    client::{parse_header, parse_url},
    server::Server,
    template::{EffectsTemplate, malformed_segment},
};

/// `None` if it is disabled, in which case nothing else in it is looked at.
pub(super) fn server<'a>(
    reader: Reader<'a>,
    entry: &'a Value<'a>,
) -> Result<Option<Server>, String> {
    let fields = reader.fields(entry, "its entry")?;
    if fields.flag("disabled")? == Some(true) || fields.flag("enabled")? == Some(false) {
        return Ok(None);
    }
    let command = fields.find(&["command"])?;
    let url = fields.find(&["url", "serverUrl", "httpUrl"])?;
    let server = match (is_http(reader, fields)?, command, url) {
        (None | Some(false), Some(command), None) | (Some(false), Some(command), Some(_)) => {
            Ok(program(reader, fields, command)?)
        }
        (None | Some(true), None, Some(url)) | (Some(true), Some(_), Some(url)) => {
            Ok(http(reader, fields, url)?)
        }
        (Some(false), None, _) => Err("a stdio server needs a \"command\""),
        (Some(true), _, None) => Err("an http server needs a \"url\""),
        (None, None, None) => Err("it needs a \"command\" or a \"url\""),
        (None, Some(_), Some(_)) => Err("it has both a \"command\" and a \"url\"; keep one"),
    };
    settings(reader, fields, server.map_err(|why| reader.fault(entry.start(), why))?).map(Some)
}

fn is_http(reader: Reader<'_>, fields: Fields<'_>) -> Result<Option<bool>, String> {
    let Some(field) = fields.find(&["type"])? else { return Ok(None) };
    match reader.text_of(field)?.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
        "stdio" | "local" => Ok(Some(false)),
        "http" | "streamablehttp" | "remote" => Ok(Some(true)),
        "sse" => Err(reader.fault(
            field.start(),
            "the old \"sse\" transport is not supported; use the server's \"http\" URL, \
             which often ends in /mcp",
        )),
        _ => Err(reader.wrong(field, "\"stdio\" or \"http\"")),
    }
}

fn program<'a>(
    reader: Reader<'a>,
    fields: Fields<'a>,
    command: &ObjectProp<'_>,
) -> Result<Server, String> {
    let mut server = Server::command(path(reader, command)?);
    if let Some(field) = fields.find(&["args"])? {
        let args = field.value.as_array().ok_or_else(|| reader.wrong(field, "a list, […]"))?;
        for arg in &args.elements {
            server = server.arg(reader.string(arg, "args")?);
        }
    }
    if let Some(field) = fields.find(&["env"])? {
        for variable in reader.entries(field)? {
            server = server.env(variable.name.as_str(), reader.text_of(variable)?);
        }
    }
    if let Some(field) = fields.find(&["cwd"])? {
        server = server.current_dir(path(reader, field)?);
    }
    Ok(server)
}

fn path(reader: Reader<'_>, field: &ObjectProp<'_>) -> Result<String, String> {
    let path = reader.text_of(field)?;
    match path.trim() {
        "" => Err(reader.wrong(field, "a path, and is empty")),
        // "C:\tools\node" is valid JSON, with a tab and a line break in it.
        _ if path.contains(char::is_control) => {
            Err(reader.wrong(field, "a path with no control character; write each \\ as \\\\"))
        }
        path => Ok(path.to_owned()),
    }
}

fn http<'a>(
    reader: Reader<'a>,
    fields: Fields<'a>,
    url: &ObjectProp<'_>,
) -> Result<Server, String> {
    let parsed = parse_url(&reader.text_of(url)?).map_err(|why| reader.fault(url.start(), why))?;
    let mut server = Server::http(parsed);
    if let Some(field) = fields.find(&["headers"])? {
        for header in reader.entries(field)? {
            let (name, value) = (header.name.as_str(), reader.text_of(header)?);
            parse_header(name, &value).map_err(|why| reader.fault(header.start(), why))?;
            server = server.header(name, value);
        }
    }
    Ok(server)
}

fn settings<'a>(
    reader: Reader<'a>,
    fields: Fields<'a>,
    mut server: Server,
) -> Result<Server, String> {
    if fields.flag("confined")? == Some(true) {
        server = server.confined();
    }
    match fields.find(&["deferred"])? {
        Some(field) if field.value.as_object().is_some() => {
            for tool in reader.entries(field)? {
                server = server.defer_tool(tool.name.as_str(), reader.flag(tool)?);
            }
        }
        Some(field) => server = server.defer_tool("*", reader.flag(field)?),
        None => {}
    }
    if let Some(field) = fields.find(&["effects"])? {
        for tool in reader.entries(field)? {
            server = server.effects(tool.name.as_str(), template(reader, tool)?);
        }
    }
    if let Some(field) = fields.find(&["startupTimeoutSeconds"])? {
        server = server.startup_timeout(seconds(reader, field)?);
    }
    if let Some(field) = fields.find(&["callTimeoutSeconds"])? {
        server = server.call_timeout(seconds(reader, field)?);
    }
    Ok(server)
}

fn seconds(reader: Reader<'_>, field: &ObjectProp<'_>) -> Result<Duration, String> {
    let seconds = reader.text_of(field)?.trim().parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|d| !d.is_zero()).ok_or_else(|| reader.wrong(field, "a number above 0"))
}

/// Strict, unlike the rest: a misspelt key that was ignored would let writes overlap.
fn template<'a>(reader: Reader<'a>, tool: &'a ObjectProp<'a>) -> Result<EffectsTemplate, String> {
    const FORMS: &str = "\"pure\", \"read_only\", \"everything\", \"irreversible\", \
                         or an object with \"reads\" or \"writes\"";
    if let Value::StringLit(word) = &tool.value {
        return match word.value.as_ref() {
            "pure" => Ok(EffectsTemplate::pure()),
            "read_only" => Ok(EffectsTemplate::read_only()),
            "everything" => Ok(EffectsTemplate::everything()),
            "irreversible" => Ok(EffectsTemplate::everything().irreversible()),
            _ => Err(reader.wrong(tool, FORMS)),
        };
    }
    tool.value.as_object().ok_or_else(|| reader.wrong(tool, FORMS))?;
    let (mut claims, mut irreversible) = (Vec::new(), false);
    for field in reader.entries(tool)? {
        match field.name.as_str() {
            "reads" => {
                claims.extend(resources(reader, field)?.into_iter().map(EffectsTemplate::reads))
            }
            "writes" => {
                claims.extend(resources(reader, field)?.into_iter().map(EffectsTemplate::writes))
            }
            "irreversible" => irreversible = reader.flag(field)?,
            key => {
                let why = format!("{key:?} is not \"reads\", \"writes\" or \"irreversible\"");
                return Err(reader.fault(field.start(), why));
            }
        }
    }
    let all =
        claims.into_iter().reduce(EffectsTemplate::and).ok_or_else(|| reader.wrong(tool, FORMS))?;
    Ok(if irreversible { all.irreversible() } else { all })
}

fn resources(reader: Reader<'_>, field: &ObjectProp<'_>) -> Result<Vec<String>, String> {
    let values =
        field.value.as_array().map_or(slice::from_ref(&field.value), |list| &list.elements);
    let resource = |value: &Value<'_>| {
        let pattern = reader.string(value, field.name.as_str())?;
        match malformed_segment(&pattern) {
            None => Ok(pattern),
            Some(segment) => Err(reader.fault(
                value.start(),
                format!("{segment:?} must be a plain name or one whole {{argument}}"),
            )),
        }
    };
    values.iter().map(resource).collect()
}
