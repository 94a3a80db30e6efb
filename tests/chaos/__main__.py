"""`make chaos`: the long fault run."""

import argparse
import asyncio
import json
import sys

from tests.chaos.run import fault_run

RECOVERY_SECONDS = 5

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--rounds", type=int, default=5, help="times that each fault happens")
parser.add_argument("--agents", type=int, default=3, help="callers in each of the three tenants")
report = asyncio.run(fault_run(**vars(parser.parse_args())))
report["violations"] += [
    f"{name}: {took} s to recover" for name, took in report["recoveries"] if took > RECOVERY_SECONDS
]
for name, value in report.items():
    print(f"{name}: {json.dumps(value)}")
sys.exit(bool(report["violations"]))
