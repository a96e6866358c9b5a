//! Text that is piped to `run`.
//!
//! A pipe that nobody will ever write to looks like one whose writer is slow. So the wait for its
//! first byte is short, and text that comes too late fails the run.

use std::{
    io::{self, stdin},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, fstat, tell},
    io::ioctl_fionread,
};

use crate::{console, exit::Failure, text};

const FIRST_BYTE: Duration = Duration::from_secs(1);

/// What became of standard input.
#[derive(Debug)]
pub(crate) struct Piped {
    is_unread: bool,
}

impl Piped {
    /// The text on standard input, or an empty one if there is none for this program.
    pub(crate) fn read(waits: bool) -> Result<(String, Self), Failure> {
        let mut is_unread = false;
        let has_text = match fstat(stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            _ if waits => true,
            // A file that is partly read belongs to the shell loop that runs this program.
            Ok(FileType::RegularFile) => tell(stdin()) == Ok(0),
            Ok(FileType::Fifo | FileType::Socket) => {
                is_unread = !is_ready_within(FIRST_BYTE);
                !is_unread
            }
            _ => false,
        };
        if is_unread {
            console::warn(
                "nothing has come on standard input, so the run starts without it. Add --stdin to \
                 wait for it, or </dev/null not to look",
            );
        }
        let text =
            if has_text { text::read(stdin(), text::MAX_PROMPT_BYTES) } else { Ok("".into()) };
        let unreadable = |why: io::Error| format!("cannot read standard input: {why}");
        Ok((text.map_err(unreadable).map_err(Failure::misuse)?, Self { is_unread }))
    }

    pub(crate) fn check_nothing_came_late(&self) -> Result<(), Failure> {
        if self.is_unread && ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0) {
            return Err(Failure::new(
                "text came on standard input after the run had started, and the model did not \
                 read it. Add --stdin to wait for it",
            ));
        }
        Ok(())
    }
}

/// Whether standard input has text, or has ended, before `limit` is over.
fn is_ready_within(limit: Duration) -> bool {
    let input = stdin();
    let ready = poll(&mut [PollFd::new(&input, PollFlags::IN)], limit.try_into().ok().as_ref());
    ready.is_ok_and(|count| count > 0)
}
