openapi: 3.1.0
info:
  title: relay admin API
  version: "1"
  description: >
    Shows and controls one relay node. An unknown query key or JSON field is a 400. Bodies are JSON of
    at most 64 KiB, whatever their Content-Type.
servers:
  - {url: "http://127.0.0.1:7071", description: a primary}
  - {url: "http://127.0.0.1:7081", description: a secondary}
security: [{token: []}, {}]

paths:
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      responses:
        "200": {description: The metrics., content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Problem"}
  /metrics/sites:
    get:
      operationId: siteMetrics
      summary: Prometheus metrics, with a series for each site
      responses:
        "200": {description: The metrics., content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      operationId: status
      summary: The node's state
      responses:
        "200": {description: The state., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sites:
    get:
      operationId: sites
      summary: Each site, with what waits at it and for it
      responses:
        "200": {description: "The sites, those in trouble first, and otherwise in natural order.", content: {application/json: {schema: {$ref: "#/components/schemas/Sites"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sites/{name}/admin/v1/{path}:
    get:
      operationId: getAtSite
      summary: Pass a GET of /v1/{path}, with its query, to a site that allows it
      parameters: [{$ref: "#/components/parameters/siteName"}, {$ref: "#/components/parameters/sitePath"}]
      responses:
        "200": {description: "The site's answer, of at most 64 MiB."}
        default: {$ref: "#/components/responses/SiteProblem"}
    post:
      operationId: postAtSite
      summary: Pass a POST of /v1/{path}, with its body, to a site that allows it
      parameters: [{$ref: "#/components/parameters/siteName"}, {$ref: "#/components/parameters/sitePath"}]
      responses:
        "200": {description: "The site's answer, of at most 64 MiB."}
        default: {$ref: "#/components/responses/SiteProblem"}
    put:
      operationId: putAtSite
      summary: Pass a PUT of /v1/{path}, with its body, to a site that allows it
      parameters: [{$ref: "#/components/parameters/siteName"}, {$ref: "#/components/parameters/sitePath"}]
      responses:
        "200": {description: "The site's answer, of at most 64 MiB."}
        default: {$ref: "#/components/responses/SiteProblem"}
    delete:
      operationId: deleteAtSite
      summary: Pass a DELETE of /v1/{path}, with its query, to a site that allows it
      parameters: [{$ref: "#/components/parameters/siteName"}, {$ref: "#/components/parameters/sitePath"}]
      responses:
        "200": {description: "The site's answer, of at most 64 MiB."}
        default: {$ref: "#/components/responses/SiteProblem"}
  /v1/messages:
    get:
      operationId: search
      summary: Search messages, in the order that the node accepted them
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/ref"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/destination"
        - $ref: "#/components/parameters/site"
        - $ref: "#/components/parameters/state"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/reply"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/before"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
        - {name: details, in: query, description: Add each message's history and payload., schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Page"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/messages/{id}:
    get:
      operationId: message
      summary: Every match of an id, with history and payload; 404 if there is none
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/ref"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/destination"
        - $ref: "#/components/parameters/site"
        - $ref: "#/components/parameters/state"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/reply"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/before"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200": {$ref: "#/components/responses/Page"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/audit:
    get:
      operationId: audit
      summary: Who changed what, newest first
      parameters:
        - {name: by, in: query, description: Only this caller's., schema: {type: string}}
        - {name: since, in: query, description: At or after., schema: {$ref: "#/components/schemas/When"}}
        - {name: before, in: query, schema: {$ref: "#/components/schemas/When"}}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/Audit"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/counts:
    get:
      operationId: counts
      summary: Count the messages that a search would find, in all and in groups
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/ref"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/destination"
        - $ref: "#/components/parameters/site"
        - $ref: "#/components/parameters/state"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/reply"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/before"
        - {name: limit, in: query, description: Stop after this many., schema: {type: integer, minimum: 1}}
      responses:
        "200": {description: The counts., content: {application/json: {schema: {$ref: "#/components/schemas/Counts"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/payload:
    get:
      operationId: payload
      summary: One record's payload, byte for byte
      parameters: [{name: ref, in: query, required: true, schema: {type: string}}]
      responses:
        "200": {description: The payload., content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/dead/export:
    get:
      operationId: exportDead
      summary: Stream dead letters as batch lines
      description: If it fails midway, the last line is not JSON and the connection is cut.
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/ref"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/destination"
        - $ref: "#/components/parameters/site"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/reply"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/before"
      responses:
        "200": {description: One dead letter a line., content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/DeadLine"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/retry:
    put:
      operationId: setRetry
      summary: Set the retry switch, until a restart or a reload
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Retry"}}}}
      responses:
        "200": {description: The switch., content: {application/json: {schema: {$ref: "#/components/schemas/Retry"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/retry/now:
    post:
      operationId: retryNow
      summary: Try at once, without waiting for a timer
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/destinations/{name}/retry:
    put:
      operationId: setRetryAt
      summary: Switch one destination's retry, until a restart or a reload
      parameters: [{$ref: "#/components/parameters/name"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Retry"}}}}
      responses:
        "200": {description: The switch., content: {application/json: {schema: {$ref: "#/components/schemas/Retry"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/destinations/{name}/retry/now:
    post:
      operationId: retryNowAt
      summary: Have one destination try at once
      parameters: [{$ref: "#/components/parameters/name"}]
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pause:
    post:
      operationId: pauseAll
      summary: Pause every destination
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/resume:
    post:
      operationId: resumeAll
      summary: Resume every destination
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/destinations/{name}/pause:
    post:
      operationId: pause
      summary: Pause a destination until it is resumed
      parameters: [{$ref: "#/components/parameters/name"}]
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/destinations/{name}/resume:
    post:
      operationId: resume
      summary: Resume a destination
      parameters: [{$ref: "#/components/parameters/name"}]
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/reload:
    post:
      operationId: reload
      summary: Read the config again; a bad one leaves the old one running
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/dead/replay:
    post:
      operationId: replayDead
      summary: Send dead letters again
      requestBody: {$ref: "#/components/requestBodies/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/dead/discard:
    post:
      operationId: discardDead
      summary: Drop dead letters permanently
      requestBody: {$ref: "#/components/requestBodies/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/dead/add:
    post:
      operationId: addDead
      summary: Make dead letters, with the reason stopped, of pending or parked messages
      requestBody: {$ref: "#/components/requestBodies/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/replay:
    post:
      operationId: replay
      summary: Send delivered, retained messages again
      requestBody: {$ref: "#/components/requestBodies/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/discard:
    post:
      operationId: discard
      summary: Drop undelivered messages permanently; needs a destination, and another filter or all
      requestBody: {$ref: "#/components/requestBodies/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/resend:
    post:
      operationId: resendAll
      summary: Send every forwarded message again that has no receipt yet
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/destinations/{name}/resend:
    post:
      operationId: resend
      summary: Send a destination's forwarded messages again that have no receipt yet
      parameters: [{$ref: "#/components/parameters/name"}]
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/stop-accepting:
    post:
      operationId: stopAccepting
      summary: Answer 503 to new messages and to health checks, until a reload or a restart
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/receipts/now:
    post:
      operationId: askForReceipts
      summary: Ask for receipts at once, without waiting for a timer
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/forget:
    post:
      operationId: forget
      summary: Retire a site or an origin, and end its invite; 409 while messages wait for it, unless they are discarded
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ForgetRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/invites:
    get:
      operationId: invites
      summary: The tokens and fleet invites that are not revoked, with no secret
      responses:
        "200": {description: The tokens., content: {application/json: {schema: {$ref: "#/components/schemas/Invites"}}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: invite
      summary: Let a primary send as one origin, or let sites enrol
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/InviteRequest"}}}}
      responses:
        "200": {description: The invite., content: {application/json: {schema: {$ref: "#/components/schemas/Invite"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/invites/{name}:
    delete:
      operationId: revoke
      summary: End a name's tokens, or the fleet invites that have a pattern
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {name: id, in: query, description: End only the token with this id., schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "admin.token or one of admin.tokens, if the node has any. admin.read_token, or a token with read_only, opens only what changes nothing."}

  parameters:
    siteName: {name: name, in: path, required: true, schema: {type: string}}
    sitePath: {name: path, in: path, required: true, description: 'It may have slashes, as in "dead/replay".', schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    ref: {name: ref, in: query, description: "A message's `ref`, which picks that record alone.", schema: {type: string}}
    id: {name: id, in: query, schema: {type: string}}
    key: {name: key, in: query, description: The ordering key., schema: {type: string}}
    topic: {name: topic, in: query, description: "* matches any run of characters.", schema: {type: string}}
    origin: {name: origin, in: query, schema: {type: string}}
    destination: {name: destination, in: query, schema: {type: string}}
    site: {name: site, in: query, schema: {type: string}}
    state: {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
    reason: {name: reason, in: query, schema: {$ref: "#/components/schemas/Reason"}}
    error: {name: error, in: query, description: "The whole `last_error` of a dead or retrying message.", schema: {type: string}}
    reply: {name: reply, in: query, description: "The whole `reply` of a dead letter.", schema: {type: string}}
    since: {name: since, in: query, description: Accepted at or after., schema: {$ref: "#/components/schemas/When"}}
    before: {name: before, in: query, description: Accepted before., schema: {$ref: "#/components/schemas/When"}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    after: {name: after, in: query, description: The `next` of the page before., schema: {type: string}}

  requestBodies:
    Selection: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}}

  responses:
    Done: {description: It is done., content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}}
    Page: {description: A page of messages., content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}}
    Result: {description: How many messages., content: {application/json: {schema: {$ref: "#/components/schemas/Result"}}}}
    SiteProblem:
      description: The site's own error; or 403 admin.remote forbids it, 404 no such site, 501 the site is too old, 502 a bad answer, 503 the site is away, 504 it does not respond.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Problem:
      description: 400 malformed, 401 no valid token, 403 a read-only token or another site, 404 not found, 409 not possible now, 413 too large, 5xx the node failed.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}

  schemas:
    State: {type: string, enum: [pending, retrying, delayed, dead, forwarded, delivered, duplicate, discarded, superseded]}
    Reason:
      type: string
      enum: [refused, conflict, expired, stopped, unrouted, too_large, attempts, loop, forbidden, incomplete, key, claim]
    When:
      type: string
      description: RFC 3339, a date with or without a time of day in the node's time zone, or how long ago.
      examples: ["2027-01-31T09:30:00Z", "2027-01-31", 1h, 7d]
    Problem:
      type: object
      description: RFC 9457.
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: The cause.}
    Done:
      type: object
      properties:
        ok: {type: boolean}
    Status:
      type: object
      properties:
        role: {type: string}
        name: {type: string}
        version: {type: string}
        uptime_seconds: {type: number}
        time: {type: string, format: date-time, description: The node's clock.}
        read_only: {type: boolean, description: The request's token may only read.}
        retry: {$ref: "#/components/schemas/Retry"}
        accepted: {type: integer, description: Since the data directory was made.}
        duplicates: {type: integer, description: Since the data directory was made.}
        dead: {type: integer, description: "Dead letters held, those of no destination included."}
        storage: {$ref: "#/components/schemas/Storage"}
        dedupe: {$ref: "#/components/schemas/Dedupe"}
        destinations: {type: array, items: {$ref: "#/components/schemas/Destination"}}
        sources: {type: array, description: Absent if there is none., items: {$ref: "#/components/schemas/Source"}}
        transfers:
          type: array
          description: The files that are on their way, up to 50 for each folder. Absent if there is none.
          items: {$ref: "#/components/schemas/Transfer"}
        origins: {type: array, items: {$ref: "#/components/schemas/Origin"}}
        site_health: {$ref: "#/components/schemas/SiteHealth"}
        refusals: {$ref: "#/components/schemas/Refusals"}
        inbound: {type: array, items: {$ref: "#/components/schemas/Inbound"}}
        warnings: {type: array, items: {type: string}}
    Retry:
      type: object
      required: [enabled]
      properties:
        enabled: {type: boolean}
    Storage:
      type: object
      properties:
        bytes: {type: integer}
        max_bytes: {type: integer}
        free_bytes: {type: integer}
        full: {type: boolean, description: Nothing is accepted.}
        damaged: {type: integer}
        retain_seconds: {type: number, description: The setting storage.retain.}
        error: {type: string, description: Why the node does not accept.}
    Dedupe:
      type: object
      description: Only on a node with a sink.
      properties:
        store: {type: string, enum: [redis, embedded]}
        pending: {type: integer, description: Messages that dedupe has not checked yet.}
        evicted: {type: integer, description: Keys dropped before their TTL.}
        window_shortened: {type: boolean}
        last_error: {type: string}
    Destination:
      type: object
      properties:
        name: {type: string}
        kind: {type: string, enum: [relay, sites, webhook, inbox, redis, postgres, file, stdout]}
        target: {type: string, description: "Where it sends, without secrets."}
        state: {type: string, enum: [ready, backoff, waiting, held, paused]}
        cause: {type: string, description: Why messages are not moving. Absent when nothing waits.}
        stuck: {type: boolean, description: "The cause is a fault, and not a pause, a delay, a limit, send_when or an answer that is merely slow."}
        retry_enabled: {type: boolean}
        max_pending_bytes: {type: integer, description: Zero is no limit.}
        drops_oldest: {type: boolean, description: Whether when_full is drop_oldest.}
        dropped: {type: integer, description: The messages and dead letters that drop_oldest has dropped.}
        next_step: {type: string, description: "What happens next, or what to do."}
        pending: {type: integer, description: "All that is not delivered, forwarded or dead."}
        pending_bytes: {type: integer}
        retrying: {type: integer}
        delayed: {type: integer}
        dead: {type: integer}
        delivered: {type: integer, description: "For another relay, counted from its receipts."}
        forwarded: {type: integer, description: "Acknowledged by another relay, and not yet settled at the far end."}
        remote_dead: {type: integer, description: Those of them that are dead letters there.}
        remote_delayed: {type: integer, description: Those of them that wait there for their delay.}
        one_copy: {type: integer, description: Those of them whose copy here was dropped to make room.}
        superseded: {type: integer, description: Ended by a newer message of their key.}
        carrier: {type: string, enum: [stream, post], description: Only for another relay.}
        clock_offset_seconds: {type: number, description: How far the receiver's clock is ahead of this node's.}
        budget: {$ref: "#/components/schemas/Budget"}
        wire_bytes: {type: integer, description: Sent and received since the start.}
        dead_bytes: {type: integer, description: "The dead letters' payloads, which count toward max_pending_bytes."}
        stored_bytes: {type: integer, description: "The room that its backlog, parked messages, dead letters and index take. A message that waits for several destinations counts for each."}
        full: {type: string, description: "Why new messages for it get a 503, and what to do. Absent if they do not."}
        refuses_everything: {type: boolean, description: "The webhook or table turns every message into a dead letter. Its answer is in cause."}
        oldest_pending_seconds: {type: number}
        failures: {type: integer, description: In a row.}
        next_attempt_at: {type: [string, "null"], format: date-time}
        last_error: {type: string}
        condition: {$ref: "#/components/schemas/Condition"}
        inbox: {$ref: "#/components/schemas/Inbox"}
        sites: {$ref: "#/components/schemas/Fleet"}
        receive: {$ref: "#/components/schemas/Receive"}
    Fleet:
      type: object
      description: Only for a destination with sites, whose counts are of deliveries, one for each site.
      properties:
        count: {type: integer}
        connected: {type: integer}
        awaited: {type: integer, description: "Those that are not connected, and have messages pending or forwarded."}
        state: {$ref: "#/components/schemas/Values"}
    Values:
      type: object
      description: "Only for a destination with keep: state. Its current values."
      properties:
        keys: {type: integer, description: The keys that have a value.}
        deleted: {type: integer, description: The deleted keys whose delete is still kept.}
        bytes: {type: integer, description: The size of the values' payloads.}
        unsettled: {type: integer, description: "The values and deletes that wait for a site, or that no site has yet."}
    Receive:
      type: object
      description: Only for a destination with receive.
      properties:
        topics: {type: array, items: {type: string}}
        connected: {type: integer, description: To how many secondaries.}
        last_error: {type: string, description: "Of each address that has no stream, and should."}
    Sites:
      type: object
      properties:
        sites: {type: array, items: {$ref: "#/components/schemas/Site"}}
    Site:
      type: object
      description: Its counts cover all the destinations that have it.
      properties:
        name: {type: string}
        invited: {type: boolean, description: False once it is revoked.}
        connected: {type: boolean, description: It has a stream open to receive on.}
        last_heard: {type: [string, "null"], format: date-time}
        receive: {type: [array, "null"], items: {type: string}, description: The topics that it asks for. Null until it has said.}
        destinations: {type: array, items: {type: string}, description: Those that keep a queue for it.}
        backlog: {type: integer, description: What waited at the site when it last sent.}
        pending: {type: integer, description: What waits for it here.}
        forwarded: {type: integer}
        delivered: {type: integer}
        dead: {type: integer}
        remote_dead: {type: integer}
        cause: {type: string, description: Why messages are not moving. Absent when nothing waits.}
        next_step: {type: string, description: "What happens next, or what to do."}
        silent: {type: boolean, description: It has missed three heartbeats.}
        health: {$ref: "#/components/schemas/Health"}
        trouble: {type: array, items: {type: string, enum: [full, stuck, silent, dead, awaited, old]}, description: The most urgent first.}
    Health:
      type: [object, "null"]
      description: A site's last report. Null if it has sent none.
      properties:
        at: {type: string, format: date-time, description: When this node got the report.}
        version: {type: string}
        full: {type: boolean, description: "It refuses new messages for some destination, for lack of room or because its disk fails."}
        dead: {type: integer, description: Dead letters that it holds.}
        stuck: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Stuck"}}
        storage_bytes: {type: integer}
        max_bytes: {type: integer}
        free_bytes: {type: integer}
        remote: {type: string, enum: ["off", read, write], description: Its admin.remote.}
    Stuck:
      type: object
      properties:
        destination: {type: string}
        cause: {type: string}
    SiteHealth:
      type: object
      description: How many invited sites last reported each kind of trouble. Absent if no site is invited.
      properties:
        full: {type: integer}
        stuck: {type: integer}
        dead: {type: integer}
        old: {type: integer}
        unreported: {type: integer, description: Sites that have sent no report.}
    Inbox:
      type: object
      properties:
        leased: {type: integer, description: Messages that workers hold.}
        fetching: {type: integer, description: Fetches that wait for a message.}
        last_fetch: {type: [string, "null"], format: date-time}
    Budget:
      type: object
      description: In wire bytes. Absent if the destination has none.
      properties:
        bytes: {type: integer}
        left_bytes: {type: integer}
        renews_at: {type: string, format: date-time}
    Condition:
      type: object
      properties:
        holds: {type: boolean}
        detail: {type: string}
    Source:
      type: object
      properties:
        name: {type: string}
        kind: {type: string, enum: [postgres, dir, mqtt]}
        target: {type: string, description: "Where it reads, without secrets."}
        state: {type: string, enum: [ready, backoff, waiting, standby, connecting]}
        client_id: {type: string, description: Only for an MQTT broker.}
        protocol: {type: string, enum: ["5", "3.1.1"], description: The version of MQTT. Absent unless connected.}
        warning: {type: string, description: How an MQTT source may have lost messages during the last day.}
        cause: {type: string, description: Why items are not moving. Absent when nothing is stuck.}
        next_step: {type: string, description: "What happens next, or what to do."}
        accepted: {type: integer, description: Messages taken since the data directory was made.}
        unsettled: {type: integer, description: "Rows that were taken and stay in the table, or files in the folder."}
        stuck: {type: integer, description: Files that stay in the folder because they cannot go on.}
        oversized: {type: integer, description: Items that stay at the source because they are too large to store.}
        failures: {type: integer, description: In a row.}
        last_error: {type: string}
    Transfer:
      type: object
      properties:
        source: {type: string, description: The source that sends the file. Absent at a sink.}
        destination: {type: string, description: The sink that receives the file. Absent at a source.}
        origin: {type: string, description: The node that sends the file. Only at a sink.}
        file: {type: string}
        state: {type: string, enum: [waiting, sending, sent, receiving, stuck]}
        cause: {type: string, description: "Why the file does not move, and what to do."}
        bytes: {type: integer, description: The file's size. Zero if the sender has not said it yet.}
        done_bytes: {type: integer, description: "What the fastest destination has taken, or what has arrived."}
    Origin:
      type: object
      properties:
        name: {type: string}
        last_heard: {type: string, format: date-time}
        backlog: {type: integer, description: What it still held then.}
        state: {type: string, enum: [active, quiet, silent]}
        heartbeat_seconds: {type: number}
        clock_offset_seconds: {type: number, description: How far its clock is ahead of this node's.}
    Page:
      type: object
      properties:
        messages:
          type: array
          description: Each has the fields of Content only when details are asked for.
          items:
            allOf: [{$ref: "#/components/schemas/Message"}, {$ref: "#/components/schemas/Content"}]
        next: {type: string, description: Empty on the last page.}
    Message:
      type: object
      description: The state of one message at one destination.
      properties:
        ref: {type: string, description: "Opaque. It names this record at this destination, whatever its state."}
        id: {type: string}
        topic: {type: string}
        origin: {type: string}
        key: {type: string}
        time: {type: string, format: date-time}
        bytes: {type: integer}
        destination: {type: string}
        site: {type: string, description: Only if the destination has sites.}
        state: {$ref: "#/components/schemas/State"}
        attempts: {type: integer}
        reason: {type: string, description: "A Reason, or empty."}
        reply: {type: string, description: "The start of the webhook's reply, if that made it a dead letter."}
        remote: {$ref: "#/components/schemas/Remote"}
        last_error: {type: string}
        next_attempt_at: {type: string, format: date-time}
        payload_dropped: {type: boolean, description: "It was discarded, or is past storage.retain. Only its history is left."}
        history: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
        changes: {type: array, items: {$ref: "#/components/schemas/Change"}}
    Change:
      type: object
      description: What an operator did to a message.
      properties:
        time: {type: string, format: date-time}
        by: {type: string, description: The name of the caller's token.}
        action: {type: string, enum: [replay, discard, dead replay, dead discard, dead add]}
    Audit:
      type: object
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}
        next: {type: string, description: Empty on the last page.}
    AuditEntry:
      type: object
      properties:
        time: {type: string, format: date-time}
        by: {type: string, description: The name of the caller's token.}
        action: {type: string, description: "Such as pause, dead replay, invite or reload."}
        details: {type: object, additionalProperties: {type: string}, description: The request's arguments.}
        outcome: {type: string, enum: [done, refused, failed, interrupted]}
        count: {type: integer, description: How many messages changed.}
    Counts:
      type: object
      properties:
        count: {type: integer}
        more: {type: boolean, description: Counting stopped at limit.}
        groups: {type: array, items: {$ref: "#/components/schemas/Grouping"}}
    Grouping:
      type: object
      properties:
        field: {type: string, enum: [state, reason, error, reply, topic, destination, site, origin]}
        values: {type: array, description: "The 20 commonest, of the first 10,000 that were seen.", items: {$ref: "#/components/schemas/Group"}}
        other: {type: integer, description: Messages with any other value.}
    Group:
      type: object
      properties:
        value: {type: string}
        count: {type: integer}
    Remote:
      type: object
      description: A forwarded message's state at the far end, as of the last receipt.
      properties:
        state: {type: string, enum: [pending, retrying, delayed, dead]}
        reason: {$ref: "#/components/schemas/Reason"}
    Attempt:
      type: object
      description: One call to a webhook.
      properties:
        time: {type: string, format: date-time}
        status: {type: integer, description: Zero if there was no reply.}
        reply: {type: string, description: Its first KiB.}
        error: {type: string}
    Content:
      type: object
      description: The payload and optional fields, as in a line of /v1/batch.
      properties:
        content_type: {type: string}
        data: {description: "JSON as it was sent, or a string of other UTF-8 text."}
        data_is_text: {type: boolean, description: "The payload claims to be JSON but is not, so data is its text."}
        data_base64: {type: string, contentEncoding: base64}
        delay: {type: string}
        expires_in: {type: string}
        method: {type: string}
        path: {type: string}
        query: {type: string}
        traceparent: {type: string}
        tracestate: {type: string}
        meta: {type: object, additionalProperties: {type: string}}
        ce: {type: object, additionalProperties: {type: string}}
    DeadLine:
      type: object
      allOf: [{$ref: "#/components/schemas/Content"}]
      properties:
        id: {type: string}
        topic: {type: string}
        origin: {type: string}
        key: {type: string}
        time: {type: string, format: date-time}
        node: {type: string, description: "Opaque. Sent again to this node, the line goes to its destination alone."}
        destination: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
        error: {type: string}
        attempts: {type: integer}
        replay: {type: boolean, description: "Always true, so that dedupe lets the line through."}
        conflict: {type: boolean, description: "It was replayed as a conflict before, and keeps the Idempotency-Key that it got then."}
    Selection:
      type: object
      description: Needs a filter or all. A message must fit every filter given, also beside all.
      additionalProperties: false
      properties:
        ref: {type: string, minLength: 1}
        id: {type: string, minLength: 1}
        key: {type: string, minLength: 1}
        topic: {type: string, minLength: 1}
        origin: {type: string, minLength: 1}
        destination: {type: string, minLength: 1}
        site: {type: string, minLength: 1}
        state: {$ref: "#/components/schemas/State"}
        reason: {$ref: "#/components/schemas/Reason"}
        error: {type: string}
        reply: {type: string}
        since: {$ref: "#/components/schemas/When"}
        before: {$ref: "#/components/schemas/When"}
        all: {type: boolean}
        dry_run: {type: boolean, description: "Count, and change nothing."}
        as_of: {type: string, minLength: 1, description: "From a dry run. Only what that counted is taken, or the answer is 409."}
    Result:
      type: object
      properties:
        count: {type: integer, description: "Messages that it changed, or would have."}
        dry_run: {type: boolean}
        as_of: {type: string, description: Opaque. It comes with a dry run.}
        warning: {type: string, description: What a replay could not cover.}
    ForgetRequest:
      type: object
      required: [name]
      additionalProperties: false
      properties:
        name: {type: string}
        discard: {type: boolean, description: Drop the messages that wait for it.}
    InviteRequest:
      type: object
      required: [name]
      additionalProperties: false
      properties:
        name: {type: string, description: "The origin that the invite may send as. With a *, the pattern of a fleet invite."}
        url: {type: string, description: Where the primary reaches this node.}
        uses: {type: integer, minimum: 1, description: How many sites a fleet invite may enrol. By default any number.}
        expires: {type: string, description: "How long a fleet invite or a rejoin enrols, such as 30d. By default 7d, and 1d for a rejoin."}
        rejoin: {type: boolean, description: "End the name's tokens, keep its queue, and let one new machine enrol."}
        topics: {type: array, items: {type: string}, description: "What the name may send, under any token. If absent, that stays as it is."}
        inbound: {type: boolean, description: "Whether the name may pass on inbound webhooks, although it is in a fleet. If absent, that stays as it is."}
    Invites:
      type: object
      properties:
        invites: {type: array, items: {$ref: "#/components/schemas/Token"}, description: Those that need attention come first.}
    Token:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        kind: {type: string, enum: [invited, enrolled, fleet, rejoin]}
        state: {type: string, enum: [valid, expired, used_up, conflict]}
        created: {type: [string, "null"], format: date-time, description: Null if a release before 0.3.0 made it.}
        last_used: {type: [string, "null"], format: date-time, description: When this node last admitted it.}
        expires: {type: string, format: date-time}
        uses: {type: integer, description: How many sites a fleet invite may enrol. Absent for any number.}
        used: {type: integer, description: How many sites a fleet invite has enrolled. Absent for none.}
        via: {type: string, description: The id of the invite with which a site enrolled it.}
        topics: {type: array, items: {type: string}, description: What its name may send. Absent for every topic.}
        inbound: {type: boolean, description: Its name was invited to pass on inbound webhooks.}
    Inbound:
      type: object
      description: The requests that one inbound webhook has refused since the node started.
      required: [name, refused]
      properties:
        name: {type: string}
        refused: {type: integer}
        last_error: {type: string}
        last_refused_at: {type: string, format: date-time}
    Refusals:
      type: object
      description: The requests that were refused for their invite or token, since the node started.
      properties:
        count: {type: integer}
        reasons: {type: object, additionalProperties: {type: integer}, description: "The counts for wrong, revoked, expired, used_up, bad_name and name_taken."}
    Invite:
      type: object
      properties:
        id: {type: string, description: The token's id. It is no secret.}
        name: {type: string}
        expires: {type: string, format: date-time, description: Only for a fleet invite or a rejoin.}
        url: {type: string, description: "The primary's `to`. A secret, shown only once."}
