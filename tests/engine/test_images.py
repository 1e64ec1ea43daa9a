import base64
import io
import random

import pytest
from PIL import Image

from triton_stencil.chat.conversation import check_images
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.images import decode_images
from triton_stencil.request.sampling import SamplingFields


def url(image, length=None):
    file = io.BytesIO()
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()[:length]).decode()


def chat(urls):
    parts = [{"type": "image_url", "image_url": {"url": text}} for text in urls]
    return SamplingFields.parse({"messages": [{"role": "user", "content": parts}]}, "")


def test_only_the_headers_of_a_chats_images_are_read():
    header_only = url(Image.frombytes("L", (64, 64), random.Random(0).randbytes(4096)), 200)
    check_images(chat([header_only]))
    with pytest.raises(InvalidRequest, match=r"^image: image 0 is not base64 of"):
        decode_images([header_only], "image")


def test_the_limit_on_pixels_is_for_all_images_together():
    large = url(Image.new("1", (7000, 7000)))
    check_images(chat([large]))
    with pytest.raises(InvalidRequest, match=r"^messages: image 1 passes the limit"):
        check_images(chat([large, large]))
