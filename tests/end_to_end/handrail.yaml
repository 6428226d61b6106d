# A support agent's policy for the loopback mocks of Stripe, Shopify and Slack in tests/support.

agent:
  instructions: >
    You help the customers of a web shop, briefly. Amounts in tools are in cents. Don't judge for
    yourself whether something is allowed: make the call, and the gate will decide.

services:
  stripe:
    base_url: ${STRIPE_URL}
    headers: {Authorization: "Bearer ${MOCK_TOKEN}"}
    idempotency_header: Idempotency-Key
  shopify:
    base_url: ${SHOPIFY_URL}
    headers: {X-Shopify-Access-Token: "${MOCK_TOKEN}"}
  slack:
    base_url: ${SLACK_URL}
    headers: {Authorization: "Bearer ${MOCK_TOKEN}"}

actions:
  get_charge:
    description: Get a charge by its id.
    effect: read
    parameters:
      charge: {type: string, required: true}
    rules:
      - require: result.customer == actor.attributes.stripe_customer
        message: That charge belongs to another customer.
    returns: [id, amount, amount_refunded, currency, status]
    http: {service: stripe, method: GET, path: "/v1/charges/{charge}"}

  list_refunds:
    description: List the refunds of a charge.
    effect: read
    roles: [support]
    parameters:
      charge: {type: string, required: true}
    http: {service: stripe, method: GET, path: /v1/refunds}

  refund:
    description: Refund part or all of a charge.
    parameters:
      charge: {type: string, required: true, origin: user}
      amount: {type: integer, required: true, minimum: 1}
      ticket_id: {type: integer}
    facts:
      charge: {action: get_charge, with: {charge: args.charge}}
      refunds: {action: list_refunds, with: {charge: args.charge}}
    rules:
      - require: args.amount <= charge.amount - charge.amount_refunded
        message: That is more than what is left to refund.
    requires_approval: >
      args.amount + sum(row.amount for row in refunds.data if row.status != "failed") > 5000
    approvers: [supervisor]
    outcome:
      done_if: result.status in ["succeeded", "pending"]
      failed_if: result.status == "failed"
    http:
      service: stripe
      method: POST
      path: /v1/refunds
      form: {charge: args.charge, amount: args.amount, metadata: {ticket: args.ticket_id}}

  create_credit:
    description: Give the customer store credit.
    parameters:
      amount: {type: integer, required: true, minimum: 1}
      description: {type: string, required: true}
    requires_approval: args.amount > 2000
    approvers: [supervisor]
    caps:
      - {sum: args.amount, limit: 10000/day per actor}
    http:
      service: stripe
      method: POST
      path: "/v1/customers/{actor.attributes.stripe_customer}/balance_transactions"
      form: {amount: 0 - args.amount, currency: "'usd'", description: args.description}

  buy_express_shipping:
    description: Charge the customer's card $15 for express shipping.
    effect: write
    roles: [customer]
    requires_approval: false
    approvers: [supervisor]
    http:
      service: stripe
      method: POST
      path: /v1/charges
      form: {amount: 1500, currency: "'usd'", customer: actor.attributes.stripe_customer}

  list_orders:
    description: List the customer's orders.
    effect: read
    http:
      service: shopify
      method: POST
      path: /admin/api/graphql.json
      body:
        query: >-
          "query($customer: String!) { orders(first: 10, query: $customer) { nodes { id cancelledAt } pageInfo { hasNextPage } } }"
        variables: {customer: actor.id}

  cancel_order:
    description: Cancel an order that has not been shipped.
    effect: write
    parameters:
      order_id: {type: string, required: true}
    facts:
      orders: {action: list_orders}
    rules:
      - require: any(order.id == args.order_id for order in orders.data.orders.nodes)
        message: That order belongs to another customer.
    requires_approval: false
    approvers: [supervisor]
    outcome:
      # With `errors` beside `data`, the mutation may have run, so neither condition holds.
      done_if: >
        "errors" not in result and len(result.data.orderCancel.userErrors) == 0
      failed_if: >
        "data" not in result
        or ("errors" not in result and len(result.data.orderCancel.userErrors) > 0)
    http:
      service: shopify
      method: POST
      path: /admin/api/graphql.json
      body:
        query: >-
          "mutation($id: ID!) { orderCancel(orderId: $id) { job { id } userErrors { message } } }"
        variables: {id: args.order_id}

  notify_team:
    description: Send a message to the support team.
    effect: write
    roles: [customer, support]
    parameters:
      text: {type: string, required: true, maxLength: 1000}
    requires_approval: false
    approvers: [supervisor]
    outcome: {done_if: result.ok == True, failed_if: result.ok == False}
    http:
      service: slack
      method: POST
      path: /api/chat.postMessage
      body: {channel: "'C0SUPPORT'", text: args.text}
