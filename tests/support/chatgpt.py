"""chatgpt.com and auth.openai.com, behind a proxy on loopback that passes nothing on."""

import base64
import json
import threading
import time
import uuid
from urllib.parse import parse_qsl

from nightcrew.chaos.loopback import Proxy
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home

HOSTS = ("chatgpt.com", "auth.openai.com")
ACCOUNT, CODE, USER_CODE = "account-1", "the-code", "ABCD-1234"


def _jwt(**claims):
    parts = ({"alg": "none"}, claims | {"jti": uuid.uuid4().hex})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return ".".join([*(part.decode() for part in encoded), "signature"])


class ChatGpt:
    """As at OpenAI, a refresh token works once, and a second use ends the sign-in."""

    def __init__(self, folder, model):
        self.issued, self.refreshes, self.valid, self.auth_status = [], 0, set(), 200
        self._lock, outer = threading.Lock(), self
        proxy = Proxy(folder, HOSTS)

        class Site(model.handler):
            def do_POST(self):
                token = self.headers["Authorization"] or ""
                known = token.removeprefix("Bearer ") in outer.valid
                if known and self.headers["chatgpt-account-id"] == ACCOUNT:
                    return super().do_POST()
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                return model._send_json(self, *outer._answer(self.path, body))

        class Entrance(model.handler):
            def do_CONNECT(self):
                proxy.tunnel(self, Site)

        self.env = proxy.env(model.listen(Entrance))

    def sign_in(self, home, lasts=3600):
        home.mkdir(exist_ok=True)
        with chatgpt_login.exclusively(Home(home)):
            chatgpt_login.save(Home(home), chatgpt_login.Login(**self._issue(lasts)))

    @property
    def tokens(self):
        return [
            tokens[name] for tokens in self.issued for name in ("access_token", "refresh_token")
        ]

    def _issue(self, lasts=3600):
        tokens = {"access_token": _jwt(exp=time.time() + lasts), "account_id": ACCOUNT}
        self.issued.append(tokens | {"refresh_token": f"rt_{uuid.uuid4().hex}"})
        self.valid = {tokens["access_token"], self.issued[-1]["refresh_token"]}
        return self.issued[-1]

    def _answer(self, path, body):
        form = dict(parse_qsl(body))
        if path.endswith("/deviceauth/usercode"):
            return 200, {"device_auth_id": "device", "user_code": USER_CODE, "interval": 1}
        if path.endswith("/deviceauth/token"):
            return 200, {"authorization_code": CODE, "code_verifier": "verifier"}
        if path != "/oauth/token":
            return 401, {"error": {"message": "Your token is invalid.", "code": "token_expired"}}
        if self.auth_status != 200:
            return self.auth_status, {"error": "unavailable"}
        if form.get("code") == CODE and form.get("code_verifier"):
            return 200, self._issue()
        with self._lock:
            self.refreshes += 1
            if form.get("refresh_token") not in self.valid:
                self.valid = set()
                return 401, {"error": {"code": "refresh_token_reused", "message": "It was used."}}
            tokens = self._issue()
        time.sleep(0.2)  # Time for another worker to try the same.
        return 200, tokens
