import os
import shutil
import subprocess
from pathlib import Path

from tests.server.support import get_problem
from tests.support.requirements import require_capability
from tests.support.service import drop_response

# It needs an older jsonschema-rs than Handrail does, so it has an environment of its own.
TOOLS = Path(__file__).parents[3] / ".venv-tools" / "bin"


def test_schemathesis_finds_no_server_error_and_no_undocumented_response(
    start_server, shop, tmp_path
):
    program = shutil.which("schemathesis", path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    require_capability(program, "Schemathesis is not installed. `make test` installs it.")
    server = start_server(script=[{"text": "Hello."}] * 500, server={"rate_limit": "100000/minute"})
    shop.queued_handlers["POST"] = [drop_response]
    customer = server.create_client("c1:customer")
    customer.refund(5, "A2")
    customer.refund(50)
    token = server.create_token("a:admin,supervisor,customer")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    result = subprocess.run(
        [
            *(program, "run", f"{server.url}/openapi.json", "-H", f"Authorization: Bearer {token}"),
            *(
                "--checks",
                checks,
                "--phases",
                os.environ.get("SCHEMATHESIS_PHASES", "fuzzing"),
                "--seed",
                "1",
            ),
            *("--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "10")),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr


def test_problem_schema_requires_a_code_and_routing_errors_have_one(server):
    client = server.create_client("c1")
    assert (
        "code" in client.get("/openapi.json").json()["components"]["schemas"]["Problem"]["required"]
    )
    assert get_problem(client.get("/v1/missing")) == (404, "not_found")
    assert get_problem(client.request("PUT", "/v1/calls")) == (405, "method_not_allowed")
