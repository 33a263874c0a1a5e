"""A scenario: the clocks that are left at each total ionising dose."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from orbitrt.errors import OrbitrtError
from orbitrt.settings import read_toml

_SHIPPED = Path(__file__).with_name("scenarios")

Share = Annotated[float, Meta(ge=0.1, le=1)]


class Dose(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    krad: Annotated[float, Meta(ge=0, le=1e6)]
    cpu: Share = 1.0
    gpu: Share = 1.0
    memory: Share = 1.0

    @property
    def shares(self) -> dict[str, float]:
        return {"CPU": self.cpu, "GPU": self.gpu, "memory": self.memory}


class Scenario(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    points: Annotated[list[Dose], Meta(min_length=1, max_length=50)]
    basis: Literal["assumption", "test data"] = "assumption"
    krad_a_year: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    @classmethod
    def load(cls, name: str) -> "Scenario":
        shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
        if not (path := shipped.get(name, Path(name))).is_file():
            raise OrbitrtError(
                f"--scenario {name}: give {', '.join(sorted(shipped))} or a TOML file"
            )
        scenario = read_toml(path, cls)
        scenario.points.sort(key=lambda dose: dose.krad)
        if any(first.krad == second.krad for first, second in pairwise(scenario.points)):
            raise OrbitrtError(f"{path}: a dose is given twice: keep one")
        return scenario

    def years(self, dose: Dose) -> float | None:
        return dose.krad / self.krad_a_year if self.krad_a_year else None
