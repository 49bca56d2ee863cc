// The parts of the admin API's values that the page reads. openapi.yaml has the rest.

/**
 * @typedef {object} Status
 * @property {string} role
 * @property {string} name
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {string} time
 * @property {boolean} read_only
 * @property {number} accepted
 * @property {number} duplicates
 * @property {number} dead
 * @property {{bytes: number, max_bytes: number, full: boolean, retain_seconds: number, error?: string}} storage
 * @property {{store: string, last_error?: string}} [dedupe]
 * @property {Destination[]} destinations
 * @property {Origin[]} origins
 * @property {Source[]} [sources]
 * @property {Transfer[]} [transfers]
 * @property {SiteHealth} [site_health]
 * @property {string[]} warnings
 * @property {{count: number, reasons?: Record<string, number>}} refusals
 */

/**
 * @typedef {object} Destination
 * @property {string} name
 * @property {string} kind
 * @property {string} target
 * @property {string} state
 * @property {string} [cause]
 * @property {string} [next_step]
 * @property {boolean} stuck
 * @property {boolean} retry_enabled
 * @property {number} pending
 * @property {number} pending_bytes
 * @property {number} retrying
 * @property {number} delayed
 * @property {number} dead
 * @property {number} delivered
 * @property {number} stored_bytes
 * @property {number} dead_bytes
 * @property {number} max_pending_bytes
 * @property {boolean} [drops_oldest]
 * @property {number} [dropped]
 * @property {string} [full]
 * @property {boolean} refuses_everything
 * @property {number} oldest_pending_seconds
 * @property {number} failures
 * @property {string | null} next_attempt_at
 * @property {string} last_error
 * @property {{holds: boolean, detail: string}} condition
 * @property {{leased: number, fetching: number, last_fetch: string | null}} [inbox]
 * @property {number} [forwarded]
 * @property {number} [remote_dead]
 * @property {number} [remote_delayed]
 * @property {number} [one_copy]
 * @property {number} [superseded]
 * @property {string} [carrier]
 * @property {{count: number, connected: number, awaited: number, state?: Values}} [sites]
 * @property {{topics: string[], connected: number, last_error?: string}} [receive]
 * @property {{bytes: number, left_bytes: number, renews_at: string}} [budget]
 */

/**
 * The current values of a destination with `keep: state`.
 * @typedef {{keys: number, deleted: number, bytes: number, unsettled: number}} Values
 */

/**
 * @typedef {object} Message
 * @property {string} ref
 * @property {string} id
 * @property {string} topic
 * @property {string} origin
 * @property {string} time
 * @property {number} bytes
 * @property {string} destination
 * @property {string} [site]
 * @property {string} state  the node's state, or "gone", which the page sets if the node no longer has the message
 * @property {number} attempts
 * @property {string} reason
 * @property {{state: string, reason?: string}} [remote]
 * @property {string} [last_error]
 * @property {string} [reply]
 * @property {string} [next_attempt_at]
 * @property {boolean} [payload_dropped]
 * @property {Attempt[]} [history]
 * @property {{time: string, by: string, action: string}[]} [changes]  what operators did to it, oldest first
 */

/**
 * @typedef {object} AuditEntry
 * @property {string} time
 * @property {string} by
 * @property {string} action
 * @property {Record<string, string>} [details]
 * @property {string} outcome
 * @property {number} [count]
 */

/** @typedef {{entries: AuditEntry[], next: string}} Audit */

/**
 * @typedef {object} Site
 * @property {string} name
 * @property {boolean} invited
 * @property {boolean} connected
 * @property {string | null} last_heard
 * @property {string[] | null} receive
 * @property {string[] | null} destinations
 * @property {number} backlog
 * @property {number} pending
 * @property {number} forwarded
 * @property {number} delivered
 * @property {number} dead
 * @property {number} remote_dead
 * @property {string} [cause]
 * @property {Health | null} health
 * @property {string[] | null} trouble
 */

/**
 * @typedef {object} Health
 * @property {string} at
 * @property {string} version
 * @property {boolean} full
 * @property {number} dead
 * @property {{destination: string, cause: string}[]} stuck
 * @property {number} storage_bytes
 * @property {number} max_bytes
 * @property {number} free_bytes
 * @property {string} remote
 */

/** @typedef {{full: number, stuck: number, dead: number, old: number}} SiteHealth */

/**
 * @typedef {object} Transfer
 * @property {string} [source]
 * @property {string} [destination]
 * @property {string} [origin]
 * @property {string} file
 * @property {string} state
 * @property {string} [cause]
 * @property {number} bytes
 * @property {number} done_bytes
 */

/**
 * @typedef {object} Source
 * @property {string} name
 * @property {string} kind
 * @property {string} [protocol]
 * @property {number} [stuck]
 * @property {string} target
 * @property {string} state
 * @property {string} [cause]
 * @property {string} [next_step]
 * @property {number} accepted
 * @property {number} unsettled
 * @property {number} oversized
 */

/**
 * @typedef {object} Origin
 * @property {string} name
 * @property {string} state
 * @property {string} last_heard
 * @property {number} backlog
 * @property {number} heartbeat_seconds
 * @property {number} clock_offset_seconds
 */

/** @typedef {{time: string, status: number, reply?: string, error?: string}} Attempt */
/** @typedef {{messages: Message[], next: string}} Page */
/** @typedef {{field: string, values: {value: string, count: number}[], other: number}} Grouping */
/** @typedef {{count: number, more: boolean, groups: Grouping[]}} Counts */
/**
 * @typedef {object} Token
 * @property {string} id
 * @property {string} name
 * @property {string} kind
 * @property {string} state
 * @property {string | null} created
 * @property {string | null} last_used
 * @property {string} [expires]
 * @property {number} [uses]
 * @property {number} [used]
 * @property {string[]} [topics]
 * @property {boolean} inbound
 */

/**
 * @typedef {object} InviteRequest
 * @property {string} name
 * @property {string} [url]
 * @property {number} [uses]
 * @property {string} [expires]
 * @property {string[]} [topics]
 * @property {boolean} [inbound]
 * @property {boolean} rejoin
 */

/** @typedef {{count: number, as_of?: string, warning?: string}} Result */
/** @typedef {Record<string, string>} Filter */

export {};
