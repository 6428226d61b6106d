"""The behaviours of the Stripe mock that the support agent's tests don't observe directly."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.server import wait_until
from tests.support.service import TOKEN


@pytest.fixture
def client(mocks):
    headers = {"Authorization": f"Bearer {TOKEN}", "Connection": "close"}
    with httpx2.Client(base_url=mocks.stripe.url, headers=headers, trust_env=False) as client:
        yield client


def post_refund(client, **form):
    form["charge"] = "ch_1001"
    return client.post("/v1/refunds", data=form, headers={"Idempotency-Key": "key"})


def test_a_refund_without_an_amount_refunds_everything_once_per_key(client, mocks):
    assert post_refund(client).json() == post_refund(client).json()
    assert post_refund(client, amount=1).status_code == 400
    assert mocks.get_effects() == [("refund", "ch_1001", 20_000)]


def test_a_key_in_use_is_a_409_and_a_stored_500_is_replayed(client, mocks):
    fault = mocks.stripe.inject_execution_fault(is_blocked=True, internal_error="after_commit")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post_refund, client)
        wait_until(lambda: not mocks.stripe.execution_faults)
        assert post_refund(client).status_code == 409
        fault.release.set()
    assert (first.result().status_code, post_refund(client).status_code) == (500, 500)
    assert len(mocks.get_effects()) == 1


def test_a_list_has_pages_of_ten_rows(client, mocks):
    for _ in range(11):
        mocks.stripe.add_refund("ch_1001", 1)
    first = client.get("/v1/refunds").json()
    second = client.get("/v1/refunds", params={"starting_after": first["data"][-1]["id"]}).json()
    pages = [(len(page["data"]), page["has_more"]) for page in (first, second)]
    assert pages == [(10, True), (1, False)]


def test_an_outage_refuses_connections_until_it_ends(client, mocks):
    with mocks.stripe.simulate_outage(), pytest.raises(httpx2.ConnectError):
        post_refund(client)
    assert post_refund(client).status_code == 200
