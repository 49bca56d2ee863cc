# The config of relay-secondary.service. As it is, it takes messages from this machine alone.
# After a change: relay config check /etc/relay/secondary.yaml && relay reload --admin 127.0.0.1:7081
role: secondary
listen: 127.0.0.1:7080 # with 0.0.0.0:7080 and a restart, it serves TLS to those that `relay invite` admits
admin:
  listen: 127.0.0.1:7081
data_dir: /var/lib/relay/secondary

# dedupe:
#   redis: redis://127.0.0.1:6379/0 # without it, the embedded store is used

destinations:
  - name: default
    sink: file:///var/lib/relay/inbox.ndjson # or https://app/hook, or redis://host?stream=inbox
