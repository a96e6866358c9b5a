//! The expansion stays quiet under strict lints.
#![warn(unused, unused_qualifications, unused_results, clippy::pedantic, clippy::nursery)]
#![warn(missing_docs, missing_debug_implementations, missing_copy_implementations)]

/// Public tools, where the lints on a crate's interface apply.
pub mod exported {
    /// A name of the prelude, shadowed as many crates do.
    pub type Result<T> = std::io::Result<T>;

    /// No parameters.
    #[headstart::tool]
    pub async fn nothing() -> Result<()> {
        Ok(())
    }

    /// Many parameters, of which the effects use one.
    #[headstart::tool(effects = headstart::Effects::reads(headstart::Resource::new(a)))]
    #[allow(clippy::many_single_char_names)]
    pub async fn many(a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8) -> &'static str {
        if a + b + c + d == e + f + g + h { "level" } else { "uneven" }
    }

    /// A lint that the function expects is still met.
    #[headstart::tool]
    #[expect(unused_variables)]
    #[must_use = "give it to an agent"]
    pub async fn careless(unused: bool) {}

    /// Old.
    #[headstart::tool]
    #[deprecated = "use `nothing`"]
    pub async fn old() {}
}

mod weather {
    /// Named like its module.
    #[headstart::tool]
    pub(super) async fn weather(city: String) -> String {
        city
    }
}
use weather::weather;

#[test]
fn visibility_and_attributes_are_kept() {
    assert_eq!(exported::nothing().spec().name(), "nothing");
    assert_eq!(exported::many().spec().name(), "many");
    assert_eq!(exported::careless().spec().name(), "careless");
    #[expect(deprecated)]
    let old = exported::old();
    assert_eq!(old.spec().name(), "old");
    assert_eq!(weather().spec().name(), "weather");
}
