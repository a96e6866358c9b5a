//! The manual's tests: each Rust block is a doctest, and each relative link has a target.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )+

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),+];
    };
}

pages! {
    readme: "README.md",
    agent_sdk: "docs/reference/agent-sdk.md",
    architecture: "docs/architecture.md",
    chat_and_voice: "docs/chat-and-voice.md",
    cli: "docs/reference/cli.md",
    coding_agent: "docs/coding-agent.md",
    service: "docs/service.md",
    glossary: "docs/reference/glossary.md",
    guide: "docs/guide.md",
    limits: "docs/reference/limits.md",
    mcp: "docs/reference/mcp.md",
    models: "docs/reference/models.md",
    performance: "docs/performance.md",
    permissions: "docs/reference/permissions.md",
    speculation: "docs/reference/speculation.md",
    own_loop: "docs/own-loop.md",
    self_hosted: "docs/reference/self-hosted.md",
    refusals: "docs/reference/refusals.md",
    sessions: "docs/reference/sessions.md",
    shell: "docs/reference/shell.md",
    storage: "docs/reference/storage.md",
    sub_agents: "docs/reference/sub-agents.md",
    testing: "docs/reference/testing.md",
    tools: "docs/reference/tools.md",
    traces: "docs/reference/traces.md",
    waiting: "docs/reference/waiting.md",
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        path::{Path, PathBuf},
    };

    use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

    use super::PAGES;

    fn root() -> &'static Path {
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
    }

    /// The Markdown files below a folder, less those that git ignores.
    fn markdown_in(folder: &Path) -> Vec<PathBuf> {
        let walk = ignore::WalkBuilder::new(folder).require_git(false).build();
        let paths = walk.map(|entry| entry.unwrap().into_path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
    }

    #[derive(Default)]
    struct Page {
        links: Vec<String>,
        anchors: Vec<String>,
    }

    impl Page {
        fn read(path: &Path) -> Self {
            let markdown = fs::read_to_string(path).unwrap();
            let (mut page, mut heading) = (Self::default(), String::new());
            for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
                match event {
                    Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                        page.links.push(dest_url.into_string());
                    }
                    Event::Start(Tag::Heading { .. }) => heading.clear(),
                    Event::Text(text) | Event::Code(text) => heading.push_str(&text),
                    Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&heading)),
                    _ => {}
                }
            }
            page
        }
    }

    /// The anchor that GitHub gives a heading.
    fn anchor(heading: &str) -> String {
        let is_dropped = |c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_');
        heading.to_lowercase().replace(' ', "-").replace(is_dropped, "")
    }

    fn resolves(from: &Path, link: &str) -> bool {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
        target.exists()
            && (anchor.is_empty() || Page::read(&target).anchors.iter().any(|has| has == anchor))
    }

    #[test]
    fn every_page_is_listed() {
        let mut pages = markdown_in(&root().join("docs"));
        assert!(!pages.is_empty());
        pages.retain(|page| !PAGES.iter().any(|listed| root().join(listed) == *page));
        assert!(pages.is_empty(), "add these to `pages!`: {pages:#?}");
    }

    #[test]
    fn every_relative_link_resolves() {
        let mut broken = Vec::new();
        for path in markdown_in(root()) {
            let mut links = Page::read(&path).links;
            links.retain(|link| !link.contains(':') && !resolves(&path, link));
            broken.extend(links.iter().map(|link| format!("{}: {link}", path.display())));
        }
        assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
    }

    #[test]
    fn a_missing_file_or_anchor_does_not_resolve() {
        let from = root().join("docs/architecture.md");
        assert!(resolves(&from, "#invariants"));
        assert!(resolves(&from, "../CONTRIBUTING.md#compatibility"));
        assert!(!resolves(&from, "../CONTRIBUTING.md#invariants"));
        assert!(!resolves(&from, "nowhere.md"));
    }
}
