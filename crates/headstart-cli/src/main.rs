//! The `headstart` program.

mod demo;

use clap::Parser;

/// An agent that starts each tool call while the model is still writing the next.
#[derive(Debug, Parser)]
#[command(name = "headstart", version)]
enum Command {
    /// Draw one task's timeline under three dispatch modes. Needs no key and no network.
    Demo,
}

#[tokio::main]
async fn main() -> Result<(), headstart::BoxError> {
    match Command::parse() {
        Command::Demo => demo::show(&mut std::io::stdout(), 80).await,
    }
}
