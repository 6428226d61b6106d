"""A loopback mock that behaves like a subset of Shopify's GraphQL API.

It has no GraphQL parser: it dispatches on the root field and ignores the selection set.
"""

import json
import re

from tests.support.mock_service import MockService
from tests.support.service import TOKEN, build_responder

PAGE_SIZE = 10


class MockShopify(MockService):
    """Effects: `("cancel", order_id)`."""

    def __init__(self):
        self.shop_orders = {}
        self.add_order("5001", "c1")
        self.add_order("5002", "c1", is_fulfilled=True)
        self.add_order("6001", "c2")
        super().__init__()

    def add_order(self, order_id, customer_id, is_fulfilled=False):
        """Add an order to the mock's state without recording an effect."""
        self.shop_orders[order_id] = {
            "id": order_id,
            "customer": {"id": customer_id},
            "displayFulfillmentStatus": "FULFILLED" if is_fulfilled else "UNFULFILLED",
            "cancelledAt": None,
        }

    def handle_api_request(self, request):
        if request.headers["X-Shopify-Access-Token"] != TOKEN:
            return 401, {"errors": "Invalid API key or access token."}
        resolvers = {
            "order": self._get_order,
            "orders": self._list_orders,
            "orderCancel": self._cancel_order,
        }
        root_field = re.search(r"\{\s*(\w+)", request.json.get("query", ""))
        if root_field is None or root_field[1] not in resolvers:
            return 200, {"errors": [{"message": "The field doesn't exist on the root type."}]}
        with self.state_lock:
            data = resolvers[root_field[1]](request.json.get("variables", {}))
        return 200, {"data": {root_field[1]: data}}

    def _get_order(self, variables):
        return self.shop_orders.get(variables["id"])

    def _list_orders(self, variables):
        customer = {"id": variables["customer"]}
        nodes = [order for order in self.shop_orders.values() if order["customer"] == customer]
        start = int(variables.get("after", 0))
        end = start + PAGE_SIZE
        page_info = {"hasNextPage": len(nodes) > end, "endCursor": str(end)}
        return {"nodes": nodes[start:end], "pageInfo": page_info}

    def _cancel_order(self, variables):
        order = self.shop_orders.get(variables["id"])
        if not order or order["cancelledAt"] or order["displayFulfillmentStatus"] == "FULFILLED":
            user_error = {"field": ["orderId"], "message": "The order cannot be cancelled."}
            return {"job": None, "userErrors": [user_error]}
        order["cancelledAt"] = "2027-01-01T00:00:00Z"
        self.effects.append(("cancel", order["id"]))
        return {"job": {"id": f"job_{order['id']}"}, "userErrors": []}


def throttle_query():
    """A fault: a 200 with `errors` and no `data`. Nothing has run."""
    error = {"message": "Throttled", "extensions": {"code": "THROTTLED"}}
    return build_responder(200, json.dumps({"errors": [error]}))


def fail_resolver_after_commit():
    """A fault: a 200 with `errors` and a null root field, although the mutation has run."""

    def handle_request(handler):
        _, body = handler.server.handle_api_request(handler.received_request)
        error = {"message": "Internal error.", "extensions": {"code": "INTERNAL_SERVER_ERROR"}}
        handler.reply(200, json.dumps({"data": dict.fromkeys(body["data"]), "errors": [error]}))

    return handle_request
