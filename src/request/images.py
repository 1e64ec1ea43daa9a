"""Base64 text to images, within limits."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from triton_stencil.errors import InvalidRequest

MAX_IMAGES = 32
MAX_IMAGE_CHARACTERS = 30_000_000
# For all of a request's images together.
MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def decode_images(texts: list[str], field: str) -> list[Image.Image]:
    """RGB images from base64, bare or in data: URLs. Blocks; raises `InvalidRequest`."""
    images = []
    for number, image in enumerate(open_images(texts, field)):
        with _reading(f"{field}: image {number}"):
            images.append(image.convert("RGB"))
    return images


def open_images(texts: list[str], field: str) -> list[Image.Image]:
    """Hold images to the limits by their headers, and decode no pixels. Raises `InvalidRequest`."""
    if len(texts) > MAX_IMAGES:
        raise InvalidRequest(f"{field}: has {len(texts)} images; the limit is {MAX_IMAGES}")
    images: list[Image.Image] = []
    for number, text in enumerate(texts):
        place = f"{field}: image {number}"
        if len(text) > MAX_IMAGE_CHARACTERS:
            raise InvalidRequest(f"{place} is over {MAX_IMAGE_CHARACTERS:,} characters; shrink it")
        with _reading(place):
            data = base64.b64decode(text.rpartition(",")[2])
            images.append(Image.open(io.BytesIO(data), formats=FORMATS))
        if sum(image.width * image.height for image in images) > MAX_PIXELS:
            raise _too_large(place)
    return images


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_large(place) from None
    except (OSError, ValueError, SyntaxError):
        raise InvalidRequest(f"{place} is not base64 of {', '.join(FORMATS)}") from None


def _too_large(place: str) -> InvalidRequest:
    return InvalidRequest(f"{place} passes the limit of {MAX_PIXELS:,} pixels; shrink it")
