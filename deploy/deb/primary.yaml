# The config of relay-primary.service. As it is, it pairs with a secondary on this machine.
# After a change: relay config check /etc/relay/primary.yaml && relay reload
role: primary
# name: store-12 # the name in the invite
listen: 127.0.0.1:7070
admin:
  listen: 127.0.0.1:7071
data_dir: /var/lib/relay/primary

destinations:
  - name: default
    to: http://127.0.0.1:7080 # or the URL that `relay invite` printed at the secondary
