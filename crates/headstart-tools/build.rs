//! Stops a build for a system other than Unix with one error. After a `compile_error!`, the
//! compiler would go on to report every use of a Unix API.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_UNIX").is_none() {
        println!("cargo::error=this crate needs a Unix system, such as Linux, macOS or WSL");
    }
}
