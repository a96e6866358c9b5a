//! MCP servers as headstart tools.
