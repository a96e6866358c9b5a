//! Finding and reading the skills in a folder. Everything here blocks.

use std::{
    collections::{HashSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    Skill, SkillProblem,
    folder::{Folder, is_hidden},
    front_matter, text,
};

/// How many entries a folder of skills may have, with those of its subfolders that are no skills.
const MAX_ENTRIES: usize = 10_000;

/// The skills at and below `top`, the shallowest first. A skill's own folder is not searched.
pub(super) fn skills_in(top: &Path) -> io::Result<Vec<Result<Skill, SkillProblem>>> {
    fs::read_dir(top)?;
    let mut found = Vec::new();
    let mut folders = VecDeque::from([top.to_owned()]);
    let mut search = Search { visited: HashSet::new(), entries_left: MAX_ENTRIES };
    while let Some(folder) = folders.pop_front() {
        if let Some(skill) = skill_in(&folder) {
            found.push(skill);
            continue;
        }
        match search.subfolders(&folder) {
            Ok(below) => folders.extend(below),
            Err(error) => found.push(Err(SkillProblem::new(folder, error))),
        }
        if search.entries_left == 0 {
            return Err(io::Error::other(format!("it has {MAX_ENTRIES} entries or more")));
        }
    }
    if found.is_empty() {
        found.push(Err(SkillProblem::new(top, "no folder in it has a SKILL.md")));
    }
    Ok(found)
}

struct Search {
    /// Links may lead to a folder twice, or round in a loop.
    visited: HashSet<PathBuf>,
    entries_left: usize,
}

impl Search {
    /// The folders in `dir` that may hold skills, by name. A broken link counts, so it is reported.
    fn subfolders(&mut self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        if !self.visited.insert(dir.canonicalize()?) {
            return Ok(folders);
        }
        for entry in fs::read_dir(dir)?.take(self.entries_left) {
            self.entries_left -= 1;
            let entry = entry?;
            let is_folder = fs::metadata(entry.path()).map_or(true, |it| it.is_dir());
            if is_folder && !is_hidden(&entry.file_name()) && entry.file_name() != "node_modules" {
                folders.push(entry.path());
            }
        }
        folders.sort();
        Ok(folders)
    }
}

/// The skill in `dir`, if it is meant to be one.
fn skill_in(dir: &Path) -> Option<Result<Skill, SkillProblem>> {
    match skill_file(dir) {
        Ok(file) => file.map(|file| read(dir, &file).map_err(|why| SkillProblem::new(file, why))),
        Err(error) => Some(Err(SkillProblem::new(dir, error))),
    }
}

/// The folder's `SKILL.md`, in the spellings that a file system which ignores case lets pass.
fn skill_file(dir: &Path) -> io::Result<Option<PathBuf>> {
    for file in ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"].map(|name| dir.join(name)) {
        match fs::symlink_metadata(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found.map(|_| Some(file)),
        }
    }
    Ok(None)
}

fn read(dir: &Path, file: &Path) -> io::Result<Skill> {
    let text = text::read(file)?;
    let folder = Folder::new(dir, file)?;
    let folder_name = dir.file_name().or(folder.path().file_name()).unwrap_or_default();
    let (front, instructions) =
        front_matter::parse(&text, &folder_name.to_string_lossy()).map_err(io::Error::other)?;
    Ok(Skill { front, instructions: instructions.to_owned(), folder })
}
