"""The files that ship: two models, and rendered scenes."""

from pathlib import Path

FOLDER = Path(__file__).parent
MODELS = {name: FOLDER / f"{name}.safetensors" for name in ("default", "fast")}
SCENES = FOLDER / "scenes.zip"
