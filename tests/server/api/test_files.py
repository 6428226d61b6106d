import pytest

from tests.analysis import scripts
from tests.server.support import get_problem
from tests.support import raw
from tests.support.requirements import sqlite_only


def upload_file(client, content=scripts.SALES, name="sales.csv", **headers):
    return client.request("POST", "/v1/files", headers, files={"file": (name, content)})


def run_analysis(client, *files, **fields):
    response = client.post("/v1/analyses", question=scripts.QUESTION, files=files, **fields)
    assert response.status_code == 202, response.text
    return client.get(f"/v1/analyses/{response.json()['id']}", wait=60).json()


def test_upload_is_analysed_on_another_replica_and_leaves_no_copy(
    start_analysis_server, db, tmp_path, monkeypatch
):
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    first, second = start_analysis_server(), start_analysis_server()
    file = upload_file(first.create_client("a1:analyst"), name="../../sales.csv").json()
    analysis = run_analysis(analyst := second.create_client("a1:analyst"), file["id"])
    assert (file["name"], analysis["status"], analysis["answer"]) == (
        "sales.csv",
        "verified",
        scripts.ANSWER,
    )
    report = analyst.get(f"/v1/analyses/{analysis['id']}/report")
    assert "3,734.31" in report.text
    assert report.headers["content-security-policy"].startswith("sandbox; default-src 'none'")

    other = second.create_client("a2:analyst")
    responses = [
        other.get(f"/v1/analyses/{analysis['id']}"),
        other.get(f"/v1/analyses/{analysis['id']}/report"),
        other.post("/v1/analyses", question="?", files=[file["id"]]),
        other.request("DELETE", f"/v1/files/{file['id']}"),
    ]
    assert [response.status_code for response in responses] == [404] * 4
    assert second.create_client("a:admin").post("/v1/audit/erase", actor="a1").status_code == 200
    assert not any(figure in raw.dump_content(db) for figure in ("3234.57", "3734.31"))
    assert not (tmp_path / "cache").exists()


@sqlite_only
def test_analysis_with_a_wrong_figure_is_unverified(start_analysis_server):
    incorrect_report = scripts.build_report(
        "North: 4,234.56.", [scripts.build_region_claim(), scripts.build_revenue_claim(4234.56)]
    )
    analyst = start_analysis_server(incorrect_report).create_client("a1:analyst")
    analysis = run_analysis(analyst, upload_file(analyst).json()["id"])
    assert (analysis["status"], analysis["answer"]) == ("unverified", None)
    assert "top_revenue" in analysis["detail"]


@sqlite_only
def test_malformed_file_fails_with_its_line_and_no_server_path(start_analysis_server):
    analyst = start_analysis_server().create_client("a1:analyst")
    analysis = run_analysis(
        analyst, upload_file(analyst, scripts.SALES + "7,2025-04-01,East,0,1,extra\n").json()["id"]
    )
    assert (
        analysis["status"],
        "ine 8" in analysis["detail"],
        "handrail-" in analysis["detail"],
    ) == (
        "failed",
        True,
        False,
    )


@sqlite_only
@pytest.mark.parametrize("options", [{"shet": "Q1"}, {"header_row": "top"}, {"date_order": "soon"}])
def test_invalid_option_returns_422(server, options):
    analyst = server.create_client("a1:analyst")
    files = [upload_file(analyst).json()["id"]]
    assert (
        analyst.post("/v1/analyses", question="?", files=files, options=options).status_code == 422
    )


@sqlite_only
def test_upload_enforces_its_size_limit_quota_and_idempotency_key(start_server):
    analyst, megabyte = (
        start_server(server={"max_upload_mb": 1}).create_client("a1:analyst"),
        bytes(2**20),
    )
    assert get_problem(upload_file(analyst, megabyte + b"x")) == (413, "content_too_large")
    keyed = [
        upload_file(analyst, content, **{"Idempotency-Key": "k"})
        for content in (megabyte, megabyte, b"x")
    ]
    assert (keyed[0].json() == keyed[1].json(), keyed[2].status_code) == (True, 422)
    assert [upload_file(analyst, megabyte).status_code for _ in range(10)] == [201] * 9 + [413]
    assert get_problem(upload_file(analyst, megabyte)) == (413, "quota_exceeded")
    assert analyst.request("DELETE", f"/v1/files/{keyed[0].json()['id']}").status_code == 204
    assert upload_file(analyst, megabyte).status_code == 201
