import io

import pytest
from PIL import Image, ImageDraw

from longtalk_server.errors import SetupError
from longtalk_server.summariser.describer import DEFAULT_MODEL, LocalVision
from pictures import data_url, picture

pytestmark = pytest.mark.soak


async def test_the_real_model_reads_a_sign_that_was_drawn_on_nothing():
    sign, vision = Image.new("RGBA", (500, 300)), LocalVision(DEFAULT_MODEL)
    ImageDraw.Draw(sign).text((40, 100), "ROAD CLOSED", "black", font_size=60)
    sign.save(file := io.BytesIO(), "PNG")
    try:
        assert "road closed" in (await vision.describe(data_url(file.getvalue()))).lower()
        assert await vision.describe("data:image/png;base64,AAAA") == ""
    finally:
        vision.close()


async def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(SetupError, match=tmp_path.name):
        await LocalVision(str(tmp_path)).describe(picture())
