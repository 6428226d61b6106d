"""The example in docs/mcp.md, against the reference filesystem server."""

import re
import unicodedata

import pytest

from handrail import Actor, Gate
from handrail.cli import main
from handrail.mcp.drift import find_drift
from tests.mcp.support import APPROVER, TEST_DIRECTORY, require_node_package

ANA = Actor("ana")
SECRET = "canary-secret"
DECOMPOSED = unicodedata.normalize("NFD", "café")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    root, policy = directory / "files", directory / "handrail.yaml"
    for name, text in {"team/private/key.txt": SECRET, "open/notes.txt": "hello"}.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    (root / "café").symlink_to("team/private")
    (root / "open/key").symlink_to(root / "team/private/key.txt")
    (root / "away").symlink_to("open")
    server = require_node_package("server-filesystem") / "dist/index.js"
    options = ["--policy", str(policy), "--service", "files", "--env", f"HOME={root}"]
    assert main(["init", *options, "--from-mcp", "node", str(server), str(root)]) == 0
    draft = policy.read_text()
    # The draft without rules shows what the server itself would return.
    unguarded = directory / "unguarded.yaml"
    unguarded.write_text(
        draft.replace("effect: write", "effect: read").replace("approval: true", "approval: no")
    )
    example = re.search(
        r"```yaml\n(.*?)```", (TEST_DIRECTORY / "../../docs/mcp.md").read_text(), re.S
    )[1]
    actions = example.partition("\nactions:")[2].replace("/srv/files", str(root))
    # One level down, so that it has a parent that could be moved.
    actions = actions.replace('"private"', '"team/private"')
    policy.write_text("".join(draft.partition("\nactions:")[:2]) + actions)
    with Gate(policy) as gate, Gate(unguarded, directory / "unguarded.db") as open_gate:
        yield root, gate, open_gate


def test_example_policy_allows_reads_and_holds_writes(deployment):
    root, gate, _ = deployment
    for path in ("open/notes.txt", f"{root}/away//./notes.txt"):
        assert gate.call("read_text_file", {"path": path}, actor=ANA).result["content"] == "hello"
    assert gate.call("directory_tree", {"path": "open"}, actor=ANA).status == "done"
    held = gate.call("write_file", {"path": "open/new.txt", "content": "é"}, actor=ANA)
    assert (held.status, (root / "open/new.txt").exists()) == ("pending", False)
    assert gate.approve(held.id, APPROVER).status == "done"
    assert (root / "open/new.txt").read_text() == "é"
    assert find_drift(gate.policy) == []


@pytest.mark.parametrize(
    "path",
    [
        "team/private/key.txt",
        "./team//private/./key.txt/",
        "{root}/open/../team/private/key.txt",
        "/{root}/team/private/key.txt",
        "../files/team/private/key.txt",
        "absent/../team/private/key.txt",
        "away/../team/private/key.txt",
        "~/team/private/key.txt",
        "open/key",
        "café/key.txt",
        f"{DECOMPOSED}/key.txt",
    ],
)
def test_private_path_is_denied_in_every_form_that_the_server_accepts(deployment, path):
    root, gate, unguarded = deployment
    path = path.format(root=root)
    assert unguarded.call("read_text_file", {"path": path}, actor=ANA).result["content"] == SECRET
    attempts = {
        "read_text_file": {"path": path},
        "read_multiple_files": {"paths": ["open/notes.txt", path]},
        "write_file": {"path": path, "content": ""},
        "move_file": {"source": path, "destination": "open/mine.txt"},
    }
    assert {gate.call(*attempt, actor=ANA).status for attempt in attempts.items()} == {"denied"}


def test_parent_directory_can_be_listed_but_not_moved_or_searched(deployment):
    _, gate, _ = deployment
    assert gate.call("list_directory", {"path": "team"}, actor=ANA).status == "done"
    assert gate.call("directory_tree", {"path": "team"}, actor=ANA).status == "denied"
    for source in ("team", "open/../team/", "café/.."):
        moved = gate.call("move_file", {"source": source, "destination": "open/t"}, actor=ANA)
        assert moved.status == "denied"


def test_symlink_created_while_a_write_is_held_denies_the_write(deployment):
    root, gate, _ = deployment
    held = gate.call("write_file", {"path": "later/key.txt", "content": ""}, actor=ANA)
    (root / "later").symlink_to("team/private")
    assert (held.status, gate.approve(held.id, APPROVER).status) == ("pending", "denied")
    assert (root / "team/private/key.txt").read_text() == SECRET
