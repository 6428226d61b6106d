import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Actor, Gate
from handrail.policy.errors import EvaluationError
from handrail.policy.expressions.evaluator import Expression
from handrail.policy.expressions.paths import apart, inside, outside
from tests.support.requirements import require_capability

DECOMPOSED = unicodedata.normalize("NFD", "café")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for directory in ("team/private/deep", "open/deep"):
        (root / directory).mkdir(parents=True)
    links = {
        "link": "team/private",
        "café": root / "team/private",
        "deeper": "team/private/deep",
        "away": "open/deep",
        "dangling": "team/private/new",
        "team/private/exit": "../../open",
        "loop": "loop",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    return str(root)


@pytest.mark.parametrize(
    "path",
    [
        "team/private",
        "team/private/",
        "./team//private/./a",
        "{root}/open/../team/private/a",
        "/{root}/team/private/a",
        "/..{root}/team/private/a",
        "absent/../team/private/a",
        "TEAM/Private/a",
        "team/private./a",
        "team/\uff50rivate/a",
        "team/pri\u200cvate/a",
        "link/a",
        "LINK/new/folder",
        f"{DECOMPOSED}/a",
        "deeper/../a",
        "away/../team/private/a",
        "dangling",
        "team/private/exit",
        "link/exit",
        " team/private/a",
        "team/%70rivate/a",
        "open/%2e%2e%2fteam/private/a",
    ],
)
def test_outside_is_false_for_every_alias_of_the_directory(root, path):
    path = path.format(root=root)
    assert not outside(path, "team/private", root)
    assert not outside(["open/a", [path]], f"{root}/link", root)
    assert not inside(path, "open", root)


@pytest.mark.parametrize(
    "path", ["open/a", "away/new/a", "team/private2", "team/private/../a", "open/~", "~$lock.docx"]
)
def test_sibling_is_outside_and_apart(root, path):
    assert outside(path, "team/private", root)
    assert apart(path, "team/private", root)
    assert inside(path, root, root)


@pytest.mark.parametrize("path", ["", ".", "team", "TEAM/", "link/..", "/"])
def test_parent_is_outside_but_not_apart(root, path):
    assert outside(path, "team/private", root)
    assert not apart(path, "team/private", root)


def test_inside_is_false_for_similar_names(root):
    assert inside(["open", "open/deep/../a"], "open", root)
    assert not any(
        inside(path, "open", root) for path in ("OPEN/a", "open/..", "opener", "away/../a")
    )


def test_relative_path_is_resolved_against_every_base(root):
    assert outside("private/a", f"{root}/team/private", f"{root}/open")
    assert not outside("private/a", f"{root}/team/private", [f"{root}/open", f"{root}/team"])


@pytest.mark.parametrize(
    "path",
    [
        "~",
        "~/a",
        "~root/a",
        "file:///a",
        "a\0",
        None,
        7,
        "loop",
        "a" * 5000,
        "a/" * 200,
        ["a"] * 9000,
    ],
    ids=lambda path: repr(path)[:12],
)
def test_unresolvable_path_raises(root, path):
    expression = Expression(f"outside(args.path, 'team', '{root}')", {"args": {}})
    with pytest.raises(EvaluationError):
        expression.is_true({"args": {"path": path}})


def test_relative_path_without_base_raises(root):
    with pytest.raises(EvaluationError, match="absolute"):
        outside("a", f"{root}/team")


def test_link_under_proc_raises(root):
    require_capability(os.path.islink("/proc/self"), "needs /proc")
    with pytest.raises(EvaluationError, match="/proc"):
        outside("/proc/self/cwd/a", root)


NAMES = ["team", "private", "deep", "open", "link", "deeper", "away", "exit", "a", "..", ".", ""]


@given(st.lists(st.sampled_from(NAMES), max_size=7))
def test_results_agree_with_realpath(root, names):
    path, private = "/".join([root, *names]), os.path.realpath(f"{root}/team/private")
    locations = {os.path.realpath(variant) for variant in (path, os.path.normpath(path))}
    within = [os.path.commonpath([location, private]) == private for location in locations]
    assert not (outside(path, private) and any(within))
    assert all(within) or not inside(path, private)
    assert outside(path, private) or any(within) or "private" in names or "exit" in names


def test_path_is_also_resolved_from_link_target_of_base(root, tmp_path):
    base = tmp_path / "deeper/down/files"
    base.parent.mkdir(parents=True)
    base.symlink_to(root)
    path = f"../{os.path.basename(root)}/away/../team/private/a"
    assert not outside(path, "team/private", str(base))
    assert outside("open/a", "team/private", str(base))
    assert inside("open/a", "open", str(base))


def call_with_paths(root, key, condition, paths):
    """Return the status of a read whose `key` is `condition`, with DIR for `team/private`."""
    condition = condition.replace("DIR", f"'team/private', '{root}'")
    action = {"effect": "read", "parameters": {"paths": {"type": "array"}}}
    action[key] = [{"require": condition}] if key == "rules" else condition
    with Gate({"actions": {"read": action}}, db=":memory:") as gate:
        gate.action(name="read")(lambda paths: "content")
        return gate.call("read", {"paths": paths}, actor=Actor("c1")).status


@pytest.mark.parametrize(
    ("key", "condition", "expected"),
    [
        ("rules", "not inside(args.paths, DIR)", "denied"),
        ("rules", "not any(inside(path, DIR) for path in args.paths)", "denied"),
        ("rules", "not (false or inside(args.paths, DIR))", "denied"),
        ("rules", "inside(args.paths, DIR) == false", "denied"),
        ("rules", "false if inside(args.paths, DIR) else true", "denied"),
        ("rules", "len([path for path in args.paths if inside(path, DIR)]) == 0", "denied"),
        ("requires_approval", "inside(args.paths, DIR)", "pending"),
        ("requires_approval", "not outside(args.paths, DIR)", "pending"),
        ("confirm", "inside(args.paths, DIR)", "pending"),
    ],
)
def test_path_condition_restricts_call_when_any_resolution_is_inside(
    root, key, condition, expected
):
    for paths in (["team/private/a"], ["TEAM/Private/a"], ["open/a", "link/a"], ["deeper/../a"]):
        assert call_with_paths(root, key, condition, paths) == expected
    assert call_with_paths(root, key, condition, ["open/a"]) == "done"


@pytest.mark.parametrize("function", ["outside", "apart", "not inside"])
def test_approval_is_required_when_any_path_is_outside(root, function):
    condition = f"{function}(args.paths, DIR)"
    paths = ["team/private/a", "open/a"]
    assert call_with_paths(root, "requires_approval", condition, paths) == "pending"
    assert call_with_paths(root, "requires_approval", condition, paths[:1]) == "done"
