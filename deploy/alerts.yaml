# Prometheus alert rules for relay. RelayDown expects the scrape job to be named "relay".
groups:
  - name: relay
    rules:
      - alert: RelayDown
        expr: up{job="relay"} == 0 or relay_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down or gives no status"
          description: "Check that the process runs, and look in its log for a stalled task."

      - alert: RelayRefusingMessages
        expr: relay_storage_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses all new messages"
          description: "Its storage is full or failing, and `relay status` says which. Drain the backlog, or make room."

      - alert: RelayDestinationFull
        expr: relay_destination_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses new messages for {{ $labels.destination }}"
          description: "`relay status` says whose bytes take the room, and how to free it."

      - alert: RelaySourceStuck
        expr: >-
          relay_source_state{state=~"backoff|waiting"} == 1
          or relay_source_oversized_rows > 0 or relay_source_stuck_files > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} leaves items at the source {{ $labels.source }}"
          description: "`relay status` gives the cause."

      - alert: RelayWebhookRefusesEverything
        expr: relay_destination_refuses_everything == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every message to {{ $labels.destination }} becomes a dead letter"
          description: "`relay status` on {{ $labels.instance }} shows the sink's answer. Fix the cause, then run `relay dead replay`."

      # Delivered messages also take room, but are dropped when it is needed.
      - alert: RelayStorageNearlyFull
        expr: >
          relay_storage_bytes > 0.8 * relay_storage_max_bytes
          and sum without (destination) (relay_stored_bytes) > 0.5 * relay_storage_max_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Undelivered messages are filling the storage of {{ $labels.instance }}"
          description: "`relay status` says whose they are. Fix that destination, discard its dead letters, or raise storage.max_bytes."

      - alert: RelayDiskNearlyFull
        expr: relay_storage_free_bytes < 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The volume of {{ $labels.instance }} has under 1 GiB free"
          description: "Below storage.min_free the node refuses new messages."

      - alert: RelayJournalDamaged
        expr: relay_storage_damaged > 0
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.instance }} was damaged"
          description: "The damaged bytes were set aside. Check the disk, and run `relay verify` while the node is stopped."

      - alert: RelayBacklogOld
        expr: >
          relay_oldest_pending_seconds > 900
          and relay_pending_messages > relay_delayed_messages
          unless ignoring (state) relay_destination_state{state="paused"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages to {{ $labels.destination }} have waited {{ $value | humanizeDuration }}"
          description: "`relay status` on {{ $labels.instance }} gives the cause and the next step."

      - alert: RelayDestinationHeld
        expr: relay_destination_state{state="held"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is held, and will not retry by itself"
          description: "Run `relay retry on` or `relay retry now` on {{ $labels.instance }}."

      - alert: RelayDestinationLeftPaused
        expr: relay_destination_state{state="paused"} == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has been paused for four hours"
          description: "Run `relay resume` on {{ $labels.instance }} if it was forgotten."

      - alert: RelayDeadLetters
        expr: relay_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value }} dead letters"
          description: "See why with `relay dead list`, then replay or discard them."

      - alert: RelayRemoteDeadLetters
        expr: relay_remote_dead_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages to {{ $labels.destination }} are dead letters at the far end"
          description: "`relay messages --state forwarded` on {{ $labels.instance }} says why. Replay or discard them there."

      - alert: RelayReceiptsStopped
        expr: >
          relay_forwarded_messages > relay_remote_dead_messages + relay_remote_delayed_messages
          and increase(relay_delivered_total[15m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The far end of {{ $labels.destination }} holds messages, and delivers none"
          description: "`relay status` on {{ $labels.instance }} or at the receiver gives the cause."

      - alert: RelayOneCopy
        expr: relay_one_copy_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped its copies of {{ $value }} undelivered messages for room"
          description: "Only the receiver has them now. Get the far end delivering, or raise storage.max_bytes."

      - alert: RelayBudgetLow
        expr: relay_budget_left_bytes < 0.1 * relay_budget_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has under a tenth of its budget left"
          description: "Once it is spent, messages wait until it renews."

      - alert: RelayDedupeFailing
        expr: relay_dedupe_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Dedupe fails on {{ $labels.instance }}, so its sinks wait"
          description: "`relay status` shows the store's error."

      - alert: RelayDedupeWindowShortened
        expr: relay_dedupe_window_shortened == 1 or increase(relay_dedupe_evicted_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forgets ids before dedupe.ttl"
          description: "Give the store more memory, or lower dedupe.ttl."

      - alert: RelayOriginSilent
        expr: relay_origins{state="silent"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} origins have stopped sending heartbeats"
          description: "`relay status` on {{ $labels.instance }} names them."

      - alert: RelaySitesFull
        expr: relay_sites_in_trouble{trouble="full"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} sites of {{ $labels.instance }} are full, and refuse new messages"
          description: "`relay sites` lists them first."

      - alert: RelaySitesInTrouble
        expr: relay_sites_in_trouble{trouble=~"stuck|dead"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sites of {{ $labels.instance }} report trouble: {{ $labels.trouble }}"
          description: "`relay sites` lists them first, and `relay status --at SITE` says more."

      - alert: RelaySitesOld
        expr: relay_sites_in_trouble{trouble="old"} > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sites run an older release than {{ $labels.instance }}"
          description: "`relay sites` shows each site's version."

      - alert: RelaySlowFsync
        expr: histogram_quantile(0.99, rate(relay_fsync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          description: "Every producer waits for them. Check the disk."

      - alert: RelayLoopStalled
        expr: increase(relay_loop_stalls_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A task held the loop of {{ $labels.instance }}"
          description: "The log has its name and stack."
