import json
from pathlib import Path
from typing import Annotated

from typer import Argument


def results(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="The log's folder or .jsonl files, or files of packets."),
    ],
) -> None:
    """Print what the service stored or sent as JSON lines, with the suspect results marked."""
    from orbitrt.service.outputs.reading import read_results

    for record in read_results(*paths):
        print(json.dumps(record))
