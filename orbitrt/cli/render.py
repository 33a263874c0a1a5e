import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError, needs_extra

log = logging.getLogger(__name__)


def render(
    out: Annotated[Path, Option(help="A new or empty folder.")],
    count: Annotated[
        int | None, Option(min=0, max=10**6, help="Training frames [1000], or sequences [1].")
    ] = None,
    val: Annotated[int, Option(min=0, max=10**6, help="Validation frames.")] = 200,
    imgsz: Annotated[str | None, Option(metavar="HxW", help="[640; stereo: 720x1280]")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    meshes: Annotated[Path | None, Option(help="Spacecraft as glTF, OBJ, PLY or STL.")] = None,
    backgrounds: Annotated[Path | None, Option(help="Pictures with no targets in them.")] = None,
    bit_depth: options.BitDepth = None,
    sizes: Annotated[
        str | None, Option(metavar="MIN-MAX", help="Only targets this long, in pixels.")
    ] = None,
    extra: Annotated[int, Option(min=0, max=1000, help="Up to this many more a frame.")] = 0,
    hard: Annotated[bool, Option("--hard", help="Only the scenes most often missed.")] = False,
    stereo: Annotated[bool, Option("--stereo", help="Sequences from two cameras.")] = False,
    frames: Annotated[int, Option(min=1, max=10**5, help="Stereo: pairs a sequence.")] = 60,
    fps: Annotated[float, Option(min=0.001, help="Stereo: pairs a second.")] = 30,
    baseline: Annotated[float, Option(min=0.001, help="Stereo: metres.")] = 0.5,
    fov: Annotated[float, Option(min=0.1, max=120, help="Stereo: degrees across.")] = 60,
    convergence: Annotated[float, Option(min=0, max=45, help="Stereo: degrees.")] = 0,
    bodies: Annotated[int, Option(min=1, max=1000, help="Stereo: bodies a sequence.")] = 2,
    shape: Annotated[Literal["sphere", "debris", "spacecraft"], Option(help="Stereo.")] = "sphere",
    diameter: Annotated[float, Option(min=0.001, help="Stereo: metres.")] = 0.1,
    depths: Annotated[str, Option(metavar="MIN-MAX", help="Stereo: metres.")] = "1-3",
) -> None:
    """Render a labelled dataset, or stereo sequences with true paths."""
    size = options.parse_size(imgsz or ("720x1280" if stereo else "640"))
    sides = options.parse_range("--sizes", sizes) if sizes else None
    if sides and not 2 <= sides[0] <= sides[1] <= max(size):
        raise OrbitrtError(f"--sizes is {sizes!r}: give pixels from 2 to {max(size)}")
    if stereo and (sides or extra or hard):
        raise OrbitrtError("--sizes, --extra and --hard are for datasets: leave out --stereo")
    if hard and backgrounds:
        raise OrbitrtError("--hard paints its own backdrops: leave out --backgrounds")
    with needs_extra("render"):
        from orbitrt.data.rendering.bodies import MESH_SUFFIXES
        from orbitrt.data.rendering.geometry import Pinhole
        from orbitrt.data.rendering.settings import Stage
        from orbitrt.data.rendering.stereo import Rig, Script, write_sequences
        from orbitrt.data.rendering.stills import files_in, write_dataset
        from orbitrt.data.samples import SMALL_SIDE
        from orbitrt.runtime.camera import Camera
        from orbitrt.runtime.frames import IMAGE_SUFFIXES

    files = files_in(meshes, MESH_SUFFIXES), files_in(backgrounds, IMAGE_SUFFIXES)
    stage = Stage(size, *files, sides, extra, hard, Camera().overridden(bit_depth, None).bit_depth)
    if stereo:
        rig = Rig(Pinhole(*size, fov), baseline, convergence)
        script = Script(
            frames, fps, bodies, shape, diameter, options.parse_range("--depths", depths)
        )
        write_sequences(stage, rig, script, 1 if count is None else count, seed, out)
        log.info("wrote %s", out)
        return
    areas = write_dataset(stage, 1000 if count is None else count, val, seed, out)
    small = sum(int((each < SMALL_SIDE**2).sum()) for each in areas)
    log.info(
        "wrote %s: %d frames, %d of them empty; %d targets, %d of them small",
        *(out / "data.yaml", len(areas), sum(not len(each) for each in areas)),
        *(sum(map(len, areas)), small),
    )
