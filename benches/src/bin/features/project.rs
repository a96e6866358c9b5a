//! Inputs: source text, and folders that are shaped like repositories. They are drawn with a seed.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use fastrand::Rng;

use crate::table::sizes;

/// Real lines to draw from: this repository's documents and code.
pub struct Text {
    lines: Vec<String>,
    rng: Rng,
}

impl Text {
    pub fn new() -> io::Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut lines = Vec::new();
        for folder in ["docs", "crates/headstart-tools/src"] {
            for entry in fs::read_dir(root.join(folder))? {
                let path = entry?.path();
                if path.extension().is_some_and(|it| it == "md" || it == "rs") {
                    lines.extend(fs::read_to_string(path)?.split_inclusive('\n').map(String::from));
                }
            }
        }
        lines.sort();
        Ok(Self { lines, rng: Rng::with_seed(1) })
    }

    /// Whole lines, of at least this many bytes.
    pub fn draw(&mut self, bytes: usize) -> String {
        let mut text = String::new();
        while text.len() < bytes {
            text += &self.lines[self.rng.usize(..self.lines.len())];
        }
        text
    }
}

pub struct Project {
    /// How a row names it.
    pub name: String,
    pub path: PathBuf,
}

/// The given folder, or else a small and a large generated one. Those stay beside this program for
/// its next run, since deleting so many files can take longer than the whole benchmark.
pub fn projects(given: Option<&Path>) -> io::Result<Vec<Project>> {
    if let Some(path) = given {
        return Ok(vec![Project { name: "the given folder".into(), path: path.into() }]);
    }
    let mut projects = Vec::new();
    for files in sizes(500, 60_000, 20) {
        let path = env::current_exe()?.with_file_name(format!("features-input-{files}"));
        if !path.exists() {
            let unfinished = path.with_extension("unfinished");
            generate(&unfinished, files)?;
            fs::rename(unfinished, &path)?;
        }
        projects.push(Project { name: format!("{files} files"), path });
    }
    Ok(projects)
}

/// Each new folder goes into a random earlier one. A file has 128 bytes to 16 KiB, and some are
/// binary or ignored.
fn generate(root: &Path, files: usize) -> io::Result<()> {
    let (mut text, mut rng) = (Text::new()?, Rng::with_seed(2));
    let mut folders = vec![root.to_owned()];
    // With this folder, ripgrep and fd honour `.gitignore` too.
    fs::create_dir_all(root.join(".git"))?;
    fs::write(root.join(".gitignore"), "*.log\n")?;
    for number in 0..files {
        if number % 12 == 11 {
            let folder = folders[rng.usize(..folders.len())].join(format!("part_{number}"));
            fs::create_dir_all(&folder)?;
            if rng.usize(..50) == 0 {
                fs::write(folder.join(".gitignore"), "/build\n*.tmp\n")?;
            }
            folders.push(folder);
        }
        let bytes = (7.0 + 7.0 * rng.f64()).exp2() as usize;
        let (extension, content) = match rng.usize(..20) {
            0 => ("png", (0..bytes).map(|_| rng.u8(..)).collect()),
            1 => ("log", text.draw(bytes).into_bytes()),
            kind => (["rs", "md", "py"][kind % 3], text.draw(bytes).into_bytes()),
        };
        fs::write(folders[folders.len() - 1].join(format!("file_{number}.{extension}")), content)?;
    }
    Ok(())
}

/// A size as a row names it.
pub fn in_bytes(bytes: usize) -> String {
    match bytes {
        1_000_000.. => format!("{} MB", bytes / 1_000_000),
        1_000.. => format!("{} kB", bytes / 1_000),
        _ => format!("{bytes} bytes"),
    }
}
