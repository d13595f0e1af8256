"""Small real images for tests."""

import base64
import io

from PIL import Image


def image_bytes(colour="red", size=(8, 8), kind="PNG"):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), kind)
    return file.getvalue()


def data_url(data, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def picture(colour="red", size=(8, 8)):
    return data_url(image_bytes(colour, size))
