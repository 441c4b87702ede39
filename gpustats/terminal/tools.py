"""The tools, and the options that they share."""

import argparse
from types import ModuleType

from gpustats.terminal import gpus, job, logs, stats, usage

TOOLS: dict[str, ModuleType] = {"gpus": gpus, "job": job, "logs": logs, "stats": stats, "usage": usage}


def add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    TOOLS[name].add_arguments(parser)
    parser.add_argument("--cluster", help="only this cluster")
    parser.add_argument("--json", action="store_true", help="print the API's reply")
    parser.add_argument("--url", help="the server to ask (default: GPUSTATS_URL, or the one that you logged in to)")
