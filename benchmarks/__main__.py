"""Runs the rows, and prints the table on standard output and the progress on standard error."""

import resource
import shutil
import signal
from contextlib import ExitStack

import click

from benchmarks.load import BenchmarkError, Sample, Target, measure
from benchmarks.processes import Upstream, running_upstream
from benchmarks.report import Result, report
from benchmarks.rows import ROWS, Row
from benchmarks.trials import TRIALS
from benchmarks.turns import run_turns

_WARM_UP_SECONDS = 3
_TURNS = "turns"


def run_row(row: Row, upstream: Upstream, rounds: int, seconds: int) -> Result:
    systems = [row.ours, row.peer] if row.peer else [row.ours]
    with ExitStack() as stack:
        turns: list[tuple[str, Target, list[Sample]]] = []
        for system in systems:
            target = stack.enter_context(system.start(upstream))
            turns.append((system.name, target._replace(processes={**target.processes, "upstream": [upstream.pid]}), []))
        for number in range(rounds + 1):
            # The order flips each round, so that a drift in the machine's speed favours neither system.
            for name, target, samples in turns if number % 2 else reversed(turns):
                click.echo(f"  {f'round {number}' if number else 'warm-up'}: {name}", err=True)
                if number:
                    samples.append((target.measure or measure)(target, row.call, row.connections, seconds))
                else:
                    (target.measure or measure)(target, row.call, row.connections, min(seconds, _WARM_UP_SECONDS))
    return Result(row, *(samples for _, _, samples in turns))


@click.command(epilog=f"Rows: {', '.join(ROWS)}. Only when named: {', '.join(TRIALS)}, {_TURNS}.")
@click.argument(
    "names", metavar="[ROW]...", nargs=-1, type=click.Choice([*ROWS, *TRIALS, _TURNS], case_sensitive=False)
)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True, help="Turns of each system.")
@click.option("--seconds", type=click.IntRange(min=1), default=6, show_default=True, help="The length of a turn.")
@click.option("--turns", type=click.IntRange(min=1), default=1000, show_default=True, help="Active assistant turns.")
def main(names: tuple[str, ...], rounds: int, seconds: int, turns: int) -> None:
    """Measure devicegate beside its peers, on the rows named or on all. Needs Linux and wrk.

    appium-mcp joins when APPIUM_MCP_URL names one on this machine, such as http://127.0.0.1:8080/sse.
    A wrong or lost reply ends the run.
    """
    rows = [name for name in names or ROWS if name in ROWS]
    if rows and not shutil.which("wrk"):
        raise click.ClickException("wrk is not on PATH. Install the package `wrk`.")
    # Unwinding is what ends the child processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results = []
    try:
        if _TURNS in names:
            click.echo(run_turns(turns))
        with running_upstream() as upstream:
            for name in rows:
                click.echo(name, err=True)
                results.append(run_row(ROWS[name], upstream, rounds, seconds))
            for name in filter(TRIALS.__contains__, names):
                for what, figure in TRIALS[name](upstream):
                    click.echo(f"{what}: {figure}")
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None
    finally:
        if results:
            click.echo(report(results, rounds, seconds))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
