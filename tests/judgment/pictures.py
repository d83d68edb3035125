"""Small images, made here so that none is stored."""

import random
import struct
import zlib

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"
WEBP = b"RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0/\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0"


def png(width=280, height=280, seed=0):
    """Grey noise, which does not compress: about a byte for each pixel."""

    def chunk(kind, data):
        crc = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", crc)

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(width) for _ in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    )


def jpeg(width, height):
    """The headers of a camera's photo, whose metadata holds a thumbnail with a frame of its own."""

    def segment(marker, data):
        return bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data

    def frame(marker, width, height):
        return segment(marker, struct.pack(">BHHB", 8, height, width, 1) + b"\x01\x11\x00")

    metadata = segment(0xE1, b"Exif\0\0\xff\xd8" + frame(0xC0, 160, 120))
    return b"\xff\xd8" + metadata + b"\xff" + frame(0xC2, width, height) + b"\xff\xd9"
