//! The #[tool] attribute of headstart.
