# The nodes share the host's adapter or soft-RoCE device, and so its network.
name: farwin-host-rdma

x-node: &node
  extends: {file: common.yaml, service: node}
  image: ${IMAGE:-farwin}:host-rdma
  network_mode: host
  devices: [/dev/infiniband]
  ulimits: {memlock: -1}
  depends_on:
    coordinator: {condition: service_healthy}

x-settings: &settings
  FARWIN_COORDINATOR: 127.0.0.1:7471
  # With one network they would otherwise use shared memory.
  FARWIN_TRANSPORT: rdma
  FARWIN_RDMA_DEVICE:
  FARWIN_RDMA_PORT:
  FARWIN_RDMA_GID_INDEX:
  FARWIN_RDMA_PORTS:
  FARWIN_RDMA_PKEY:
  FARWIN_RDMA_SERVICE_LEVEL:
  FARWIN_RDMA_TRAFFIC_CLASS:
  FARWIN_RDMA_MTU:
  FARWIN_RDMA_RELAXED_ORDERING:

services:
  coordinator:
    extends: {file: common.yaml, service: coordinator}
    image: ${IMAGE:-farwin}:host-rdma
    network_mode: host
    command: [coordinator, "127.0.0.1:7471"]
    environment: *settings
  node1: {<<: *node, environment: {<<: *settings, FARWIN_RANK: 0, FARWIN_HOST_ID: node1}}
  node2: {<<: *node, environment: {<<: *settings, FARWIN_RANK: 1, FARWIN_HOST_ID: node2}}
  node3: {<<: *node, environment: {<<: *settings, FARWIN_RANK: 2, FARWIN_HOST_ID: node3}}

volumes:
  token:
