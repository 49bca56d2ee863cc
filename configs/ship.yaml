# A ship with sensors on MQTT, a camera, and a metered satellite link of 64 kbit/s. Each
# destination has its own queue, so an alarm passes whatever is queued in the others.
#
# SHORE_INVITE is what `relay invite mv-aurora` printed on shore. WIFI_INVITE is the
# same with the shore's address on the harbour's Wi-Fi. WIFI_ADDRESS is that host:port.
role: primary
name: mv-aurora

storage:
  max_bytes: 50GiB

retry:
  max: 5m
health:
  interval: 30s # probes cost airtime too
  timeout: 20s

sources:
  # Set max_queued_messages 0 and persistence true in mosquitto.conf.
  - name: sensors
    mqtt: mqtt://127.0.0.1:1883
    subscribe: ["alarm/#", "tele/#", "position"]

  - name: camera
    dir: /var/spool/photos
    topic: photos
    done: delete
    part_bytes: 16KiB

destinations:
  - name: alarms
    topics: ["alarm/*"]
    to: &shore ["${WIFI_INVITE}", "${SHORE_INVITE}"]
    prefer_first: true # leave the satellite as soon as the harbour's Wi-Fi works
    retry: {max: 2s}
    health: {interval: 2s}

  # After an outage, only the newest position goes.
  - name: position
    topics: [position]
    to: *shore
    prefer_first: true
    timeout: 1m
    keep: latest
    rate: 6/h

  # Once the budget is spent, readings wait for the harbour. The newest 40 GiB are kept.
  - name: readings
    topics: ["tele/*"]
    to: *shore
    prefer_first: true
    unmetered: ["${WIFI_ADDRESS}"]
    timeout: 1m
    bandwidth: 2KiB
    budget: 100MiB/month
    max_pending_bytes: 40GiB
    when_full: drop_oldest

  - name: photos
    topics: [photos]
    to: *shore
    prefer_first: true
    unmetered: ["${WIFI_ADDRESS}"]
    timeout: 1m
    bandwidth: 5KiB
    budget: 200MiB/month
    send_when:
      not: {file: /run/radio-silence}
