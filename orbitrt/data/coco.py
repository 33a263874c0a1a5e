"""COCO JSON datasets."""

from pathlib import Path

import msgspec

from orbitrt.data.samples import Labels, Sample, Source
from orbitrt.errors import OrbitrtError
from orbitrt.files import read_text


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float = False  # a table's export writes 0.0


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _image_folder(path: Path, first_image: str) -> Path:
    folder, split = path.absolute().parent, path.stem.rpartition("_")[2]
    places = (split, f"images/{split}", f"{split}/images", ".", "images")
    tried = [root / place for root in (folder, folder.parent) for place in places]
    for candidate in tried:
        if (candidate / first_image).is_file():
            return candidate
    raise OrbitrtError(f"{path}: cannot find {first_image!r}: tried {', '.join(map(str, tried))}")


def read_annotations(path: Path) -> Source:
    try:
        content = msgspec.json.decode(read_text(path), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OrbitrtError(f"{path}: not a COCO detection file: {error}") from error
    if not content.images:
        raise OrbitrtError(f"{path}: it lists no images")

    # Roboflow lists the parent of all classes as one more class, with no boxes.
    used = {annotation.category_id for annotation in content.annotations}
    parents = {c.supercategory for c in content.categories if c.supercategory != c.name}
    categories = sorted(
        (c for c in content.categories if c.id in used or c.name not in parents), key=lambda c: c.id
    )
    class_of = {category.id: index for index, category in enumerate(categories)}
    rows: dict[str, list[list[float]]] = {str(image.id): [] for image in content.images}
    if len(rows) < len(content.images):
        raise OrbitrtError(f"{path}: two images share an id")
    for number, annotation in enumerate(content.annotations):
        x, y, width, height = annotation.bbox
        if str(annotation.image_id) not in rows or annotation.category_id not in class_of:
            raise OrbitrtError(f"{path}: annotations[{number}] names an unlisted image or category")
        if not (width >= 0 and height >= 0):
            raise OrbitrtError(f"{path}: annotations[{number}] has a negative width or height")
        row = [x, y, x + width, y + height, class_of[annotation.category_id], annotation.iscrowd]
        rows[str(annotation.image_id)].append(row)

    files = [image.file_name.replace("\\", "/") for image in content.images]
    folder = _image_folder(path, files[0])
    samples = [
        Sample(folder / file, Labels.from_rows(boxes), normalised=False)
        for file, boxes in zip(files, rows.values(), strict=True)
    ]
    return Source(samples, names=tuple(category.name for category in categories))
