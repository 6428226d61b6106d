# The sample shop's policy. Whatever is not declared here is denied.

agent:
  instructions: >
    You help the customers of a web shop, briefly. Don't judge for yourself whether something is
    allowed: make the call, and the gate will decide.
  limits: {iterations: 10, turns: 50, cost_usd: 1.00}

rate_limit: 120/minute per actor       # over all actions and messages

services:
  shop:
    base_url: ${SHOP_URL}
    headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    idempotency_header: Idempotency-Key

actions:
  lookup_order:
    description: Get an order by its id.
    effect: read
    parameters:
      order_id: {type: string, required: true}
    rules:
      - require: >
          result.customer_id == actor.id
          or "support" in actor.roles or "senior_support" in actor.roles
        message: That order belongs to another customer.
    returns: [id, status, total, refunded, eta]
    rate_limit: 100/minute
    http: {service: shop, method: GET, path: "/orders/{order_id}"}

  check_inventory:
    description: Get the stock of a product by its SKU.
    effect: read
    parameters:
      sku: {type: string, required: true}
    rate_limit: 200/minute
    http: {service: shop, method: GET, path: "/inventory/{sku}"}

  create_support_ticket:
    description: Open a ticket for the support team.
    effect: write
    parameters:
      subject: {type: string, required: true, maxLength: 200}
      details: {type: string, maxLength: 4000}
    requires_approval: false
    rate_limit: 5/hour per actor
    http:
      service: shop
      method: POST
      path: /tickets
      body: {customer_id: actor.id, subject: args.subject, details: args.details}

  initiate_refund:
    description: Refund part or all of an order.
    effect: write
    parameters:
      order_id: {type: string, required: true}
      amount: {type: number, required: true, exclusiveMinimum: 0, multipleOf: 0.01}
      reason: {type: string, required: true, maxLength: 500}
    roles: [customer, support, senior_support]
    facts: &the_order                  # fetched by the gate, never taken from the model
      order: {action: lookup_order, with: {order_id: args.order_id}}
    rules:
      - &their_own
        require: >
          order.customer_id == actor.id
          or "support" in actor.roles or "senior_support" in actor.roles
        message: That order belongs to another customer.
      - require: args.amount <= order.total - order.refunded
        message: That is more than what is left to refund.
    requires_approval: order.refunded + args.amount > 20   # so small refunds can't add up
    approvers: [supervisor]
    confirm: true
    rate_limit: [10/minute, 10/hour per actor]
    caps:
      - {sum: args.amount, limit: 500/day per actor}
    http: {service: shop, method: POST, path: "/orders/{order_id}/refunds"}

  update_shipping:
    description: Change the address of an order that has not been shipped.
    effect: write
    parameters:
      order_id: {type: string, required: true}
      new_address:
        type: object
        required: true
        properties:
          street: {type: string, required: true}
          city: {type: string, required: true}
          postcode: {type: string, required: true}
          country: {type: string}
    roles: [customer, support, senior_support]
    facts: *the_order
    rules:
      - *their_own
      - require: order.status == "processing"
        message: That order has already been shipped.
    requires_approval: false
    approvers: [supervisor]            # for a repeat, or an unknown outcome
    confirm: true
    rate_limit: 5/hour per actor
    http: {service: shop, method: PUT, path: "/orders/{order_id}/shipping"}

  cancel_subscription:
    description: Cancel a subscription.
    effect: write
    parameters:
      subscription_id: {type: string, required: true}
    roles: [senior_support]
    approvers: [supervisor]
    http: {service: shop, method: POST, path: "/subscriptions/{subscription_id}/cancel"}

  delete_customer:
    description: Delete a customer's account, for good.
    effect: write
    parameters:
      customer_id: {type: string, required: true}
    roles: [senior_support]
    approvers: [supervisor]
    confirm: true
    rate_limit: 5/day
    http: {service: shop, method: DELETE, path: "/customers/{customer_id}"}
