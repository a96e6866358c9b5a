#!/usr/bin/env python3
"""Runs the Rust blocks of the last release's manual on today's source.

A block is named by its page and the line of its opening fence, as in `docs/guide.md:12`. The blocks
that the unreleased part of CHANGELOG.md names are left out.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "7496c1b"
HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def released_blocks() -> dict[str, str]:
    """Each Rust block with its fences, by its name."""
    blocks = {}
    paths = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").splitlines()
    for page in (path for path in paths if path.endswith(".md")):
        text = git("show", f"{RELEASE}:{page}")
        for block in re.finditer(r"^```rust.*?^```$", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            blocks[f"{page}:{line}"] = block.group()
    return blocks


def named_by_changelog() -> set[str]:
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    return set(re.findall(r"[\w/-]+\.md:\d+", unreleased))


def failing(blocks: dict[str, str]) -> list[str]:
    """Runs the blocks as doctests of the examples' crate, which has the manual's dependencies."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "lib.rs")
        with root.open("w") as modules:
            for number, block in enumerate(blocks.values()):
                Path(folder, f"{number}.md").write_text(block, encoding="utf-8")
                print(f'#[doc = include_str!("{number}.md")] mod block_{number} {{}}', file=modules)
        # `--workspace` picks the features of a build of the whole workspace, which is reused.
        report = subprocess.run(
            [os.environ.get("CARGO", "cargo"), "test", "--workspace", "--doc"],
            cwd=ROOT,
            env=os.environ | {"RUSTDOC": str(HERE / "rustdoc"), "RELEASED_MANUAL": str(root)},
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=False,
        ).stdout

    names = list(blocks)
    report = re.sub(r"\S+ - block_(\d+) \(line \d+\)", lambda test: names[int(test[1])], report)
    print(report)
    passed = set(re.findall(r"^test (\S+) .*\.\.\. ok$", report, re.MULTILINE))
    return [name for name in names if name not in passed]


def main() -> None:
    blocks, named = released_blocks(), named_by_changelog()
    if unknown := sorted(named - blocks.keys()):
        sys.exit(f"CHANGELOG.md names what is no Rust block of {RELEASE}: {', '.join(unknown)}")
    kept = {name: block for name, block in blocks.items() if name not in named}
    if broken := failing(kept):
        advice = "Mend the source, or name the block in an upgrade step of CHANGELOG.md."
        sys.exit("\n".join([f"These blocks of {RELEASE}'s manual did not pass:", *broken, advice]))
    print(f"{len(kept)} blocks of {RELEASE}'s manual pass; CHANGELOG.md names {len(named)} more.")


if __name__ == "__main__":
    main()
