"""Draws a Julia set to julia.png, using CuPy to allocate the image.

cudagen && python draw.py [--watch]

With --watch, it draws again whenever a file in kernels/ is saved.
"""

import struct
import sys
import threading
import zlib
from pathlib import Path

import cupy

import cudagen
import generated
from generated import render

WIDTH, HEIGHT = 1280, 720


def png(rows: list[bytes]) -> bytes:
    def chunk(body: bytes) -> bytes:
        return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)

    header = b"IHDR" + struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    image = b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, image, b"IEND"]))


def draw() -> None:
    pixels = cupy.empty((HEIGHT, WIDTH, 3), "uint8")
    with cudagen.profile() as timings:
        render.render(pixels)
    Path("julia.png").write_bytes(png([row.tobytes() for row in pixels.get()]))
    print(timings, flush=True)


def main() -> None:
    # Setting the variable once is enough, because a reload sets it again.
    render.julia.set(render.Julia(seed=(-0.8, 0.156), steps=400))
    draw()
    if "--watch" in sys.argv:
        with cudagen.watch(generated, on_reload=draw):
            threading.Event().wait()


if __name__ == "__main__":
    main()
