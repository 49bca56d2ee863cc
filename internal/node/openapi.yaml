openapi: 3.1.0
info:
  title: relay producer API and inbox
  version: "1"
  description: >
    Programs send messages here, ask what has become of them, and fetch them from an inbox. The admin API has a
    description of its own, on its own port.
servers:
  - {url: "http://127.0.0.1:7070", description: a primary}
  - {url: "http://127.0.0.1:7080", description: a secondary}
security: [{token: []}, {}]

paths:
  /v1/topics/{topic}:
    post:
      operationId: send
      summary: Store one message
      description: >
        The body is the payload. Headers that begin with Relay-Meta- or ce-, and the query, travel with the message.
        Any other unknown Relay- header is a 400.
      parameters:
        - {name: topic, in: path, required: true, schema: {type: string, maxLength: 255}, example: sales}
        - {name: Idempotency-Key, in: header, description: "The message's id. By default relay makes one.", schema: {type: string, maxLength: 255}, example: order-1}
        - {name: Relay-Key, in: header, description: Messages of one key are delivered in order., schema: {type: string, maxLength: 255}, example: till-3}
        - {name: Relay-To, in: header, description: The one site that gets the message., schema: {type: string}, example: store-12}
        - {name: Relay-Delay, in: header, description: How long the final sink must wait., schema: {$ref: "#/components/schemas/Duration"}, example: 1s}
        - {name: Relay-Expires-In, in: header, description: When the message becomes a dead letter., schema: {$ref: "#/components/schemas/Duration"}, example: 7d}
        - {name: Relay-Method, in: header, description: The method of the webhook's call., schema: {$ref: "#/components/schemas/Method"}, example: PUT}
        - {name: Relay-Path, in: header, description: A path beneath the webhook's URL., schema: {type: string}, example: /orders/1}
        - {name: traceparent, in: header, schema: {type: string}, example: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01}
        - {name: tracestate, in: header, schema: {type: string}, example: shop=1}
      requestBody:
        content: {"*/*": {schema: {}, example: {total: 12.5}}}
      responses:
        "202": {description: The message is on disk., content: {application/json: {schema: {$ref: "#/components/schemas/Stored"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/batch:
    post:
      operationId: sendBatch
      summary: Store several messages, whole and in order, or not at all
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: array, items: {$ref: "#/components/schemas/Line"}}
            example:
              - topic: sales
                id: order-2
                data: '{"total":'
                data_is_text: true
                content_type: application/json
                key: till-3
                delay: 1s
                expires_in: 7d
                method: PUT
                path: /orders/2
                query: notify=1
                traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01
                tracestate: shop=1
                meta: {till: "3"}
                ce: {type: sale}
                headers: {x-event: paid}
              - {topic: sales, to: store-12, data_base64: /w==}
              - {topic: sales, data: 1, replay: true, return: true, conflict: true, reason: conflict, node: shop/1, destination: jobs}
          application/x-ndjson:
            schema: {type: string, description: One Line on each line.}
      responses:
        "202": {description: The messages are on disk., content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/receipts/{id}:
    get:
      operationId: receipt
      summary: What has become of a message that the caller sent
      description: A 404 means that relay never had the message, or has freed it after storage.retain.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}, example: order-1}
        - {name: topic, in: query, required: true, schema: {type: string}, example: sales}
        - {name: wait, in: query, description: "How long to wait until the message is settled or dead, up to 5m.", schema: {$ref: "#/components/schemas/Duration"}, example: 2s}
      responses:
        "200": {description: The present state., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/inbound/{name}:
    post:
      operationId: inbound
      summary: Store another service's webhook request, which its signature authenticates
      security: [{}]
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, example: github}
      requestBody:
        content: {"*/*": {schema: {}, example: {type: paid}}}
      responses:
        "200":
          description: The message is on disk. Slack gets text, which is its challenge or nothing.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Stored"}}
            text/plain: {schema: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/inbox/{destination}/fetch:
    post:
      operationId: fetch
      summary: Lease the next messages, and wait if there is none
      parameters: [{$ref: "#/components/parameters/inbox"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Fetch"}
            example: {max: 100, wait: 30s, lease: 1m, base64: false}
      responses:
        "200": {description: "The messages, which may be none.", content: {application/json: {schema: {$ref: "#/components/schemas/Fetched"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/inbox/{destination}/extend:
    post:
      operationId: extend
      summary: Make leases end a given time from now
      parameters: [{$ref: "#/components/parameters/inbox"}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Extend"}
            example: {leases: [LEASE], lease: 1m}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/inbox/{destination}/ack:
    post:
      operationId: ack
      summary: Call leased messages delivered
      parameters: [{$ref: "#/components/parameters/inbox"}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Ack"}
            example: {leases: [LEASE]}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/inbox/{destination}/nack:
    post:
      operationId: nack
      summary: Retry leased messages, or make them dead letters
      parameters: [{$ref: "#/components/parameters/inbox"}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Nack"}
            example: {leases: [LEASE], delay: 5s, error: the printer is out of paper, dead: false, untried: false}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        default: {$ref: "#/components/responses/Problem"}
  /health:
    get:
      operationId: health
      summary: Whether the node can accept messages
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
        default: {$ref: "#/components/responses/Problem"}
  /live:
    get:
      operationId: live
      summary: Whether the node's event loop turns
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "auth.token or an invite's token. An inbox takes only its own token."}
  parameters:
    inbox: {name: destination, in: path, required: true, schema: {type: string}, example: jobs}
  responses:
    Problem:
      description: An error, as RFC 9457 describes. Retry a 408, or a 503 after its Retry-After.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Count:
      description: How many messages were changed.
      content:
        application/json:
          schema: {type: object, required: [count], properties: {count: {type: integer}}}
    Healthy:
      description: It is.
      content:
        application/json:
          schema: {type: object, required: [status, service], properties: {status: {type: string}, service: {type: string}}}
  schemas:
    Duration: {type: string, description: "Such as 90s, 1h30m or 7d, or a number of seconds."}
    Method: {type: string, enum: [POST, PUT, PATCH, DELETE, GET]}
    Texts: {type: object, additionalProperties: {type: string}}
    Leases: {type: array, maxItems: 10000, items: {type: string}}
    State: {type: string, enum: [pending, retrying, delayed, forwarded, delivered, dead, discarded, superseded]}
    Problem:
      type: object
      required: [title, status, detail]
      properties: {title: {type: string}, status: {type: integer}, detail: {type: string}}
    Stored:
      type: object
      required: [id]
      properties: {id: {type: string}}
    Accepted:
      type: object
      required: [accepted]
      properties: {accepted: {type: integer}}
    Receipt:
      type: object
      description: The state is dead if the message is dead anywhere, and otherwise that of the slowest destination.
      required: [state, destinations]
      properties:
        state: {$ref: "#/components/schemas/State"}
        destinations:
          type: array
          items:
            type: object
            required: [name, state, reason]
            properties:
              name: {type: string}
              state: {$ref: "#/components/schemas/State"}
              reason: {type: string, description: "Why it is dead, or what it waits for. It may be empty."}
    Content:
      type: object
      description: A message has exactly one of data and data_base64.
      required: [topic]
      properties:
        topic: {type: string, maxLength: 255}
        id: {type: string, maxLength: 255}
        data: {description: "The payload. A string is its text, unless content_type is JSON."}
        data_base64: {type: string, contentEncoding: base64}
        data_is_text: {type: boolean, description: "A string in data is the payload's text, although content_type is JSON."}
        content_type: {type: string}
        key: {type: string, maxLength: 255}
        to: {type: string}
        delay: {$ref: "#/components/schemas/Duration"}
        expires_in: {$ref: "#/components/schemas/Duration"}
        method: {$ref: "#/components/schemas/Method"}
        path: {type: string}
        query: {type: string}
        traceparent: {type: string}
        tracestate: {type: string}
        meta: {$ref: "#/components/schemas/Texts"}
        ce: {$ref: "#/components/schemas/Texts"}
        headers: {$ref: "#/components/schemas/Texts"}
    Line:
      type: object
      description: One message of a batch. The fields here are those of an exported dead letter.
      allOf: [{$ref: "#/components/schemas/Content"}]
      properties:
        replay: {type: boolean}
        return: {type: boolean}
        conflict: {type: boolean}
        reason: {type: string}
        node: {type: string}
        destination: {type: string}
    Fetch:
      type: object
      properties:
        max: {type: integer, minimum: 1, maximum: 10000, default: 100}
        wait: {$ref: "#/components/schemas/Duration"}
        lease: {$ref: "#/components/schemas/Duration"}
        base64: {type: boolean, description: Gives every payload in data_base64.}
    Fetched:
      type: object
      required: [messages]
      properties:
        messages:
          type: array
          items:
            type: object
            allOf: [{$ref: "#/components/schemas/Content"}]
            required: [lease, attempt, origin, time]
            properties:
              lease: {type: string}
              attempt: {type: integer}
              origin: {type: string}
              time: {type: string, format: date-time}
    Extend:
      type: object
      required: [leases]
      properties:
        leases: {$ref: "#/components/schemas/Leases"}
        lease: {$ref: "#/components/schemas/Duration"}
    Ack:
      type: object
      required: [leases]
      properties:
        leases: {$ref: "#/components/schemas/Leases"}
    Nack:
      type: object
      required: [leases]
      properties:
        leases: {$ref: "#/components/schemas/Leases"}
        delay: {$ref: "#/components/schemas/Duration"}
        error: {type: string}
        dead: {type: boolean}
        untried: {type: boolean, description: Counts no attempt.}
