"""Keeps output out of a folder that ends with the job."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager

from flowmr.core.errors import OutputError
from flowmr.driver.session import current_session
from flowmr.io.commit.file_sink import FileSink
from flowmr.plan import nodes
from flowmr.plan.graph import Plan


def no_output_in(folder: str, why: str) -> AbstractContextManager[None]:
    inside = os.path.realpath(folder) + os.sep

    def refuse(roots: Sequence[Plan]) -> None:
        for sink in (root.node.sink for root in roots if isinstance(root.node, nodes.Write)):
            target = sink.target if isinstance(sink, FileSink) else ""
            if os.path.isabs(target) and (real := os.path.realpath(target) + os.sep).startswith(inside):
                raise OutputError(f"{os.path.relpath(real, inside)} would be lost when the job ends. {why}")

    return current_session().intercepting(refuse)
