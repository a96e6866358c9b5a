//! Makes many mounts in one go.
//!
//! bubblewrap reads the whole mount table for each mount that it makes, so 600 take most of a
//! second. Given a table, `mount` makes them in milliseconds. It runs inside the finished sandbox,
//! with capabilities that are then dropped for good before the command starts.

use std::{
    ffi::OsString,
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::mounts::Mount;
use crate::workspace::Workspace;

/// Linux passes at most 128 KiB in one argument.
const CHUNK_BYTES: usize = 100_000;

/// Its arguments are `mount`, the table in chunks, `--`, and what to run afterwards.
const SCRIPT: &str = r#"mount=$1; shift
while [ "$1" != -- ]; do printf %s "$1"; shift; done >/dev/.mounts || exit
shift
"$mount" --all --no-mtab --no-canonicalize --internal-only --fstab /dev/.mounts >/dev/.errors 2>&1 ||
    { printf 'bwrap: %s\n' "$(</dev/.errors)"; exit 1; }
exec "$@""#;

/// The arguments that make `mounts`, drop every capability, and run the arguments after them. No
/// mount may have another below it yet. It blocks.
pub(super) fn arguments(workspace: &Workspace, mounts: &[(PathBuf, Mount)]) -> Vec<OsString> {
    let program = |name| workspace.installed_program(name).into_os_string();
    // For a user other than root, bubblewrap's own mounts belong to an outer user namespace.
    let mut arguments = vec![program("unshare"), "--mount".into(), program("bash")];
    arguments.extend(["--norc", "-p", "-c", SCRIPT, "mounts"].map(OsString::from));
    arguments.push(program("mount"));

    let mut chunk = String::new();
    for (path, mount) in mounts {
        chunk += &line(workspace, path, *mount);
        if chunk.len() > CHUNK_BYTES {
            arguments.push(std::mem::take(&mut chunk).into());
        }
    }
    arguments.extend([chunk.into(), "--".into(), program("setpriv")]);
    let drop_all = ["--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all", "--"];
    arguments.extend(drop_all.map(OsString::from));
    arguments
}

/// One mount, as a line of `fstab`.
fn line(workspace: &Workspace, path: &Path, mount: Mount) -> String {
    // `mount` starts in the workspace, and spends half its time resolving each folder of a path.
    let relative = path.strip_prefix(workspace.path()).map(|rest| Path::new(".").join(rest));
    let mut name = String::new();
    for &byte in relative.as_deref().unwrap_or(path).as_os_str().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            name.push(byte.into());
        } else {
            _ = write!(name, "\\{byte:03o}");
        }
    }
    // The kernel lets no flag of the host's mount be cleared, so each must be stated again.
    let noexec = || if is_noexec(path) { ",noexec" } else { "" };
    match mount {
        Mount::Writable => format!("{name} {name} none bind,nofail\n"),
        Mount::ReadOnly => format!("{name} {name} none bind,nofail,ro,nosuid,nodev{}\n", noexec()),
        Mount::HiddenFile => format!("/dev/null {name} none bind,ro,nosuid,nodev,noexec\n"),
        Mount::HiddenFolder | Mount::Private(_) => {
            format!("tmpfs {name} tmpfs ro,nosuid,nodev,mode=0000\n")
        }
    }
}

/// Whether the mount that holds `path` forbids running programs.
#[cfg(target_os = "linux")]
fn is_noexec(path: &Path) -> bool {
    use rustix::fs::{StatVfsMountFlags, statvfs};

    statvfs(path).is_ok_and(|system| system.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

#[cfg(not(target_os = "linux"))]
fn is_noexec(_path: &Path) -> bool {
    false
}
