//! A local search over deferred tools.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
};

use bm25::{Embedder, EmbedderBuilder, Scorer, Tokenizer};
use headstart::{
    Effects,
    message::ToolSpec,
    tool::{DynTool, IntoTool, Tool, ToolContext, ToolError, ToolOutput},
};
use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use serde_json::Value;
use tokio::task::{JoinHandle, spawn_blocking};

const DESCRIPTION: &str = "Find more tools. Most of your tools are not listed until you find them \
    here, so search before you conclude that something cannot be done. The best matches can be \
    called from your next message on.";

/// How many catalogues keep their index. One tool may serve several agents.
const MAX_INDEXES: usize = 8;
/// How much of one tool's text is indexed.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// How much of a description an answer repeats. The whole of it comes with the tool.
const MAX_SUMMARY_BYTES: usize = 160;

/// The tool `tool_search`, with which the model finds [deferred](DynTool::deferred) tools on any
/// wire. What it finds is listed in every later request of the session.
///
/// It ranks by BM25 over each tool's name, description, parameters and enumerated values, so it
/// matches words and their English inflections, not meanings. A tool that the query names comes
/// first. It is pure.
///
/// ```
/// use headstart::{Agent, tool};
/// use headstart_sim::{Sim, Turn};
/// use headstart_tools::tool_search;
/// use serde_json::json;
///
/// /// Give a customer their money back.
/// #[tool]
/// async fn refund_order(order: u64) {}
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), headstart::BoxError> {
/// let search = Turn::new().call("tool_search", json!({"query": "refunds"}));
/// let model = Sim::new([search, Turn::new().text("Which order?")]);
/// let agent =
///     Agent::builder(model.clone()).tool(tool_search()).tool(refund_order().deferred()).build()?;
///
/// agent.query("I want my money back.").await?;
/// assert_eq!(model.requests()[0].tool_names(), ["tool_search"]);
/// assert_eq!(model.requests()[1].tool_names(), ["tool_search", "refund_order"]);
/// # Ok(())
/// # }
/// ```
///
/// A search that adds a tool changes the request's list of tools, and so misses the provider's
/// prompt cache. Do not defer the tools that most tasks need.
///
/// # Ranking
///
/// A name is split into words, as in `getUser` or `get_user`, and counts twice. A description
/// includes its examples, limits, output format and cost hint. Each Han or kana character is one
/// word. Tools with equal scores keep the order in which they were added.
///
/// A test measures the ranking, on model-written queries and 1,000 generated tools. For 20 queries
/// in the catalogue's own words, the right tool is first every time. For 20 in other words, it is
/// first for 5 and among the first five for 13.
///
/// The index is built on a blocking thread while the model writes its first query or, if hooks or
/// rules turn preparation off, when the call runs. It is rebuilt only when the tools change.
///
/// # Limits
///
/// A query has at most 1,000 characters. It gets 5 matches unless its `limit` says otherwise, and
/// at most 20. The first 16 KiB of each tool's text are searched.
pub fn tool_search() -> DynTool {
    Search::default().tool()
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    /// What you want to do, in the words that a tool's description would use; or names of tools.
    #[schemars(length(max = 1000))]
    query: String,
    /// The most tools to return.
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = 20))]
    limit: usize,
}

fn default_limit() -> usize {
    5
}

#[derive(Clone, Default)]
struct Search {
    /// One index for each catalogue of tools. The most recently used comes last.
    indexes: Arc<Mutex<Vec<CachedIndex>>>,
}

struct CachedIndex {
    /// The cache's key, compared by address. A `Weak` keeps the allocation, so no other catalogue
    /// can get the same address.
    catalogue: Weak<[ToolSpec]>,
    index: Arc<OnceLock<Index>>,
}

impl Search {
    /// The tool, which builds its index while the model is still writing the query.
    fn tool(self) -> DynTool {
        self.clone().into_tool().prepare(move |_, cx| {
            let building = self.with_index(&cx, |_| ());
            async { _ = building.await }
        })
    }

    /// Starts `work` off the runtime, with the index of the call's catalogue.
    fn with_index<T: Send + 'static>(
        &self,
        cx: &ToolContext,
        work: impl FnOnce(&Index) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (index, catalogue) = (self.index_of(cx.tools()), cx.tools().clone());
        spawn_blocking(move || work(index.get_or_init(|| Index::new(&catalogue))))
    }

    fn index_of(&self, catalogue: &Arc<[ToolSpec]>) -> Arc<OnceLock<Index>> {
        let catalogue = Arc::downgrade(catalogue);
        let mut indexes = self.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        indexes.retain(|cached| cached.catalogue.strong_count() > 0);
        let index = match indexes.iter().position(|cached| cached.catalogue.ptr_eq(&catalogue)) {
            Some(at) => indexes.remove(at).index,
            None => Arc::default(),
        };
        if indexes.len() == MAX_INDEXES {
            indexes.remove(0);
        }
        indexes.push(CachedIndex { catalogue, index: index.clone() });
        index
    }
}

impl Tool for Search {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Input>("tool_search", DESCRIPTION)
    }

    fn max_effects(&self) -> Effects {
        Effects::pure()
    }

    async fn call(&self, input: Input, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        Ok(self.with_index(&cx, move |index| index.answer(&input)).await?)
    }
}

/// The deferred tools of one catalogue, each known to the scorer by its position.
struct Index {
    tools: Vec<ToolSpec>,
    embedder: Embedder<u64, WordTokenizer>,
    scorer: Scorer<usize, u64>,
}

impl Index {
    fn new(catalogue: &[ToolSpec]) -> Self {
        let tools: Vec<_> = catalogue.iter().filter(|spec| spec.is_deferred()).cloned().collect();
        let texts: Vec<_> = tools.iter().map(indexed_text).collect();
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        let embedder =
            EmbedderBuilder::<u64, _>::with_tokenizer_and_fit_to_corpus(WordTokenizer, &texts)
                .build();
        let mut scorer = Scorer::new();
        for (at, text) in texts.iter().enumerate() {
            scorer.upsert(&at, embedder.embed(text));
        }
        Self { tools, embedder, scorer }
    }

    /// The tools that the query names, then the others that match, best first.
    fn rank(&self, query: &str) -> impl Iterator<Item = &ToolSpec> {
        let terms = query.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        // A single word counts as a tool's name only if it is the whole query. Otherwise a tool
        // called `list` would come first for every sentence with that word.
        let is_name = |term: &&str| *term == query.trim() || term.to_snake_case().contains('_');
        let position = |name| self.tools.iter().position(|tool| tool.name() == name);
        let named = terms.filter(is_name).filter_map(position);

        let mut matches = self.scorer.matches(&self.embedder.embed(query));
        // The scorer leaves ties in the order of a hash set.
        matches.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.id.cmp(&b.id)));

        let mut seen = HashSet::new();
        let ranked = named.chain(matches.into_iter().map(|found| found.id));
        ranked.filter(move |at| seen.insert(*at)).map(|at| &self.tools[at])
    }

    fn answer(&self, input: &Input) -> ToolOutput {
        if self.tools.is_empty() {
            return "There are no more tools than those already listed.".into();
        }
        let found: Vec<_> = self.rank(&input.query).take(input.limit).collect();
        if found.is_empty() {
            let count = self.tools.len();
            return format!("None of the {count} tools matches. Try other words.").into();
        }
        let mut text = String::from("You can now call these tools, best match first:");
        for tool in &found {
            let summary = tool.description().lines().next().unwrap_or_default();
            let summary = &summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)];
            text.extend(["\n- ", tool.name(), ": ", summary]);
        }
        ToolOutput::from(text).loading(found.iter().map(|tool| tool.name()))
    }
}

/// The text that is indexed for a tool. The name is the best signal, so it is included twice.
fn indexed_text(spec: &ToolSpec) -> String {
    let mut text = [spec.name(), spec.name(), spec.description()].join("\n");
    add_schema(&spec.schema().decode().unwrap_or_default(), &mut text);
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

/// Adds a schema's parameter names, descriptions and enumerated values, but not its keywords. The
/// parser has bounded its depth.
fn add_schema(schema: &Value, text: &mut String) {
    if let Value::Array(schemas) = schema {
        schemas.iter().for_each(|schema| add_schema(schema, text));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for (name, schema) in properties {
                    text.extend(["\n", name]);
                    add_schema(schema, text);
                }
            }
            ("description" | "const", Value::String(words)) => text.extend(["\n", words]),
            ("enum", Value::Array(values)) => {
                text.extend(values.iter().filter_map(Value::as_str).flat_map(|word| ["\n", word]));
            }
            _ => add_schema(value, text),
        }
    }
}

/// Splits prose and identifiers into stemmed, lower-case words.
struct WordTokenizer;

/// Words too common to distinguish one tool from another.
const STOP_WORDS: &[&str] = &[
    "a", "an", "and", "are", "as", "at", "be", "by", "can", "do", "for", "from", "i", "in", "is",
    "it", "its", "me", "my", "of", "on", "or", "our", "s", "that", "the", "this", "to", "we",
    "with", "you", "your",
];

impl Tokenizer for WordTokenizer {
    fn tokenize(&self, text: &str) -> Vec<String> {
        let mut words: Vec<_> = text.matches(is_unspaced).map(String::from).collect();
        for word in text.split(|c: char| !c.is_alphanumeric() || is_unspaced(c)) {
            // `GitHub` is found as `github`, and `getUser` as `get` and `user`.
            let parts = word.to_snake_case();
            if parts.contains('_') {
                words.push(word.to_lowercase());
            }
            words.extend(parts.split_terminator('_').map(String::from));
        }
        let stemmer = Stemmer::create(Algorithm::English);
        let words = words.iter().filter(|word| !STOP_WORDS.contains(&word.as_str()));
        words.map(|word| stemmer.stem(word).into_owned()).collect()
    }
}

/// Kana and Han, which are written without spaces, so that each character counts as a word.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}')
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use headstart::Agent;
    use headstart_sim::{Gate, Sim, Turn};

    use super::*;

    #[tokio::test]
    async fn the_index_is_built_before_the_query_is_complete() {
        let (search, never) = (Search::default(), Gate::new());
        let turn = Turn::new().raw_call("tool_search", r#"{"query": "re"#).gate(&never);
        let agent = Agent::builder(Sim::new([turn])).tool(search.clone().tool()).build().unwrap();
        let is_built = || search.indexes.lock().unwrap().iter().any(|it| it.index.get().is_some());
        let built = tokio::time::timeout(Duration::from_secs(60), async {
            while !is_built() {
                tokio::task::yield_now().await;
            }
        });
        tokio::select! {
            built = built => built.unwrap(),
            ended = agent.query("Go.").into_future() => panic!("{ended:?}"),
        }
    }

    #[test]
    fn an_index_lasts_as_long_as_its_catalogue() {
        let catalogue = || Arc::from([ToolSpec::of::<Input>("a", "A.")]);
        let (search, first, second) = (Search::default(), catalogue(), catalogue());
        let index = search.index_of(&first);
        assert!(!Arc::ptr_eq(&index, &search.index_of(&second)));
        assert!(Arc::ptr_eq(&index, &search.index_of(&first)));

        drop(first);
        search.index_of(&second);
        assert_eq!(Arc::strong_count(&index), 1);

        let many: Vec<_> = (0..20).map(|_| catalogue()).collect();
        many.iter().for_each(|catalogue| drop(search.index_of(catalogue)));
        assert_eq!(search.indexes.lock().unwrap().len(), MAX_INDEXES);
    }
}
