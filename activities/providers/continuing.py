"""Preparing each message once, though every request repeats all the earlier ones.

pydantic-ai's direct API searches all that it is handed for chat templates' special tokens. So it is
handed only what is new, and what it prepared before is put back in front on the way to the model.
"""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from activities.model.transcripts import Transcript
from activities.providers.conversion import to_library


@dataclass(frozen=True)
class _Prepared:
    model: Model
    count: int
    """How many of the transcript's messages these stand for."""
    messages: list[ModelMessage]


class Continuing(WrapperModel):
    def __init__(self, model: Model, transcript: Transcript) -> None:
        super().__init__(model)
        self._transcript, self._earlier = transcript, _Prepared(model, 0, [])
        if isinstance(kept := transcript.prepared, _Prepared) and kept.model is model:
            self._earlier = kept

    def unprepared(self) -> list[ModelMessage]:
        return to_library(self._transcript.messages[self._earlier.count :], self.system)

    def request_stream(  # type: ignore[override]
        self, messages: list[ModelMessage], *args: Any, **rest: Any
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        whole = [*self._earlier.messages, *messages]
        # What follows the last reply is not kept, since more may join it before the next.
        count = len(self._transcript.messages) - len(whole[-1].parts)
        self._transcript.prepared = _Prepared(self.wrapped, count, whole[:-1])
        return self.wrapped.request_stream(whole, *args, **rest)
