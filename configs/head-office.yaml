# Head office, for shops that run shop.yaml: sales come up, and prices go down.
# Run it on two machines for a standby.
#
# It listens off loopback with no certificate, so it makes its own, and admits only those
# whom `relay invite 'store-*'` has let enrol, and head office's own programs.
role: secondary
listen: 0.0.0.0:7080

auth:
  token: ${HQ_TOKEN} # for the programs that send prices and commands
  share_invites: true # a shop that either machine admits may use both; give both the same key.pem

dedupe:
  redis: ${REDIS_URL} # such as redis://:password@redis:6379/0, with no query
  group: head-office # both machines feed the same applications

storage:
  retain: 7d

destinations:
  - name: sales
    topics: ["sales.*", "refunds.*"]
    sink: ${REDIS_URL}?stream=sales

  # A message is for every shop, unless its Relay-To names one. It waits for a shop that is away.
  - name: shops
    sites: ["store-*"]
    topics: ["prices.*", "commands.*"]
    keep: state # a new or wiped shop gets the newest broadcast of each topic and key

  # It takes every topic, so nothing that a shop sends is left without a destination.
  - name: archive
    sink: file:///var/lib/relay/archive.ndjson
