# Turns for `--model script:script.yaml`. This is no model: it plays these whatever you type.
- calls:
    - name: initiate_refund
      args: {order_id: "12346", amount: 24.50, reason: ordered by mistake}
- text: I have asked for a refund of order 12346.
- text: The refund has been decided. The gate's line below has the outcome.
