//! Tracing, when `RUST_LOG` asks for it.

use std::{
    env,
    io::{self, Write},
};

use tracing_subscriber::{EnvFilter, fmt::format::FmtSpan};

use crate::{console::escape, exit::Failure};

/// Sends traces to standard error if `RUST_LOG` is set, and says whether it is.
pub(crate) fn start() -> Result<bool, Failure> {
    let Some(filter) = env::var("RUST_LOG").ok().filter(|it| !it.is_empty()) else {
        return Ok(false);
    };
    let filter =
        EnvFilter::try_new(filter).map_err(|why| Failure::misuse(format!("RUST_LOG: {why}")))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_span_events(FmtSpan::CLOSE)
        .with_ansi(false)
        .log_internal_errors(false)
        .with_writer(|| Escaped)
        .init();
    Ok(true)
}

/// Standard error, for lines that may quote a model or a server.
struct Escaped;

impl Write for Escaped {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape::exact(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
