"""The policy settings that the state machine varies."""

from dataclasses import dataclass

from tests.support.shop import build_shop_policy

MINUTE, HOUR, DAY = 60, 3600, 86_400
RATE_WINDOW, CAP_WINDOW, EXPIRY, KEY_WINDOW, TIMEOUT = MINUTE, HOUR, 10 * MINUTE, HOUR, 10


@dataclass(frozen=True)
class PolicySettings:
    """All but the last three are for refunds. A voucher is a write with no facts."""

    roles: tuple = ("customer", "support")
    max_amount: int = 100
    approval_above: int = 20
    confirm_above: int = 40
    repeatable: bool = False
    shared_rate: int = 8
    actor_rate: int = 6
    cap: int = 150
    is_cap_per_actor: bool = False
    channel: str = "web"
    has_idempotency_key: bool = False
    retries: int = 0
    are_vouchers_exempt: bool = False

    def build_policy(self, url):
        service = {"retries": self.retries, "timeout": TIMEOUT}
        if self.has_idempotency_key:
            service |= {"idempotency_header": "Idempotency-Key", "idempotency_window": KEY_WINDOW}
        cap = f"{self.cap}/{CAP_WINDOW}s{' per actor' if self.is_cap_per_actor else ''}"
        policy = build_shop_policy(
            url,
            service=service,
            roles=list(self.roles),
            requires_approval=f"args.amount > {self.approval_above}",
            confirm=f"args.amount > {self.confirm_above}",
            repeatable=self.repeatable,
            expires_after=EXPIRY,
            rate_limit=[
                f"{self.shared_rate}/{RATE_WINDOW}s",
                f"{self.actor_rate}/{RATE_WINDOW}s per actor",
            ],
            caps=[{"sum": "args.amount", "limit": cap}],
        )
        refund = policy["actions"]["refund"]
        refund["rules"] += [
            {"require": f"args.amount <= {self.max_amount}", "message": "Too much."},
            {"require": 'args.amount != 13 or order.missing == ""', "message": "Unlucky."},
        ]
        refund["http"]["body"] = {
            "amount": "args.amount",
            "reason": "args.reason",
            "channel": repr(self.channel),
        }
        policy["actions"]["voucher"] = {
            "parameters": refund["parameters"],
            "approvers": ["supervisor"],
            "expires_after": EXPIRY,
            "http": {"service": "shop", "method": "POST", "path": "/vouchers"},
            **({"requires_approval": False} if self.are_vouchers_exempt else {}),
        }
        return policy
