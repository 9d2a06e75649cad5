"""Writes a few of Fashion-MNIST's images as PNG files: fashion_folder.py IDX_FOLDER NEW_FOLDER."""

import gzip
import sys
from pathlib import Path

from PIL import Image

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
SIDE = 28


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    for part, folder, count in (("train", "train", 2000), ("t10k", "validation", 500)):
        pixels = gzip.decompress((source / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((source / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for row, label in enumerate(labels[:count]):
            path = target / folder / CLASSES[label] / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (SIDE, SIDE), pixels[row * SIDE**2 : (row + 1) * SIDE**2]).save(path)


if __name__ == "__main__":
    main()
