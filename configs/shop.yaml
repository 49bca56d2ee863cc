# A shop whose tills keep selling while the link to head office is down, and that takes
# prices and commands from there with no open port.
#
# HQ_INVITE is what `relay invite 'store-*'` printed on a secondary that runs head-office.yaml.
# STANDBY_INVITE is the same URL with the other secondary's host. Only STORE differs between shops.
role: primary
name: ${STORE}
heartbeat: 1m # lets head office tell a quiet shop from a dead one

admin:
  remote: write # head office may look here and mend things, with --at

storage:
  max_bytes: 2GiB
  retain: 3d # so that Friday's sale can be looked up on Monday

destinations:
  - name: head-office
    to:
      - ${HQ_INVITE}
      - ${STANDBY_INVITE}
    topics: ["sales.*", "refunds.*"]
    receive: ["prices.*", "commands.*"] # from both, over connections that the shop opens

  - name: till
    sink: http://127.0.0.1:8000/hook
    topics: ["prices.*", "commands.*"]
