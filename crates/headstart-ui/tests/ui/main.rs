//! The two protocols, on the scripted model. `scripts/ui/test.sh` reads them with the real clients.

mod grants;
mod long;
mod protocols;
mod support;
