"""`read_file` shows an image in a form that every provider takes."""

import base64
import io
import random

import pytest
from PIL import Image

from activities.tools.images import for_a_model, is_image
from nightcrew.core.errors import BadInput
from tests.support.model_server import call


def saved(picture, format):
    picture.save(file := io.BytesIO(), format)
    return file.getvalue()


def shown(content):
    assert is_image(content)
    image, size = for_a_model(content)
    picture = Image.open(io.BytesIO(base64.b64decode(image.base64)))
    assert image.media_type == picture.get_format_mimetype()
    return picture, size


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_large_image_is_scaled_down(format):
    picture, size = shown(saved(Image.new("RGB", (3136, 20), "white"), format))
    assert (picture.size, size) == ((1568, 10), "3136x20, shown at 1568x10")


def test_black_lines_on_nothing_stay_visible():
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    picture, _ = shown(saved(drawing, "PNG"))
    assert [picture.getpixel((x, 0)) for x in (0, 1)] == [(0, 0, 0), (255, 255, 255)]


def test_sixteen_bits_of_grey_stay_grey():
    assert shown(saved(Image.new("I;16", (1, 1), 32_768), "PNG"))[0].getpixel((0, 0)) == (128,) * 3


def test_a_photograph_is_sent_as_a_jpeg():
    noise = Image.frombytes("RGB", (400, 400), random.Random(0).randbytes(480_000))
    assert shown(saved(noise, "PNG"))[0].format == "JPEG"


@pytest.mark.parametrize(
    ("size", "end", "said"),
    [(500, 12, "damaged|runcated"), (500, 60, "runcated"), (8_000, 60, "pixels")],
)
def test_an_image_that_a_provider_would_refuse_is_not_sent(size, end, said):
    with pytest.raises(BadInput, match=said):
        for_a_model(saved(Image.new("1", (size, size)), "PNG")[:end])


def test_the_model_sees_the_image_and_it_counts_as_one(scenario, model):
    noise = Image.frombytes("RGB", (300, 300), random.Random(0).randbytes(270_000))
    scenario.repo.commit({"shot.png": saved(noise, "PNG")})
    scenario.settings["model"] = model.settings(images=True, context_window=40_000)

    scenario.play(call("read_file", path="shot.png"), call("give_up", reason="Seen."))

    sent = model.of("coder")[1].body.decode()
    data = sent.partition("data:image/png;base64,")[2].partition('"')[0]
    assert Image.open(io.BytesIO(base64.b64decode(data))).tobytes() == noise.tobytes()
    assert "shot.png, 300x300" in sent and not model.of("summary")
