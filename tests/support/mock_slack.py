"""A loopback mock that behaves like Slack's `chat.postMessage`: an error is a 200."""

from tests.support.mock_service import MockService, has_bearer_token


class MockSlack(MockService):
    """Effects: `("message", channel, text)`."""

    def __init__(self):
        self.archived_channels = set()
        super().__init__()

    def handle_api_request(self, request):
        if error := self._find_error(request):
            return 200, {"ok": False, "error": error}
        channel, text = request.json["channel"], request.json["text"]
        with self.state_lock:
            self.effects.append(("message", channel, text))
            return 200, {"ok": True, "channel": channel, "ts": f"1800000000.{len(self.effects):06}"}

    def _find_error(self, request):
        if not has_bearer_token(request):
            return "invalid_auth"
        if (request.method, request.target) != ("POST", "/api/chat.postMessage"):
            return "unknown_method"
        if not request.json.get("channel"):
            return "channel_not_found"
        if request.json["channel"] in self.archived_channels:
            return "is_archived"
        return None if request.json.get("text") else "no_text"
