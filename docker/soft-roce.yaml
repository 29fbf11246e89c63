# Each node boots a kernel of its own with soft-RoCE, under QEMU and without privileges. The guests'
# Ethernet frames cross between the containers by way of the switch.
name: farwin-soft-roce

x-node: &node
  extends: {file: common.yaml, service: node}
  image: ${IMAGE:-farwin}:soft-roce
  command: [sh, -c, 'exec /opt/rig/rxe --join $$((FARWIN_RANK + 1)) switch:700$$FARWIN_RANK node']
  depends_on:
    coordinator: {condition: service_healthy}
    switch: {condition: service_healthy}

x-guest: &guest
  RXE_CPUS: 1
  RXE_MEM: 512M
  RXE_TIMEOUT: 31536000 # a year, for a cluster that stays up

services:
  coordinator:
    extends: {file: common.yaml, service: coordinator}
    image: ${IMAGE:-farwin}:soft-roce
    ports: ["127.0.0.1::7471"]
  switch:
    image: ${IMAGE:-farwin}:soft-roce
    init: true
    command: [/opt/rig/rxe, --switch, "7000", "7001", "7002"]
    healthcheck:
      test: ss --no-header --all --tcp sport = 7002 | grep -q .
      interval: 2s
      start_period: 60s
  node1: {<<: *node, environment: {<<: *guest, FARWIN_RANK: 0}}
  node2: {<<: *node, environment: {<<: *guest, FARWIN_RANK: 1}}
  node3: {<<: *node, environment: {<<: *guest, FARWIN_RANK: 2}}

volumes:
  token:
