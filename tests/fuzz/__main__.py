"""`python -m tests.fuzz TARGET SECONDS` fuzzes with atheris, and prints the first input for each kind of failure."""

import argparse
import asyncio
import importlib
import os
import random
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz import TARGETS
from tests.fuzz.mutations import mutated

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("seconds", type=int)
options = parser.parse_args()
try:
    import atheris
except ImportError:
    parser.exit(2, "The fuzzer needs atheris: pip install atheris\n")

with atheris.instrument_imports(include=["devicegate_edge", "devicegate_authz", "devicegate_broker", "jwt"]):
    target = importlib.import_module(f"tests.fuzz.{options.target}")
loop, corpus, failures, executions = asyncio.new_event_loop(), tempfile.TemporaryDirectory(), set(), 0
ends = time.monotonic() + options.seconds


def run(data):
    global executions
    executions += 1
    try:
        loop.run_until_complete(target.run(data))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
        kind = (type(error).__name__, *(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-2:]))
        if kind not in failures:
            failures.add(kind)
            print("FAILED", *kind, ascii(str(error)[:200]), data, flush=True)
    if time.monotonic() > ends:
        print(f"{executions} executions, {len(failures)} kinds of failure", flush=True)
        corpus.cleanup()
        # libFuzzer never returns, and takes an exception for a crash.
        os._exit(bool(failures))


def mutate(data, most, seed):
    return mutated(data, random.Random(seed))[:most] if seed % 2 else atheris.Mutate(data, most)


for number, seed in enumerate(target.SEEDS):
    Path(corpus.name, str(number)).write_bytes(seed)
atheris.Setup(["fuzz", corpus.name, "-max_len=8192", "-verbosity=0"], run, custom_mutator=mutate)
atheris.Fuzz()
