"""The OpenAPI document is valid, complete, and true of a real server."""

import json
import re
import subprocess
import sys

from openapi_spec_validator import validate

from headrace.api.http.application import ROUTES
from headrace.dag_dsl import App, Workflow
from headrace.dag_dsl.loading import collect
from tests.support.site import TOKEN

#: The only changes that are fuzzed. Any other could store an address that the server would dial.
HARMLESS = re.compile(
    r"/api/v1/(runs|backfills|events|pools|namespaces|users|tokens|session|workers)\b.*"
    r"|/api/v1/.*/(runs?|backfills|enable|disable|limit)"
)
CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_headers_conformance", "response_schema_conformance"),
)


def test_the_document_is_valid_and_has_every_route_with_its_role(shared_site):
    document = shared_site.http("GET", "/api/v1/openapi.json").json
    validate(document)
    listed = {
        (verb.upper(), path): operation
        for path, verbs in document["paths"].items()
        for verb, operation in verbs.items()
    }
    assert len(listed) == len(ROUTES)
    for route in ROUTES:
        operation = listed[route.method, route.path]
        assert operation["summary"], route
        assert operation["x-role"] == route.role
        assert bool(operation["security"]) == (route.role != "open")
        assert {"401", "403", "422"} <= set(operation["responses"])


def fuzzed(route):
    if route.method != "GET":
        return bool(HARMLESS.fullmatch(route.path))
    endless = route.status == 101 or "text/event-stream" in str(route.answer)
    return route.path.startswith("/api/v1/") and not endless


def narrowed(document, real):
    """Without waits or other namespaces, and with names that exist among the generated ones."""
    paths = {}
    for route in filter(fuzzed, ROUTES):
        operation = document["paths"][route.path][route.method.lower()]
        operation["security"] = []
        kept = [
            each for each in operation["parameters"] if each["name"] not in ("wait", "namespace")
        ]
        operation["parameters"] = kept
        for parameter in kept:
            if parameter["in"] == "path" and parameter["name"] in real:
                parameter["schema"] = {"enum": [real[parameter["name"]]]}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return document | {"paths": paths}


def test_generated_requests_get_the_documented_answers(site):
    site.serve()
    job = App("shop").job(lambda: 1, name="flow")
    site.client.apply([collect(Workflow("flow", job >> job.named("tail"))).source("flows.py")])
    real = {"name": "flow", "app": "shop", "node": "flow", "id": site.client.trigger("flow").id}
    document = narrowed(site.http("GET", "/api/v1/openapi.json").json, real)
    (site.folder / "openapi.json").write_text(json.dumps(document))
    done = subprocess.run(
        [
            *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
            *("run", "openapi.json", "--url", site.url, "-H", f"Authorization: Bearer {TOKEN}"),
            *("--checks", ",".join(CHECKS), "--phases", "fuzzing", "--max-examples", "5"),
            *("--seed", "1", "--generation-database", "none", "--no-shrink", "--no-color"),
            *("--max-redirects", "0", "--request-timeout", "30", "--suppress-health-check", "all"),
        ],
        cwd=site.folder,
        env=site.env | {"NO_PROXY": "*", "no_proxy": "*"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, site.log() + done.stdout + done.stderr
    assert f"Tested: {sum(map(fuzzed, ROUTES))}\n" in done.stdout
    assert "Traceback" not in site.log()
