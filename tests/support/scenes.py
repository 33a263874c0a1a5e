"""Seeded scenes that a tiny network learns in seconds: warm squares and cold discs on dark sky."""

import cv2
import numpy as np

NAMES = ("square", "disc")


def draw_object(image, box, index):
    x1, y1, x2, y2 = box
    if index == 0:
        image[y1:y2, x1:x2] = (90, 170, 230)
    else:
        centre, size = ((x1 + x2 - 1) / 2, (y1 + y2 - 1) / 2), (x2 - x1 - 1, y2 - y1 - 1)
        cv2.ellipse(image, (centre, size, 0), (240, 190, 110), -1)


def sky(rng, height, width):
    return rng.integers(10, 30, (height, width, 3), np.uint8)


def scene(rng, height=96, width=96):
    """An image, and rows of x1, y1, x2, y2, class. Objects do not touch."""
    image, rows = sky(rng, height, width), []
    for _ in range(3):
        w, h = (rng.uniform(0.14, 0.34, 2) * max(height, width)).astype(int)
        x, y = int(rng.integers(0, width - w)), int(rng.integers(0, height - h))
        if all(x > c + 4 or a > x + w + 4 or y > d + 4 or b > y + h + 4 for a, b, c, d, _ in rows):
            rows.append((x, y, x + int(w), y + int(h), int(rng.integers(2))))
            draw_object(image, rows[-1][:4], rows[-1][4])
    return image, rows


def write_yolo(folder, count, seed, convert=lambda image: image):
    rng = np.random.default_rng(seed)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number in range(count):
        image, rows = scene(rng)
        cv2.imwrite(str(folder / f"images/{number:03}.png"), convert(image))
        lines = [
            f"{index} {(a + c) / 192} {(b + d) / 192} {(c - a) / 96} {(d - b) / 96}\n"
            for a, b, c, d, index in rows
        ]
        (folder / f"labels/{number:03}.txt").write_text("".join(lines))


def as_deep(image):
    """What a linear 12-bit sensor with a black level of 256 would give for this gamma 2 picture."""
    return ((image / 255) ** 2 * (4095 - 256) + 256).round().astype(np.uint16)
