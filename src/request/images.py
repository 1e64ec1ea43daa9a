"""Base64 text to images, within limits."""

import base64
import io
from typing import Any

from PIL import Image

from triton_stencil.errors import InvalidRequest

MAX_IMAGES = 32
MAX_IMAGE_CHARACTERS = 30_000_000
# For all of a request's images together.
MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def decode_images(texts: list[str], field: str) -> list[Any]:
    """Each text is base64, bare or in a data: URL. Blocks; raises `InvalidRequest`."""
    if len(texts) > MAX_IMAGES:
        raise InvalidRequest(f"{field}: has {len(texts)} images; the limit is {MAX_IMAGES}")
    images, pixels = [], 0
    for number, text in enumerate(texts):
        place = f"{field}: image {number}"
        if len(text) > MAX_IMAGE_CHARACTERS:
            raise InvalidRequest(f"{place} is over {MAX_IMAGE_CHARACTERS:,} characters; shrink it")
        too_large = InvalidRequest(f"{place} passes the limit of {MAX_PIXELS:,} pixels; shrink it")
        try:
            data = base64.b64decode(text.rpartition(",")[2])
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            pixels += image.width * image.height  # Known from the header alone.
            if pixels > MAX_PIXELS:
                raise too_large
            images.append(image.convert("RGB"))
        except Image.DecompressionBombError:
            raise too_large from None
        except (OSError, ValueError, SyntaxError):
            raise InvalidRequest(f"{place} is not base64 of {', '.join(FORMATS)}") from None
    return images
