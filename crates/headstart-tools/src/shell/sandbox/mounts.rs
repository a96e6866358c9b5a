//! The file system that a sandboxed command sees, as bubblewrap's arguments. It blocks.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs, io,
    ops::Bound,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

/// bubblewrap takes at most 9,000 arguments, and a mount takes up to six.
const MAX_MOUNTS: usize = 1000;
/// The table of a batch is passed in arguments, which Linux limits to 2 MiB in all.
const MAX_BATCHED: usize = 6000;
/// For fewer mounts, bubblewrap is quicker than starting the programs that make a batch.
const MIN_BATCHED: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mount {
    ReadOnly,
    Writable,
    HiddenFile,
    HiddenFolder,
    /// A new file system that shows nothing of the host's, made by this flag.
    Private(&'static str),
}

/// Mounts by their real paths. The map's order puts a folder before what lies in it, which is the
/// order in which they must be made.
#[derive(Debug)]
pub(super) struct Mounts {
    all: BTreeMap<PathBuf, Mount>,
    /// The paths of the mounts that every sandbox starts with.
    first: Vec<PathBuf>,
}

impl Mounts {
    /// The host's files, of which only `writable` can be changed. The workspace and the `visible`
    /// paths are shown even if they lie in /tmp.
    pub(super) fn new(workspace: &Path, visible: &[PathBuf], writable: &[PathBuf]) -> Self {
        let mut mounts = BTreeMap::from([(PathBuf::from("/"), Mount::ReadOnly)]);
        mounts.extend(visible.iter().map(|path| (path.clone(), Mount::ReadOnly)));
        for (path, flag) in [("/dev", "--dev"), ("/proc", "--proc"), ("/tmp", "--tmpfs")] {
            mounts.insert(path.into(), Mount::Private(flag));
        }
        mounts.insert(workspace.to_owned(), Mount::ReadOnly);
        mounts.extend(writable.iter().map(|path| (path.clone(), Mount::Writable)));
        Self { first: mounts.keys().cloned().collect(), all: mounts }
    }

    /// Keeps a path, with everything in it, from being changed. Call it before [`hide`](Self::hide).
    pub(super) fn make_read_only(&mut self, path: &Path) {
        let Some(path) = reachable(path) else { return };
        let from_here = self.all.range_mut::<Path, _>((Bound::Included(path), Bound::Unbounded));
        for (_, mount) in from_here.take_while(|(inner, _)| inner.starts_with(path)) {
            if *mount == Mount::Writable {
                *mount = Mount::ReadOnly;
            }
        }
        if self.covering(path) == Mount::Writable {
            self.add(path, Mount::ReadOnly);
        }
    }

    /// Keeps a path, with everything in it, from being read or changed.
    pub(super) fn hide(&mut self, path: &Path) {
        let Some(path) = reachable(path) else { return };
        let is_shown = match self.covering(path) {
            Mount::HiddenFile | Mount::HiddenFolder => return,
            Mount::ReadOnly | Mount::Writable => true,
            Mount::Private(_) => false,
        };
        let from_here = self.all.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        let inside = from_here.take_while(|(inner, _)| inner.starts_with(path));
        let covered = inside.filter(|(_, mount)| !matches!(mount, Mount::Private(_)));
        for inner in covered.map(|(inner, _)| inner.clone()).collect::<Vec<_>>() {
            self.all.remove(&inner);
        }
        if is_shown {
            self.add(path, if path.is_dir() { Mount::HiddenFolder } else { Mount::HiddenFile });
        }
    }

    /// Adds a mount. A mount point cannot be renamed, so the writable folders above it become mount
    /// points too. Otherwise a command could move the path aside and make a new one in its place.
    fn add(&mut self, path: &Path, mount: Mount) {
        let mut between = Vec::new();
        for folder in path.ancestors().skip(1) {
            let Some(&above) = self.all.get(folder) else {
                between.push(folder.to_owned());
                continue;
            };
            let writable = between.drain(..).filter(|_| above == Mount::Writable);
            self.all.extend(writable.map(|folder| (folder, Mount::Writable)));
            // A mount that was added here has had the folders above it seen to.
            if !self.first.iter().any(|first| first == folder) {
                break;
            }
        }
        self.all.insert(path.to_owned(), mount);
    }

    /// The mount that a path lies in.
    fn covering(&self, path: &Path) -> Mount {
        path.ancestors().find_map(|above| self.all.get(above).copied()).unwrap_or(Mount::ReadOnly)
    }

    pub(super) fn is_worth_a_batch(&self) -> bool {
        self.all.len() >= self.first.len() + MIN_BATCHED
    }

    /// Takes out the mounts that can be made in a batch, after bubblewrap has made the others. Those
    /// are the mounts with none of the first, and none of the host's, at or below their paths.
    pub(super) fn take_batch(&mut self) -> io::Result<Vec<(PathBuf, Mount)>> {
        let hosts = host_mount_points()?;
        let early: HashSet<_> =
            self.first.iter().chain(&hosts).flat_map(|it| it.ancestors()).collect();
        let (rest, batch): (Vec<_>, Vec<_>) = (std::mem::take(&mut self.all).into_iter())
            .partition(|(path, _)| early.contains(path.as_path()));
        self.all = rest.into_iter().collect();
        check_count(batch.len(), MAX_BATCHED)?;
        Ok(batch)
    }

    pub(super) fn into_arguments(self) -> io::Result<Vec<OsString>> {
        check_count(self.all.len(), MAX_MOUNTS)?;
        let mut arguments = Vec::new();
        for (path, mount) in &self.all {
            let words: &[&str] = match mount {
                Mount::ReadOnly => &["--ro-bind-try", PATH, PATH],
                Mount::Writable => &["--bind-try", PATH, PATH],
                // No device can be opened through such a mount, so reading the file is denied.
                Mount::HiddenFile => &["--ro-bind", "/dev/null", PATH],
                Mount::HiddenFolder => &["--perms", "0000", "--tmpfs", PATH, "--remount-ro", PATH],
                // Root needs no capability to change the host's kernel settings in /proc/sys.
                Mount::Private("--proc") => &["--proc", PATH, "--remount-ro", PATH],
                Mount::Private(flag) => &[flag, PATH],
            };
            arguments.extend(words.iter().map(|&word| match word {
                PATH => path.into(),
                word => OsString::from(word),
            }));
        }
        Ok(arguments)
    }
}

fn check_count(mounts: usize, most: usize) -> io::Result<()> {
    if mounts <= most {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "it would take {mounts} mounts, and the most is {most}. Write rules that name folders, \
         rather than many files"
    )))
}

fn host_mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points =
        table.split(|&it| it == b'\n').filter_map(|line| line.split(|&it| it == b' ').nth(4));
    Ok(points.map(unescape).collect())
}

/// A path of the mount table, in which a space is written `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Stands for a mount's path among its arguments.
const PATH: &str = "PATH";

/// The path if it exists, or else the folder above it that cannot be entered. A command could open
/// such a folder again with `chmod`, so the folder takes the place of what may lie in it.
fn reachable(path: &Path) -> Option<&Path> {
    for candidate in path.ancestors() {
        match candidate.symlink_metadata() {
            Ok(_) => return Some(candidate),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(_) => return None,
        }
    }
    None
}
