# Three unprivileged containers with default limits, on an ordinary bridge.
name: farwin-tcp

x-node: &node
  extends: {file: common.yaml, service: node}
  image: ${IMAGE:-farwin}:tcp
  depends_on:
    coordinator: {condition: service_healthy}

services:
  coordinator:
    extends: {file: common.yaml, service: coordinator}
    image: ${IMAGE:-farwin}:tcp
    ports: ["127.0.0.1::7471"]
  node1: {<<: *node, hostname: node1, environment: {FARWIN_RANK: 0}}
  node2: {<<: *node, hostname: node2, environment: {FARWIN_RANK: 1}}
  node3: {<<: *node, hostname: node3, environment: {FARWIN_RANK: 2}}

volumes:
  token:
