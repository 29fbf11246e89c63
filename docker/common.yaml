# What the clusters share. Each of the other files here is a cluster.
services:
  member:
    init: true
    volumes: ["token:/token:ro"]
    environment:
      FARWIN_COORDINATOR: coordinator:7471
      FARWIN_TOKEN_FILE: /token/token
      FARWIN_LOG:

  coordinator:
    extends: member
    command: [coordinator, "0.0.0.0:7471"]
    volumes: ["token:/token"]
    healthcheck:
      test: [CMD, farwin, ls]
      interval: 2s
      start_period: 60s

  node:
    extends: member
    command: [node]
    environment:
      FARWIN_SIZE: 3
      FARWIN_TRANSPORT:
      STAY_UP:
    # Healthy once it has passed the examples and is a rank of the job that stays up.
    healthcheck:
      test: farwin ls --job endless --ranks | grep -q "^$$FARWIN_RANK  *alive"
      interval: 5s
      start_period: 10m
