import logging
from dataclasses import replace
from typing import Annotated

from typer import Option

from orbitrt.cli import options

log = logging.getLogger(__name__)


def build(
    bundle: options.Bundle,
    backend: options.Backend = "auto",
    data: options.Data = None,
    variant: options.Variant = None,
    agnostic: options.Agnostic = False,
    bit_depth: options.BitDepth = None,
    max_drop: Annotated[float | None, Option(help="Instead of the limit set at export.")] = None,
    max_recall_drop: Annotated[float | None, Option(help="Likewise, for recall.")] = None,
) -> None:
    """Build a bundle's engine for this machine. With --data, run the accuracy gate on it."""
    from orbitrt.export.building import build_engine
    from orbitrt.runtime.backends import choose_backend
    from orbitrt.runtime.bundle import Bundle
    from orbitrt.runtime.engines import EngineSlot

    opened = Bundle.open(bundle)
    camera = opened.manifest.camera.overridden(bit_depth, None)
    slot = EngineSlot(opened, opened.variant(variant), choose_backend(backend), camera)
    if data is None:
        engine = build_engine(slot)
    else:
        from orbitrt.calibration.gate import Limits
        from orbitrt.export.checking import build_through_gate

        given = {"max_drop": max_drop, "max_recall_drop": max_recall_drop}
        limits = Limits(**(slot.variant.accuracy or {}).get("limits", {}))
        limits = replace(limits, **{k: value for k, value in given.items() if value is not None})
        engine = build_through_gate(slot, data, limits, agnostic=agnostic)
    slot.store(engine)
    log.info("wrote %s", slot.path)
