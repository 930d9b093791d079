"""`torchwise explain`."""

from __future__ import annotations

import argparse
import sys

from torchwise.ide.catalog import ALL_RULES, code_prefix, find_rule, titled_page, unknown_rule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rule", nargs="?", default="ALL", metavar="RULE", help="a code or name; a family lists its rules"
    )


def run(args: argparse.Namespace) -> int:
    if rule := find_rule(args.rule):
        print(titled_page(rule), end="")
        return 0
    prefix = code_prefix(args.rule)
    if prefix is None:
        print(f"torchwise: {unknown_rule(args.rule)}. `torchwise explain` lists the rules.", file=sys.stderr)
        return 2
    listed = [f"{rule.code}  {rule.name}" for rule in ALL_RULES if rule.code.startswith(prefix)]
    print("\n".join(listed) or f"No rule's code starts with {prefix}.")
    return 0
