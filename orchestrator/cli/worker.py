"""`worker`: carry out the runs that clients and studies queue on Temporal."""

import asyncio
import signal
from inspect import isfunction, signature
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as shared
from orchestrator.cli.app import installed_commands
from orchestrator.cli.loading import load_object, load_setup
from orchestrator.cli.terminal import note

if TYPE_CHECKING:
    from orchestrator.cluster import Catalog


def worker(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py:FLOW...",
            help="Flows, their factories, or systems such as camel. Nothing else is run.",
        ),
    ],
    temporal: shared.Temporal = None,
    journal: shared.Journal = None,
    queue: shared.Queue = shared.DEFAULT_QUEUE,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Runs at once.")] = 64,
    drain: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long runs may go on after SIGTERM."),
    ] = 20,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:FN", help="A scorer that `run --inputs` may name."),
    ] = None,
    trust_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="A server that a study's --model may send our keys to."),
    ] = None,
    model: shared.Model = None,
    max_tokens: shared.MaxTokens = None,
    price: shared.Price = None,
    _env_file: shared.EnvFile = None,
) -> None:
    """Carry out runs from Temporal until SIGTERM or Ctrl-C.

    Provider keys are read here, and never travel. --model, --max-tokens and --price are the
    defaults of the model() calls in the files. TEMPORAL_API_KEY and TEMPORAL_TLS_* are honoured.

    \b
    Examples:
      orchestrator worker essay.py:flow --temporal 127.0.0.1:7233 --journal postgresql:///runs
      orchestrator worker camel kairos --env-file .env
    """
    from orchestrator.cluster import Catalog, connect, serving
    from orchestrator.tracing import configure

    shared.export(shared.model_settings(model, max_tokens=max_tokens, price=price))
    configure()
    catalog = Catalog(trusted_hosts=trust_host or ())
    for target in targets:
        _add(catalog, target, score or [])

    async def serve() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        async with (
            connect(temporal, journal=journal, queue=queue) as cluster,
            serving(cluster, catalog, concurrency=concurrency, drain_seconds=drain),
        ):
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
            note(f"Ready for {', '.join(targets)} on the queue {queue}.")
            await stop.wait()
            # The journal has every run, so a second signal may end the process as a crash would.
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            note(f"Draining: runs that go on past {drain:g} s move to another worker.")

    asyncio.run(serve())


def _add(catalog: "Catalog", target: str, scorers: list[str]) -> None:
    from orchestrator.graphs.study.evaluator import served_evaluation

    if command := installed_commands().get(target):
        catalog.add_package(command.module.rpartition(".")[0] or command.module)
        return
    found = load_object(target) if ":" in target and not target.endswith(".py") else None
    if isfunction(found):
        catalog.add(found)
        if any(it.default is it.empty for it in signature(found).parameters.values()):
            return
    setup = load_setup(target)
    catalog.add(setup)
    catalog.add(*served_evaluation(setup, [load_object(scorer) for scorer in scorers]))
