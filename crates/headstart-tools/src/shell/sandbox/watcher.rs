//! Learns from the kernel which folders have changed. The kernel queues each change before the
//! system call that made it returns, so none is still on its way when they are read.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
};

pub(super) use self::system::Watcher;

pub(super) type Watch = i32;
/// The folders that have changed, each with the names of the entries that did.
pub(super) type Changes = BTreeMap<Watch, HashSet<OsString>>;

#[cfg(target_os = "linux")]
mod system {
    use std::{
        collections::HashSet,
        ffi::OsStr,
        fs,
        mem::MaybeUninit,
        os::{fd::OwnedFd, unix::ffi::OsStrExt},
        path::Path,
    };

    use rustix::{
        fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
        io::Errno,
    };

    use super::{Changes, Watch};

    /// The file systems that only this kernel changes: ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and
    /// overlays. A change that another machine or a container's host makes is never reported.
    const LOCAL: [u32; 7] =
        [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0x0102_1994, 0x794C_7630];

    #[derive(Debug)]
    pub(in super::super) struct Watcher {
        inotify: Option<OwnedFd>,
        watches: HashSet<Watch>,
        max_watches: usize,
        /// A mount changes what a folder holds, and inotify does not report it.
        mount_table: Option<Vec<u8>>,
    }

    impl Default for Watcher {
        fn default() -> Self {
            let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
            let limit: usize = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(0);
            Self {
                inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
                watches: HashSet::new(),
                // The user's editor needs watches too.
                max_watches: limit / 4,
                mount_table: None,
            }
        }
    }

    impl Watcher {
        /// Watches a folder's list of entries and their modes, if every change will be reported.
        pub(in super::super) fn watch(&mut self, folder: &Path) -> Option<Watch> {
            let inotify =
                self.inotify.as_ref().filter(|_| self.watches.len() < self.max_watches)?;
            if !LOCAL.contains(&(rustix::fs::statfs(folder).ok()?.f_type as u32)) {
                return None;
            }
            let events =
                WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
            let watch = inotify::add_watch(inotify, folder, events | WatchFlags::ONLYDIR).ok()?;
            self.watches.insert(watch);
            Some(watch)
        }

        /// The changes since the last call, unless some were lost.
        pub(in super::super) fn changes(&mut self) -> Option<Changes> {
            /// Another process could keep the queue from ever being empty.
            const MAX_EVENTS: usize = 100_000;
            let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
            let mut events = inotify::Reader::new(self.inotify.as_ref()?, &mut buffer);
            let mount_table = Some(fs::read("/proc/self/mountinfo").ok()?);
            let mut is_whole = mount_table == self.mount_table;
            self.mount_table = mount_table;
            let mut changes = Changes::new();
            for _ in 0..MAX_EVENTS {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(error) => return (error == Errno::AGAIN && is_whole).then_some(changes),
                };
                is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                if event.events().contains(ReadFlags::IGNORED) {
                    self.watches.remove(&event.wd());
                }
                let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()).to_owned());
                changes.entry(event.wd()).or_default().extend(name);
            }
            None
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::path::Path;

    use super::{Changes, Watch};

    /// The sandbox runs only on Linux, so elsewhere nothing is watched.
    #[derive(Debug, Default)]
    pub(in super::super) struct Watcher;

    impl Watcher {
        pub(in super::super) fn watch(&mut self, _: &Path) -> Option<Watch> {
            None
        }

        pub(in super::super) fn changes(&mut self) -> Option<Changes> {
            None
        }
    }
}
