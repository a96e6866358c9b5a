//! The protocols, on the scripted model. `scripts/ui/test.sh` reads those for chat with the real clients.

mod grants;
mod long;
mod protocols;
#[cfg(feature = "voice")]
mod relay;
mod support;
#[cfg(feature = "voice")]
mod voice;
