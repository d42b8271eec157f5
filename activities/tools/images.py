"""Turning an image file into one that every provider takes."""

import base64
import io
import re

from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import Image

_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_MOST_PIXELS = 50_000_000
_LONGEST_SIDE = 1_568
_LARGEST_PNG = 400_000


def is_image(start: bytes) -> bool:
    return bool(_SIGNATURE.match(start))


def for_a_model(content: bytes) -> tuple[Image, str]:
    """The image, and its size in words.

    It is always encoded anew, since a provider that refuses it would refuse every later turn too.
    """
    from PIL import Image as pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        original = pillow.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP"])
        if original.width * original.height > _MOST_PIXELS:
            raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
        picture = ImageOps.exif_transpose(original)
        if picture.mode == "I;16":  # `convert` would clip it to white.
            picture = picture.point(lambda level: level / 256)
        picture = picture.convert("RGBA")
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        cause = "it is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise BadInput(f"The image cannot be shown: {cause}.") from None
    full = picture.size
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    flat = pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    flat.save(encoded := io.BytesIO(), "PNG")
    if lossy := encoded.tell() > _LARGEST_PNG:
        flat.save(encoded := io.BytesIO(), "JPEG", quality=80)
    image = Image(
        media_type="image/jpeg" if lossy else "image/png",
        base64=base64.b64encode(encoded.getvalue()).decode(),
    )
    scaled = "" if flat.size == full else f", shown at {flat.width}x{flat.height}"
    return image, f"{full[0]}x{full[1]}{scaled}"
