//! A PostgreSQL store for headstart sessions.
