"""Rigs written as OpenCV writes them, and the exact boxes of spheres before them."""

import cv2
import numpy as np

SIZE = 720, 1280
MATRIX = np.array([[1108.5, 0, 639.5], [0, 1108.5, 359.5], [0, 0, 1]])


def pose(degrees):
    turn = cv2.Rodrigues(np.array([0.01 * degrees, degrees, 0.0]) * np.pi / 180)[0]
    return turn, -turn @ np.array([0.5, 0, 0])


def write_rig(path, degrees=0.0, distortion=(0, 0, 0, 0, 0), size=SIZE, matrix=MATRIX, **more):
    file, (turn, shift) = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE), pose(degrees)
    lens = np.array([distortion], float)
    values = {"M1": matrix, "M2": matrix, "D1": lens, "D2": lens, "R": turn, "T": shift[:, None]}
    for name, value in (values | {"image_height": size[0], "image_width": size[1]} | more).items():
        file.write(name, value)
    file.release()
    return path


def boxes(centres, radius=0.05, degrees=0.0, distortion=(0, 0, 0, 0, 0)):
    """Left and right, from each sphere's outline."""
    views, circle = [], np.exp(1j * np.linspace(0, 2 * np.pi, 720))
    for turn, shift in ((np.eye(3), np.zeros(3)), pose(degrees)):
        rows = []
        for centre in np.asarray(centres) @ turn.T + shift:
            sine, (axis, a, b) = radius / np.linalg.norm(centre), np.linalg.svd(centre[None])[2]
            rim = np.outer(circle.real, a) + np.outer(circle.imag, b)
            cone = np.sign(axis @ centre) * axis * np.sqrt(1 - sine**2) + sine * rim
            pixels = cv2.projectPoints(
                cone, np.zeros(3), np.zeros(3), MATRIX, np.array(distortion, float)
            )[0]
            rows.append(np.r_[pixels.min((0, 1)), pixels.max((0, 1))] + 0.5)
        views.append(np.reshape(rows, (-1, 4)))
    return views
