//! Each feature, through the interface that users call, beside a peer or a plain baseline.

mod files;
mod front_ends;
mod mcp;
mod project;
mod replay;
mod search;
mod shell;
mod stores;
mod table;
mod voice;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use headstart::BoxError;

/// Times each feature at a small and a large size, in turn with a peer or a plain baseline, and
/// prints a Markdown table. The model is scripted and takes no time.
#[derive(Parser)]
struct Args {
    /// What to measure; everything if none is named
    parts: Vec<Part>,
    /// Search and sandbox this folder in place of the generated ones. Nothing in it is changed
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Also measure the PostgreSQL store, in this database. Use a throwaway one
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Be an MCP server with this many tools
    #[arg(long, hide = true)]
    serve_mcp: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Files,
    Shell,
    Mcp,
    Stores,
    FrontEnds,
    Voice,
    Replay,
    // These come last, because writing their folders back to disk would slow the others' syncs.
    Search,
    Sandbox,
}

fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    if let Some(tools) = args.serve_mcp {
        return mcp::serve(tools);
    }
    tokio::runtime::Runtime::new()?.block_on(measure(args))
}

async fn measure(args: Args) -> Result<(), BoxError> {
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    let projects = || project::projects(args.project.as_deref());
    table::print_header();
    for part in parts {
        match part {
            Part::Files => files::measure().await?,
            Part::Search => search::measure(&projects()?).await?,
            Part::Shell => shell::measure().await?,
            Part::Sandbox => shell::measure_sandbox(&projects()?).await?,
            Part::Mcp => mcp::measure().await?,
            Part::Stores => stores::measure(args.postgres.as_deref()).await?,
            Part::FrontEnds => front_ends::measure().await?,
            Part::Voice => voice::measure().await?,
            Part::Replay => replay::measure().await?,
        }
    }
    Ok(())
}
