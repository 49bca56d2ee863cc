package metrics

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/loop"
)

// A snapshot turns a node's state at one moment into Prometheus samples. Every sample gets the snapshot's labels.
type snapshot struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s snapshot) status(st api.Status) {
	s.with("role", st.Role).with("name", st.Name).with("version", st.Version).
		gauge("relay_info", "Always 1. The labels describe the node.", 1)
	s.gauge("relay_retry_enabled", "1 while the retry switch is on.", flag(st.Retry.Enabled))
	s.gauge("relay_warnings", "Warnings in the node's status.", float64(len(st.Warnings)))
	s.counter("relay_accepted_total", "Messages accepted and synced.", float64(st.Accepted))
	s.counter("relay_duplicates_total", "Messages that dedupe dropped as repeats.", float64(st.Duplicates))
	s.gauge("relay_dead_letters", "Dead letters held, those of no destination included.", float64(st.Dead))
	s.counter("relay_refused_tokens_total", "Requests refused for their invite or token.", float64(st.Refusals.Count))
	s.storage(st.Storage)
	s.origins(st.Origins)
	if st.SiteHealth != nil {
		s.siteHealth(*st.SiteHealth)
	}
	if st.Dedupe != nil {
		s.with("store", st.Dedupe.Store).dedupe(*st.Dedupe)
	}
	for _, d := range st.Destinations {
		s.with("destination", d.Name).destination(d)
	}
	for _, in := range st.Inbound {
		s.with("inbound", in.Name).
			counter("relay_inbound_refused_total", "Requests that an inbound webhook has refused.", float64(in.Refused))
	}
	for _, source := range st.Sources {
		s.with("source", source.Name).source(source)
	}
}

func (s snapshot) source(source api.Source) {
	for _, state := range []string{"ready", "backoff", "waiting", "standby", "connecting"} {
		s.with("state", state).
			gauge("relay_source_state", "1 for the state that a source is in.", flag(source.State == state))
	}
	s.counter("relay_source_accepted_total", "Messages taken from a source.", float64(source.Accepted))
	if source.Kind == "dir" {
		s.gauge("relay_source_files", "Files that are in a source's folder.", float64(source.Unsettled))
		s.gauge(
			"relay_source_stuck_files",
			"Files that stay in a folder because they cannot go on.",
			float64(source.Stuck),
		)
		return
	}
	s.gauge("relay_source_unsettled_rows",
		"Rows that were taken, and stay in an outbox until their messages are settled.", float64(source.Unsettled))
	s.gauge("relay_source_oversized_rows",
		"Rows or MQTT messages that stay at a source because they are too large to store.", float64(source.Oversized))
}

func (s snapshot) storage(st api.Storage) {
	s.gauge("relay_storage_bytes", "Size of the data directory.", float64(st.Bytes))
	s.gauge("relay_storage_max_bytes", "The setting storage.max_bytes.", float64(st.MaxBytes))
	s.gauge("relay_storage_free_bytes", "Free space on the data directory's volume.", float64(st.FreeBytes))
	s.gauge("relay_storage_full", "1 while the node refuses all messages for lack of room.", flag(st.Full))
	s.gauge("relay_storage_failing",
		"1 while the node refuses all messages because of its storage, full or not.", flag(st.Full || st.Error != ""))
	s.gauge("relay_storage_damaged", "Damaged pieces of the journal that were set aside.", float64(st.Damaged))
}

func (s snapshot) dedupe(d api.Dedupe) {
	s.gauge("relay_dedupe_pending", "Messages that dedupe has not checked yet.", float64(d.Pending))
	s.counter("relay_dedupe_evicted_total", "Keys that the store dropped before their TTL.", float64(d.Evicted))
	s.gauge("relay_dedupe_window_shortened",
		"1 while repeats are remembered for less than dedupe.ttl.", flag(d.Shortened))
	s.gauge("relay_dedupe_failing", "1 while the store answers with errors.", flag(d.LastError != ""))
}

func (s snapshot) destination(d api.Destination) {
	for _, state := range []string{"ready", "backoff", "waiting", "held", "paused"} {
		s.with("state", state).
			gauge("relay_destination_state", "1 for the state that a destination is in.", flag(d.State == state))
	}
	s.gauge("relay_pending_messages",
		"The backlog: messages that are not delivered, forwarded or dead.", float64(d.Pending))
	s.gauge("relay_pending_bytes", "Size of the backlog.", float64(d.PendingBytes))
	s.gauge("relay_oldest_pending_seconds", "Age of the oldest message in the backlog.", d.OldestPendingSeconds)
	s.gauge("relay_retrying_messages", "Messages parked on a timer, behind a key or on a claim.", float64(d.Retrying))
	s.gauge("relay_delayed_messages", "Messages parked until their delay is over.", float64(d.Delayed))
	if d.Inbox != nil {
		s.gauge("relay_inbox_leased_messages", "Messages that an inbox's workers hold.", float64(d.Inbox.Leased))
	}
	s.gauge("relay_dead_messages", "Dead letters held for a destination.", float64(d.Dead))
	s.gauge("relay_dead_bytes", "Size of a destination's dead letters.", float64(d.DeadBytes))
	s.gauge("relay_stored_bytes",
		"Room that a destination's backlog, parked messages, dead letters and index take.", float64(d.StoredBytes))
	s.gauge("relay_destination_full", "1 while new messages for a destination get a 503.", flag(d.Full != ""))
	s.gauge("relay_destination_refuses_everything",
		"1 while a sink turns every message into a dead letter.", flag(d.RefusesEverything))
	s.gauge("relay_consecutive_failures", "Failed sends since the last one that worked.", float64(d.Failures))
	s.gauge("relay_condition_holds", "1 while a destination's checks pass.", flag(d.Condition.Holds))
	s.counter("relay_delivered_total", "Messages delivered.", float64(d.Delivered))
	s.counter("relay_dropped_total", "Messages that drop_oldest has dropped to make room.", float64(d.Dropped))
	s.counter("relay_wire_bytes_total", "Bytes sent and received on the network.", float64(d.WireBytes))
	if d.Carrier != "" || d.Sites != nil {
		s.receipts(d.Link)
	}
	if d.Carrier != "" {
		s.link(d.Link)
	}
	if d.Sites != nil && d.Sites.State != nil {
		s.state(d.Sites.State)
	}
}

func (s snapshot) state(values *api.Values) {
	s.gauge("relay_state_keys", "Keys that have a value, under keep: state.", float64(values.Keys))
	s.gauge("relay_state_bytes", "Size of the current values.", float64(values.Bytes))
	s.gauge("relay_state_unsettled_messages",
		"Current values that wait for a site, or that no site has yet.", float64(values.Unsettled))
}

func (s snapshot) receipts(l api.Link) {
	s.gauge("relay_forwarded_messages",
		"Messages that another relay has acknowledged, and not yet settled.", float64(l.Forwarded))
	s.gauge("relay_remote_dead_messages",
		"Forwarded messages that are dead letters at the far end.", float64(l.RemoteDead))
	s.gauge("relay_remote_delayed_messages",
		"Forwarded messages that wait at the far end for their delay.", float64(l.RemoteDelayed))
	s.gauge("relay_one_copy_messages",
		"Forwarded messages whose copy here was dropped to make room.", float64(l.OneCopy))
	s.counter("relay_superseded_total", "Messages that a newer one of their key has ended.", float64(l.Superseded))
}

func (s snapshot) link(l api.Link) {
	s.gauge("relay_clock_offset_seconds", "How far the receiver's clock is ahead of this node's.", l.ClockOffsetSeconds)
	s.gauge("relay_link_streams",
		"1 while a stream carries a link, and 0 while POST does.", flag(l.Carrier == "stream"))
	if l.Budget != nil {
		s.gauge("relay_budget_bytes", "A destination's budget of wire bytes.", float64(l.Budget.Bytes))
		s.gauge("relay_budget_left_bytes", "What is left of it.", float64(l.Budget.LeftBytes))
	}
}

// origins exports totals over all origins, which are the nodes that send to this node. It exports no series for a
// single origin, because a secondary may have any number of origins.
func (s snapshot) origins(origins []api.Origin) {
	var backlog uint64
	count := map[string]int{}
	for _, o := range origins {
		count[o.State]++
		backlog += o.Backlog
	}
	for _, state := range []string{"active", "quiet", "silent"} {
		s.with("state", state).gauge("relay_origins", "Relays that send to this one, by state.", float64(count[state]))
	}
	s.gauge("relay_origin_backlog_messages", "Messages that all origins held when last heard from.", float64(backlog))
}

func (s snapshot) loop(st loop.Stats) {
	s.gauge("relay_loop_lag_seconds", "The longest that an event lately waited for its turn.", st.Lag.Seconds())
	s.gauge("relay_loop_queued", "Events that wait for their turn.", float64(st.Queued))
	s.counter("relay_loop_busy_seconds_total", "Time that the loop spent running events.", st.Busy.Seconds())
	s.counter("relay_loop_stalls_total", "Events that held the loop past the watchdog's limit.", float64(st.Stalls))
	for _, p := range st.Pools {
		s := s.with("pool", p.Name)
		s.gauge("relay_pool_size", "Jobs that a worker pool may run at a time.", float64(p.Size))
		s.gauge("relay_pool_running", "Jobs that a worker pool is running.", float64(p.Running))
		s.gauge("relay_pool_queued", "Jobs that wait for a worker.", float64(p.Queued))
	}
}

// with returns a copy of the snapshot that has one more label.
func (s snapshot) with(label, value string) snapshot {
	labels := prometheus.Labels{label: value}
	maps.Copy(labels, s.labels)
	return snapshot{s.out, labels}
}

func (s snapshot) gauge(name, help string, value float64) {
	s.emit(name, help, prometheus.GaugeValue, value)
}

func (s snapshot) counter(name, help string, value float64) {
	s.emit(name, help, prometheus.CounterValue, value)
}

func (s snapshot) emit(name, help string, kind prometheus.ValueType, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, value)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
