//! Lists the libraries' public API, and finds the dependencies that it exposes.
//!
//! Run it through `check.sh`. An item that `headstart` re-exports is listed in full under the crate
//! that defines it.

use std::{
    collections::{BTreeSet, HashSet},
    error::Error,
    fs,
    path::Path,
    process::ExitCode,
};

use public_api::{PublicItem, tokens::Token};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The other crates that a signature may name. docs/architecture.md says why.
const EXPOSED: [&str; 14] = [
    "alloc",
    "aws_credential_types",
    "bytes",
    "core",
    "futures_core",
    "http",
    "http_body",
    "schemars",
    "serde",
    "serde_core",
    "serde_json",
    "std",
    "tower_layer",
    "tower_service",
];

/// Traits that the compiler or `pin_project!` implements, and that are not listed.
const INCIDENTAL: [&str; 6] = [
    "::Freeze ",
    "::RefUnwindSafe ",
    "::StructuralPartialEq ",
    "::UnsafeUnpin ",
    "::UnwindSafe ",
    "pin_project_lite::",
];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (docs, listings, record) = match args.as_slice() {
        [docs, listings] => (docs, listings, false),
        [docs, listings, flag] if flag == "--record" => (docs, listings, true),
        _ => return Err("usage: check.sh [--record]".into()),
    };
    let mut faults = Vec::new();
    for library in libraries()? {
        let items = items(&Path::new(docs).join(format!("{library}.json")))?;
        let leaks = items.iter().filter(|item| names_a_private_dependency(item));
        faults.extend(leaks.map(|item| format!("exposes a dependency: {item}")));
        let lines: Vec<String> = items.iter().map(PublicItem::to_string).collect();
        let listing = Path::new(listings).join(format!("{library}.txt"));
        faults.extend(compare(&library, &lines, &listing, record)?);
    }
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The names of the libraries under `crates/`.
fn libraries() -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir("crates")? {
        let entry = entry?;
        if entry.path().join("src/lib.rs").exists() {
            names.insert(entry.file_name().to_string_lossy().replace('-', "_"));
        }
    }
    Ok(names)
}

fn is_ours(library: &str) -> bool {
    library == "headstart" || library.starts_with("headstart_")
}

/// A library's public items, less the methods that follow from implementing a trait.
fn items(json: &Path) -> Result<Vec<PublicItem>> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let has_keyword = |item: &PublicItem, word: &str| {
        item.tokens()
            .any(|token| matches!(token, Token::Keyword(it) | Token::Kind(it) if it == word))
    };
    let is_trait_impl =
        |item: &&PublicItem| item.to_string().starts_with("impl") && has_keyword(item, "for");
    let trait_impls: HashSet<_> = api.items().filter(is_trait_impl).map(PublicItem::id).collect();
    let is_listed = |item: &PublicItem| {
        let follows =
            item.parent_id().is_some_and(|id| trait_impls.contains(&id)) && has_keyword(item, "fn");
        let line = item.to_string();
        !follows && !INCIDENTAL.iter().any(|name| line.contains(name))
    };
    Ok(api.items().filter(|item| is_listed(item)).cloned().collect())
}

fn names_a_private_dependency(item: &PublicItem) -> bool {
    let line = item.to_string();
    let paths = line.split(|c: char| !is_in_path(c));
    paths.filter_map(|path| Some(path.split_once("::")?.0)).any(|root| {
        root.starts_with(char::is_lowercase) && !EXPOSED.contains(&root) && !is_ours(root)
    })
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}

/// A line of `library`, with each type of our other libraries written as `crate::Type`.
///
/// rustdoc names such a type by the private module that defines it, and that module is free to change.
fn without_private_modules(library: &str, line: &str) -> String {
    let mut shortened = line.to_owned();
    for path in line.split(|c: char| !is_in_path(c)) {
        if let Some((root, _)) = path.split_once("::")
            && let Some((_, name)) = path.rsplit_once("::")
            && root != library
            && is_ours(root)
        {
            shortened = shortened.replacen(path, &format!("{root}::{name}"), 1);
        }
    }
    shortened
}

/// How `lines` differ from the listing. With `record`, they replace it.
fn compare(library: &str, lines: &[String], listing: &Path, record: bool) -> Result<Vec<String>> {
    let lines: Vec<String> =
        lines.iter().map(|line| without_private_modules(library, line)).collect();
    if record {
        fs::write(listing, lines.join("\n") + "\n")?;
    }
    let advice = "record the listing with `just api`";
    let Ok(text) = fs::read_to_string(listing) else {
        return Ok(vec![format!("{} cannot be read: {advice}", listing.display())]);
    };
    let listed: BTreeSet<&str> = text.lines().collect();
    let present: BTreeSet<&str> = lines.iter().map(String::as_str).collect();
    let removed = listed.difference(&present).map(|line| format!("- {line}"));
    let added = present.difference(&listed).map(|line| format!("+ {line}"));
    let mut faults: Vec<String> = removed.chain(added).collect();
    if !faults.is_empty() {
        faults.push(format!("{} is out of date: {advice}", listing.display()));
    }
    Ok(faults)
}
