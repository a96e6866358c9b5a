#!/usr/bin/env python3
"""Runs headstart and other runtimes through the same scenarios, in turn, and prints a table."""

from __future__ import annotations

import argparse
import asyncio
import shutil
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

import scenarios
from referee import play
from script import Scenario

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
Rows = list[dict[str, Any]]


def build(folder: Path) -> dict[str, list[str]]:
    """Builds each driver, and returns its command."""

    def run(where: Path, *command: str) -> None:
        subprocess.run(command, cwd=where, check=True, stdout=subprocess.DEVNULL)

    if not folder.exists():
        shutil.copytree(HERE / "peers", folder)
    run(ROOT, "cargo", "build", "--release", "--example", "http_tools")
    # rig 0.46 asks for Rust 1.97.1, but builds with 1.95.
    run(folder / "rig", "cargo", "build", "--release", "--ignore-rust-version")
    run(folder / "anthropic-ts", "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts")
    rig = folder / "rig/target/release"
    return {
        "headstart": [str(ROOT / "target/release/examples/http_tools")],
        "rig-agent, parallel": [str(rig / "agent"), "parallel"],
        "rig-ecs": [str(rig / "ecs")],
        "Anthropic TS, eager": ["node", str(folder / "anthropic-ts/driver.mjs"), "eager"],
    }


def verdict(rows: Rows) -> str | None:
    if any(row["unsafe"] for row in rows):
        return "unsafe"
    return "failed" if any(row["problems"] for row in rows) else None


def figure(scenario: Scenario, rows: Rows) -> str:
    """The ratio to the bound, or for an overhead scenario the time above it."""
    wrong = verdict(rows)
    if not all("wall_ms" in row for row in rows):
        return wrong or "ok"
    if scenario.kind == "overhead":
        text = f"+{median(row['wall_ms'] - row['bound_ms'] for row in rows):.0f} ms"
    else:
        text = f"{median(row['wall_ms'] / row['bound_ms'] for row in rows):.3f}"
    return f"{text}, {wrong}" if wrong else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="latency,overhead,fault", help="scenario names or kinds")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each timed scenario")
    parser.add_argument(
        "--peers", type=Path, default=ROOT / "target/peers", help="where the peers are built"
    )
    args = parser.parse_args()
    drivers = build(args.peers.resolve())
    wanted = set(args.only.split(","))

    print("| scenario | " + " | ".join(drivers) + " |\n|" + "---|" * (len(drivers) + 1))
    for scenario in (s for s in scenarios.build(1) if wanted & {s.name, s.kind}):
        rows: dict[str, Rows] = {name: [] for name in drivers}
        for _ in range(1 if scenario.kind == "fault" else args.repeat):
            for name, command in drivers.items():
                rows[name].append(asyncio.run(play(scenario, command, "anthropic", 60)))
        cells = (figure(scenario, rows[name]) for name in drivers)
        print(f"| {scenario.name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
