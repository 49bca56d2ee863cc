# A primary, a secondary and Redis on one host. Messages end in the Redis stream "inbox".
#
#   export RELAY_AUTH_TOKEN=$(openssl rand -hex 16) RELAY_ADMIN_TOKEN=$(openssl rand -hex 16)
#   export LINK_TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build --wait
#   relay send orders '{"total": 12}'
#   docker compose -f deploy/compose.yaml exec redis redis-cli XRANGE inbox - +
name: relay

x-relay: &relay
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  primary:
    <<: *relay
    command: [primary]
    environment:
      RELAY_NAME: store-12
      RELAY_LISTEN: 0.0.0.0:7070
      RELAY_AUTH_TOKEN: ${RELAY_AUTH_TOKEN:?set the token that producers will send}
      RELAY_ADMIN_LISTEN: 0.0.0.0:7071
      RELAY_ADMIN_TOKEN: ${RELAY_ADMIN_TOKEN:?set the token of the dashboards}
      RELAY_TO: http://${LINK_TOKEN:?set the token of the link}@secondary:7080
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7071:7071"]
    networks: [link]
    volumes: ["primary:/data"]

  secondary:
    <<: *relay
    command: [secondary]
    environment:
      RELAY_NAME: head-office
      RELAY_LISTEN: 0.0.0.0:7080
      RELAY_AUTH_TOKEN: ${LINK_TOKEN:?set the token of the link}
      # This link never leaves the host, so it goes without TLS. For primaries elsewhere, remove
      # this line, publish port 7080, and pair each of them, this one too, with `relay invite`.
      RELAY_TLS_TERMINATED: "true"
      RELAY_ADMIN_LISTEN: 0.0.0.0:7081
      RELAY_ADMIN_TOKEN: ${RELAY_ADMIN_TOKEN:?set the token of the dashboards}
      RELAY_DEDUPE_REDIS: redis://redis:6379/0
      RELAY_SINK: redis://redis:6379/0?stream=inbox
    ports: ["127.0.0.1:7081:7081"]
    networks: [link, store]
    volumes: ["secondary:/data"]

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    healthcheck: {test: [CMD, redis-cli, ping], interval: 10s}
    networks: [store]
    volumes: ["redis:/data"]

networks:
  link:
  store: {internal: true}

volumes:
  primary:
  secondary:
  redis:
