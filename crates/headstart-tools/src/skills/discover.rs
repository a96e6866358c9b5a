//! Finding and reading the skills in a folder. Everything here blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{Skill, SkillProblem, folder::Folder, front_matter, text};

/// How many entries a folder of skills may have.
const MAX_ENTRIES: usize = 2000;

pub(super) fn skills_in(dir: &Path) -> io::Result<Vec<Result<Skill, SkillProblem>>> {
    let entries = fs::read_dir(dir)?.take(MAX_ENTRIES + 1).map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    if let Some(skill) = skill_in(dir) {
        return Ok(vec![skill]);
    }
    if paths.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
    }
    paths.retain(|path| !path.file_name().is_some_and(super::folder::is_hidden));
    paths.sort();
    let found = paths.iter().filter_map(|path| match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => skill_in(path),
        Ok(_) => None,
        Err(error) => Some(Err(SkillProblem::new(path, error))),
    });
    Ok(found.collect())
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
