"""A browser on a site's console."""

from urllib.parse import urlencode

#: Where it is not kept as text, it makes an element that `Console` looks for, and an error.
MARKUP = "<img src=x id=pwned onerror=alert(1)>\"'&amp;{{7*7}}"
PASSWORD = "correct horse battery"

_REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) =>
  console.error(`CSP: ${event.violatedDirective} ${event.blockedURI}`));
"""


class Console:
    def __init__(self, browser, site, namespace="default", **options):
        self.site, self.namespace = site, namespace
        usual = {"viewport": {"width": 1360, "height": 860}, "timezone_id": "Europe/Berlin"}
        usual["reduced_motion"] = "reduce"  # With no GPU, a spinner keeps a core busy.
        self.context = browser.new_context(base_url=site.url, **usual | options)
        self.context.add_init_script(_REPORT_VIOLATIONS)
        self.page = self.context.new_page()
        self._errors, self._tolerated = [], []
        self.page.on("pageerror", lambda error: self._errors.append(str(error)))
        self.page.on("console", self._logged)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        injected = self.page.locator("#pwned").count()
        self.context.close()
        if failure is None:
            errors = [e for e in self._errors if not any(t in e for t in self._tolerated)]
            assert not errors, errors
            assert not injected, "A user's text became markup."

    def tolerate(self, *texts):
        """Allow errors that hold one of these, such as "409": a browser logs each refusal."""
        self._tolerated += texts

    def log_in(self, role=None):
        """As the server's administrator, or as a new user of this namespace, without the form."""
        if role:
            path, body = "/api/v1/session", self.add_user(role) | {"namespace": self.namespace}
        else:
            path, body = (
                "/api/v1/session/redeem",
                self.site.http("POST", "/api/v1/session/codes").json,
            )
        assert self.context.request.post(path, data=body).ok

    def add_user(self, role):
        """A user who is named after their role."""
        login = {"name": role, "password": PASSWORD}
        path = f"/api/v1/users?namespace={self.namespace}"
        assert self.site.http("POST", path, login | {"role": role}).status == 201
        return login

    def open(self, path, **query):
        self.page.goto(f"{path}?{urlencode({'namespace': self.namespace} | query)}")
        return self.page

    def _logged(self, message):
        if message.type == "error":
            self._errors.append(f"{message.text} ({message.location['url']})")
