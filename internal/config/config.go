// Package config turns a YAML file, RELAY_* variables and flags into one checked Config.
//
// A flag overrides a variable, which overrides the file. What Load returns is complete: defaults are applied, each
// destination has its own retry, health and TLS settings, secrets are read from their files, and URLs are parsed. No
// error from this package contains a secret.
//
// The struct tags define the file's format. The tag `key` gives a field's name in the file. If the tag has the option
// "secret", the file may instead have KEY_file, with the path of a file that holds the value.
package config

import (
	"log/slog"
	"time"
)

// Role says whether a node is a primary or a secondary. The role chooses the node's defaults. Both roles run the same
// delivery code.
type Role string

// A node has one of these two roles.
const (
	Primary   Role = "primary"
	Secondary Role = "secondary"
)

// Size is a number of bytes.
type Size int64

// These constants are the units of a Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// Config holds all the settings of a node.
type Config struct {
	Role Role `key:"role"`
	// Name is the origin that messages get when this node accepts them. If it is empty, the node makes a name and keeps
	// it in the data directory.
	Name string `key:"name"`
	// Listen is the address of the main listener, where the node takes messages from producers and from other nodes.
	Listen  string  `key:"listen"`
	Admin   Admin   `key:"admin"`
	Auth    Auth    `key:"auth"`
	TLS     TLS     `key:"tls"`
	DataDir string  `key:"data_dir"`
	Storage Storage `key:"storage"`
	Limits  Limits  `key:"limits"`
	// Retry and Health are the defaults for each destination's own retry and health settings.
	Retry  Retry  `key:"retry"`
	Health Health `key:"health"`
	Dedupe Dedupe `key:"dedupe"`
	// Heartbeat is how often an idle link tells the receiving relay that this node is alive. Zero, the default, sends
	// no heartbeats.
	Heartbeat    time.Duration `key:"heartbeat"`
	Log          Log           `key:"log"`
	Loop         Loop          `key:"loop"`
	Destinations []Destination `key:"destinations"`
	Sources      []SourceEntry `key:"sources"`
	Inbound      []Inbound     `key:"inbound"`

	// Unused has a warning for each setting that was given but has no effect in this config.
	Unused []string
}

// Admin sets up the admin API's listener.
type Admin struct {
	Listen string `key:"listen"`
	Token  string `key:"token,secret"`
	// ReadToken is a token that allows only the requests that change nothing.
	ReadToken string `key:"read_token,secret"`
	// Tokens are further tokens, each with a name.
	Tokens []AdminToken `key:"tokens"`
	// Hosts are the host names that an admin request's Host header may have, besides loopback names. The header is
	// checked only if no admin token is set.
	Hosts []string  `key:"hosts"`
	TLS   ServerTLS `key:"tls"`
	// Remote says what head office may do at this node, if it is a site: "off" (the default), "read" or "write".
	Remote string `key:"remote"`
}

// Auth says who may send to the node.
type Auth struct {
	Token string `key:"token,secret"`
	// Open, if set, says that the network is trusted. A listener then needs no token, even if it is not on loopback.
	Open bool `key:"open"`
	// InvitesFile is the path of the file that stores a hash of each invite's token. Default: "invites" in the data
	// directory.
	InvitesFile string `key:"invites_file"`
	// ShareInvites, if set, makes the members of a dedupe group merge their invites through Dedupe.Redis.
	ShareInvites bool `key:"share_invites"`
}

// TLS holds the main listener's TLS settings, and the default certificate authorities for the servers that the node
// calls.
type TLS struct {
	ServerTLS
	// CA is a PEM file of certificate authorities. It is the default for each destination's TLS.CA, and for
	// Dedupe.TLS.CA.
	CA string `key:"ca"`
}

// ServerTLS names a listener's PEM files.
type ServerTLS struct {
	Cert string `key:"cert"`
	Key  string `key:"key"`
	// ClientCA, if set, is a certificate authority. Only clients with a certificate from this authority may connect.
	ClientCA string `key:"client_ca"`
	// Terminated, if set, says that a proxy in front of the node handles TLS.
	Terminated bool `key:"terminated"`
}

// Storage limits the size of the data directory, and how long it keeps finished messages.
type Storage struct {
	// MaxBytes is the size at which the node refuses new messages. Default 10 GiB.
	MaxBytes Size `key:"max_bytes"`
	// MinFree is the disk space to leave free on the volume. Default 256 MiB.
	MinFree Size `key:"min_free"`
	// Retain is how long delivered messages are kept. Default 1 h; zero keeps none.
	Retain time.Duration `key:"retain"`
	// History is how long the node keeps the audit, and each message's history: its attempts at a webhook, and who
	// replayed or discarded it. Default 7 days; zero keeps neither.
	History time.Duration `key:"history"`
}

// Limits holds the size limits for what producers send.
type Limits struct {
	// MessageBytes is the largest payload. Default 8 MiB, at most 32 MiB.
	MessageBytes Size `key:"message_bytes"`
	// BatchBytes is the largest request, after decompression. Default 32 MiB.
	BatchBytes Size `key:"batch_bytes"`
	// InFlightBytes limits the total size of the requests that are being read at one time. Default 64 MiB, or twice
	// BatchBytes if that is more.
	InFlightBytes Size `key:"in_flight_bytes"`
}

// Retry sets how long a destination waits after a failed send.
type Retry struct {
	// Enabled turns automatic retries on. If it is false, a destination stops sending after a failure, and keeps its
	// messages until an operator retries. Default true.
	Enabled bool `key:"enabled"`
	// The first delay is Initial (default 1 s). Each later delay is Multiplier (2) times as long, up to Max (30 s).
	// Jitter (0.2) is the fraction by which each delay varies at random.
	Initial    time.Duration `key:"initial"`
	Max        time.Duration `key:"max"`
	Multiplier float64       `key:"multiplier"`
	Jitter     float64       `key:"jitter"`
	// MaxAttempts is the number of failed attempts, at a webhook or an inbox, after which a message becomes a dead
	// letter. Zero, the default, is no limit.
	MaxAttempts int `key:"max_attempts"`
}

// Health sets how often a destination's conditions are checked, and how long a check may take.
type Health struct {
	// Interval is the time between checks. Default 1 s.
	Interval time.Duration `key:"interval"`
	// Timeout is the time limit for one check. Default 5 s.
	Timeout time.Duration `key:"timeout"`
}

// Dedupe sets up the store of claims. A claim records a message's id, so that a repeat of the message is dropped.
type Dedupe struct {
	// Redis is the URL of a Redis that keeps the claims. If it is empty, the default, the node keeps them itself, in
	// the embedded store.
	Redis string `key:"redis,secret"`
	// TLS applies to the connection to Redis. Its CA defaults to tls.ca.
	TLS ClientTLS `key:"tls"`
	// TTL is how long a claim lasts. Default 24 h.
	TTL time.Duration `key:"ttl"`
	// Group is a name that is shared by the secondaries that feed one application. A secondary drops a message as a
	// duplicate if another secondary of its group has claimed that message. The default is the node's name.
	Group string `key:"group"`
	// MaxMemory limits the memory for claims when the node keeps them itself, and not in Redis. Default 1 GiB.
	MaxMemory Size `key:"max_memory"`
}

// Log sets the format and level of the log, which goes to stderr.
type Log struct {
	// Format is "text", the default, or "json".
	Format string `key:"format"`
	// Level is the lowest level that is written. Default info.
	Level slog.Level `key:"level"`
}

// Loop sets up the watchdog of the node's event loop. The watchdog reports any task that blocks the loop for too long.
type Loop struct {
	// WatchEvery is the time between the watchdog's checks. Default 1 s.
	WatchEvery time.Duration `key:"watch_every"`
	// StallAfter is how long one task may run on the event loop before the watchdog reports it. Default 2 s.
	StallAfter time.Duration `key:"stall_after"`
}
