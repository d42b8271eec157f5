"""Acting as people on a real Gitea: through its API, its web pages, and as a runner of Actions."""

import re
from contextlib import ExitStack, closing
from functools import cached_property

import httpx2

from tests.support.forges import OURS, STRANGER, WRITER
from tests.support.gitea_process import ADMIN, PASSWORD, running_gitea

ORGANISATION = "acme"


class GiteaSite:
    """One server, with an organisation that `ADMIN` owns and the accounts of `forges`."""

    def __init__(self):
        with ExitStack() as stack:
            self.origin, self.data = stack.enter_context(running_gitea())
            self.http = stack.enter_context(closing(self._client()))
            self._browsers = {}
            for login in (WRITER, STRANGER, OURS):
                self.add_account(login)
            self.api("POST", "/orgs", username=ORGANISATION)
            self._stack = stack.pop_all()

    def close(self):
        self._stack.close()

    def _client(self):
        return httpx2.Client(base_url=self.origin, trust_env=False, timeout=90)

    def api(self, method, path, by=ADMIN, /, **body):
        answer = self.attempt(method, path, by, **body)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def attempt(self, method, path, by=ADMIN, /, **body):
        json = None if method == "GET" else body
        return self.http.request(method, f"/api/v1{path}", json=json, auth=(by, PASSWORD))

    def add_account(self, login):
        account = {"username": login, "email": f"{login}@example.com", "password": PASSWORD}
        self.api("POST", "/admin/users", **account, must_change_password=False)

    def new_token(self, login, name, *more_scopes):
        scopes = ["write:repository", "write:issue", *more_scopes]
        return self.api("POST", f"/users/{login}/tokens", login, name=name, scopes=scopes)["sha1"]

    def submit(self, path, by, /, **form):
        """A form on a web page, for what the API cannot do."""
        if by not in self._browsers:
            self._browsers[by] = browser = self._stack.enter_context(closing(self._client()))
            browser.post("/user/login", data={"user_name": by, "password": PASSWORD})
        browser = self._browsers[by]
        csrf = re.search(r"csrfToken: '(.*?)'", browser.get("/user/settings").text)[1]
        answer = browser.post(path, data=form | {"_csrf": csrf})
        assert answer.status_code == 200, f"{path}: {answer.status_code} {answer.text[:500]}"

    def as_runner(self, method, **body):
        return self._call_runner_service(method, self._runner, body)

    @cached_property
    def _runner(self):
        token = self.api("POST", "/admin/actions/runners/registration-token")["token"]
        asked = {"name": "tests", "token": token, "labels": ["tests"]}
        runner = self._call_runner_service("Register", {}, asked)["runner"]
        return {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def _call_runner_service(self, method, headers, body):
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        return self.http.post(path, json=body, headers=headers).raise_for_status().json()
