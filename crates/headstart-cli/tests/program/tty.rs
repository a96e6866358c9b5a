//! The program on a pseudo-terminal, with an emulator to read its screen.

use std::{
    fs::File,
    io::{Read, Write},
    sync::{Arc, Mutex},
    thread,
};

use rustix::{
    fs::{Mode, OFlags, open},
    io::{FdFlags, fcntl_setfd},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize},
};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::support::{PATIENCE, shell_code, soon, until};

pub(crate) struct Tty {
    pub(crate) child: Child,
    keyboard: File,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Tty {
    pub(crate) fn start(command: Command) -> Self {
        Self::sized(command, 40, 80)
    }

    pub(crate) fn sized(mut command: Command, rows: u16, columns: u16) -> Self {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&keyboard, FdFlags::CLOEXEC).unwrap();
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = open(ptsname(&keyboard, []).unwrap(), flags, Mode::empty()).unwrap();
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&device, size).unwrap();
        let stream = || device.try_clone().unwrap();
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();

        let emulator = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0);
        let emulator = Arc::new(Mutex::new(emulator));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), emulator.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(read @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().process(&bytes[..read]);
            }
        });
        Self { child, keyboard, emulator }
    }

    pub(crate) fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen passes a test, and returns it.
    pub(crate) async fn shows(&self, test: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let passing = until(|| {
            let contents = self.emulator.lock().unwrap().screen().contents();
            screen = contents.trim_end().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
            test(&screen)
        });
        let passed = timeout(PATIENCE / 2, passing).await;
        assert!(passed.is_ok(), "the screen shows:\n{screen}");
        screen
    }

    pub(crate) async fn ends_with(&self, text: &str) -> String {
        self.shows(|screen| screen.ends_with(text)).await
    }

    /// Waits for the exit status, and checks that the terminal was left as it was found.
    pub(crate) async fn exit(&mut self) -> i32 {
        let status = soon(self.child.wait()).await.unwrap();
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO));
        shell_code(status)
    }
}
