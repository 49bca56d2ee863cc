# An outbox in front of a partner's unreliable API: one primary, with a webhook for its sink.
#
# The application posts to relay and moves on. Messages with the same Relay-Key arrive in order.
role: primary
name: orders-outbox

destinations:
  - name: partner
    topics: ["orders.*"]
    sink: https://api.partner.example/v2
    token: ${PARTNER_TOKEN}
    signing_secrets: ["${PARTNER_SIGNING_SECRET}"]

    rate: 50 # the partner's quota, in requests a second
    concurrency: 8
    timeout: 30s
    retry: {max: 10m}

    success_on: [409] # the partner has this order already
    dead_on: [400, 422]
    on_dead: hold_key # send no update to an order that was refused
    allow: ["POST /orders", "PUT /orders/*"]

    send_when:
      not: {file: /run/partner-maintenance}
