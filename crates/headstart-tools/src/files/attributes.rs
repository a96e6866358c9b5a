//! What a file has beside its content: its owner, its mode, its ACL and its extended attributes.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use xattr::FileExt;

/// Linux keeps a file's ACL in this extended attribute.
const POSIX_ACL: &str = "system.posix_acl_access";

/// Gives `new` the attributes of the file at `path`, which it is about to replace.
pub(super) fn copy(path: &Path, old: &Metadata, new: &File) -> io::Result<()> {
    // Only root may give a file away, but anyone may pick among their own groups.
    _ = fchown(new, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(new, None, Some(old.gid())));

    // A new file inherits its folder's default ACL, which the old one may not have.
    _ = new.remove_xattr(POSIX_ACL);
    // Listing fails on a file system that has no extended attributes.
    for name in xattr::list(path).into_iter().flatten() {
        let has_prefix = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        // These vouch for the old content, as file capabilities and signatures do.
        if has_prefix("security.") && name != "security.selinux" {
            continue;
        }
        let copied = xattr::get(path, &name)
            .and_then(|value| value.map_or(Ok(()), |value| new.set_xattr(&name, &value)));
        // Without its ACL the file could be open to more people. Any other loss is tolerated.
        if has_prefix("system.") {
            copied?;
        }
    }
    new.set_permissions(old.permissions())
}
