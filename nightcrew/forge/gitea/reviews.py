"""Reviews and their threads on Gitea.

A thread is one review's comments on one line, and a reply on the web page joins that review. The
API cannot add to a review, so nightcrew replies with a review of its own on the same line.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nightcrew.core.values import GitId
from nightcrew.forge.gitea.api import each_unlinked, if_shown
from nightcrew.forge.gitea.payloads import Event, LineComment, Review, User
from nightcrew.forge.protocol import Comment, CommentKind, has_reply_mark
from nightcrew.forge.rest import RestClient

_KINDS: dict[str, CommentKind] = {
    "REQUEST_CHANGES": "change_request",
    "APPROVED": "approval",
    "COMMENT": "review",
}
_Thread = list[LineComment]


@dataclass(frozen=True)
class Reviews:
    api: RestClient
    repository_path: str
    number: int

    def comments(self) -> Iterator[Comment]:
        sent = [review for review in self._all() if review.state in _KINDS]
        dismissed = self._dismissed() if any(review.dismissed for review in sent) else set()
        for review in sent:
            if not (review.dismissed and review.id in dismissed):
                yield review.as_comment(_KINDS[review.state], "review")
        for thread in self._threads(sent):
            resolved = any(line.resolver for line in thread)
            for line in thread:
                yield replace(
                    line.as_comment("line" if line is thread[0] else "reply", "line"),
                    path=line.path,
                    line=line.position or line.original_position or None,
                    diff_hunk=line.diff_hunk,
                    thread=f"line-{thread[0].id}",
                    resolved=resolved,
                )

    def reply(self, thread: str, body: str, head: GitId) -> bool:
        """False if there is no such thread on a line, or it cannot be replied to now.

        The API takes only a line of the head, which after a push may be other code.
        """
        if not thread.startswith("line-"):
            return False
        reviews = self._all()
        current = (
            review for review in reviews if review.state in _KINDS and review.commit_id == head
        )
        lines = (line for review in current for line in self._lines(review))
        first = next((line for line in lines if f"line-{line.id}" == thread), None)
        if first is None or not self._clear_unsent(reviews):
            return False
        place = {"new_position": first.position, "old_position": first.original_position}
        review = {"event": "COMMENT", "comments": [{"path": first.path, "body": body, **place}]}
        self.api.write(Review, "POST", self._path, review)
        return True

    @property
    def _path(self) -> str:
        return f"{self.repository_path}/pulls/{self.number}/reviews"

    def _all(self) -> list[Review]:
        return list(each_unlinked(self.api, Review, self._path))

    def _lines(self, review: Review) -> list[LineComment]:
        if not review.comments_count:
            return []
        return self.api.get(list[LineComment], f"{self._path}/{review.id}/comments")

    def _dismissed(self) -> set[int]:
        """By a person. Gitea also calls a verdict dismissed once its author gives another."""
        timeline = f"{self.repository_path}/issues/{self.number}/timeline"
        events = each_unlinked(self.api, Event, timeline)
        return {event.review_id for event in events if event.type == "dismiss_review"}

    def _threads(self, reviews: list[Review]) -> list[_Thread]:
        threads: list[_Thread] = []
        lines = (line for review in reviews for line in self._lines(review))
        for line in sorted(lines, key=lambda line: line.id):
            if thread := _joined(line, [t for t in threads if t[0].place == line.place]):
                thread.append(line)
            else:
                threads.append([line])
        return threads

    def _clear_unsent(self, reviews: list[Review]) -> bool:
        """Gitea adds a comment to the account's unsent review, and then sends all of that.

        So a reply that was cut short would be doubled, and a person's draft would be published.
        """
        unsent = [review for review in reviews if review.state == "PENDING"]
        if unsent and (us := if_shown(self.api, User, "/user")):  # An admin is shown everyone's.
            unsent = [review for review in unsent if review.user == us]
        for review in unsent:
            if review.body.strip() or not all(
                has_reply_mark(line.body) for line in self._lines(review)
            ):
                return False
            if review.comments_count:
                self.api.write(object, "DELETE", f"{self._path}/{review.id}", {})
        return True


def _joined(line: LineComment, on_its_line: list[_Thread]) -> _Thread | None:
    for thread in on_its_line:
        if line.pull_request_review_id in (other.pull_request_review_id for other in thread):
            return thread
    if not (on_its_line and has_reply_mark(line.body)):
        return None
    waiting = (t for t in on_its_line if not (t[0].resolver or has_reply_mark(t[-1].body)))
    return next(waiting, on_its_line[-1])
