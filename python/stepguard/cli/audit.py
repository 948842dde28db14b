"""`stepguard audit verify FILE`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from stepguard._plurals import count
from stepguard.governance import verify_audit_log


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "Check a log's hash chain. If it is broken, name the first bad record and exit with status 1."
    actions = parser.add_subparsers(dest="action", required=True)
    verify = actions.add_parser("verify", help=summary, description=summary)
    verify.add_argument("file", help="The audit log to check.")
    verify.add_argument(
        "--head", metavar="HASH", help="A head hash that you saved earlier, to detect a truncated log."
    )
    key = verify.add_mutually_exclusive_group()
    key.add_argument("--key-env", metavar="NAME", help="The environment variable that holds the log's key.")
    key.add_argument("--key-file", metavar="FILE", help="A file whose exact bytes are the log's key.")


def run(args: argparse.Namespace) -> int:
    report = verify_audit_log(args.file, key=_key(args), head=args.head)
    if not report:
        print(f"FAILED: {report.problem}")
        return 1
    print(f"OK: {count(report.records, 'record')}, head {report.head}")
    if report.torn_lines:
        print(f"Torn lines, which a writer never finished: {report.torn_lines}")
    return 0


def _key(args: argparse.Namespace) -> bytes | str | None:
    if args.key_file is not None:
        return Path(args.key_file).read_bytes()
    if args.key_env is None:
        return None
    if args.key_env not in os.environ:
        raise ValueError("the variable that --key-env names is not set; give its name, not its value")
    return os.environ[args.key_env]
