//! Files, search, shell, skills and sub-agents for headstart.
