"""Which of a conversation's images go into a request."""

from collections.abc import Sequence
from dataclasses import dataclass

from nightcrew.core.models.messages import Image, Message, Result

# Sizes are of base64. Gemini takes 20 MB a request. Anthropic takes 5 MB an image, and lowers its
# limit on their dimensions above 20 of them.
_LARGEST = 5_000_000
_MOST_BYTES = 12_000_000
_MOST = 20


@dataclass(frozen=True)
class ShownImages:
    taken: bool
    """Whether the model takes any."""
    first: int = 0
    """The images of messages before this one are left out."""
    changed_at: int = 0
    """The message that last pushed some out. Earlier thinking was about another conversation."""

    @classmethod
    def of(cls, messages: Sequence[Message], taken: bool) -> "ShownImages":
        """Half of them go at once, since each change to the past costs the cached prefix."""
        shown, sizes = cls(taken), dict[int, int]()
        for place, message in enumerate(messages if taken else ()):
            image = message.image if isinstance(message, Result) else None
            if image is None or len(image.base64) > _LARGEST:
                continue
            sizes[place] = len(image.base64)
            if len(sizes) > _MOST or sum(sizes.values()) > _MOST_BYTES:
                while len(sizes) > _MOST // 2 or sum(sizes.values()) > _MOST_BYTES // 2:
                    del sizes[min(sizes)]
                shown = cls(taken, first=min(sizes), changed_at=place)
        return shown

    def instead_of(self, image: Image, place: int) -> str | None:
        """What the model is told, if the image of the message at `place` is left out."""
        if not self.taken:
            return "(This model takes no images, so the image is left out.)"
        if len(image.base64) > _LARGEST:
            return "(The image is too large to send. Save a smaller copy, and read that.)"
        if place < self.first:
            return "(This older image is left out. Read the file again to see it.)"
        return None
