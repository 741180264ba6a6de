"""The real web server on a thread of this process, with a key of each kind, and real endpoints on request."""

import re
from contextlib import ExitStack

import requests

from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.lifecycle.stages.stress import stress_check
from guanaco_assets.lifecycle.stages.submit import submit
from guanaco_assets.submission.sources import read_source
from guanaco_assets.web.app import listen, serving
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.samples import DEVELOPER

HELLO = {"bot_name": "Ada", "chat_history": [{"sender": "You", "message": "Hello"}]}
NAMES = {"admin": "boss", "owner": DEVELOPER.developer_uid, "other": "dev-2", "revoked": DEVELOPER.developer_uid}


class FrontDoor:
    def __init__(self, folder, **settings):
        self.site = Site(folder, **settings)
        self.registry = self.site.installation.registry

    def __enter__(self):
        with ExitStack() as self._running:
            self._running.enter_context(self.site)
            with self.registry.write() as registry:
                self.keys = {who: registry.keys.create(name, is_admin=who == "admin")[1] for who, name in NAMES.items()}
                registry.keys.revoke(self.keys["revoked"])
            listener = self._running.enter_context(listen("127.0.0.1", 0, "--port"))
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._running.enter_context(serving(self.site.installation, listener))
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def call(self, method, path, who=None, headers=None, **options):
        key = {"Authorization": f"Bearer {self.keys[who]}"} if who else {}
        headers = {**key, **(headers or {})}
        return requests.request(method, self.url + path, headers=headers, timeout=300, allow_redirects=False, **options)

    def json(self, method, path, who=None, status=200, **options):
        response = self.call(method, path, who, **options)
        assert response.status_code == status, response.text
        return response.json()

    def refusal(self, method, path, who=None, status=400, **options):
        return self.json(method, path, who, status, **options)["detail"]

    def browser(self, who=None):
        return Browser(self.url, who and self.keys[who])

    def deploy(self, model, **values):
        """Needs GUANACO_HOME to be this site's, by which it finds its workers."""
        installation = self.site.installation
        intake = check_request(read_source(str(self.site.submission_file(model, **values))), installation.settings)
        with self.registry.write() as registry:
            submission_id = submit(registry, intake, DEVELOPER, evaluate_only=False).id
        holder = Holder(installation, "test")
        for step in (store_weights, deploy_endpoint, stress_check):
            step(Attempt(holder), submission_id)
        holder.close()
        return submission_id

    def battles(self):
        with self.registry.read() as registry:
            return registry.battles.count()


class Browser:
    """One without scripts."""

    def __init__(self, url, key=None):
        self.url, self.token = url, ""
        self.session = requests.Session()
        self.session.headers["Accept"] = "text/html"
        if key:
            assert self.post("/signin", key=key).status_code == 303
            self.token = re.search(r'name="form_token" value="(\w+)"', self.get("/").text)[1]

    def get(self, path, **params):
        return self.session.get(self.url + path, params=params, timeout=300, allow_redirects=False)

    def post(self, path, headers=None, **form):
        data = {"form_token": self.token, **form}
        return self.session.post(self.url + path, data, headers=headers, timeout=300, allow_redirects=False)
