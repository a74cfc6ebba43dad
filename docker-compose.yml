# Three nodes and a simulated city: docker compose up
# The city prints the dashboard's address. Commands run in a node: docker compose exec node-1 dense status
name: dense

x-dense: &dense
  image: dense-events:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *dense
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    key: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8750/healthz')"]
    interval: 5s
    timeout: 5s
    start_period: 10m

services:
  key:
    <<: *dense
    build: {context: ., dockerfile: deploy/Dockerfile}
    entrypoint: [sh, -c, "test -e /keys/cluster.key || dense keygen /keys/cluster.key"]
    volumes: ["keys:/keys"]

  node-1:
    <<: *node
    command: >-
      node --data /data/node --http 0.0.0.0:8750 --listen 0.0.0.0:8850
      --advertise node-1:8850 --public-url http://127.0.0.1:8750
    ports: ["127.0.0.1:8750:8750"]
    volumes: ["keys:/keys:ro", "node-1:/data"]

  node-2:
    <<: *node
    command: >-
      node --data /data/node --http 0.0.0.0:8750 --listen 0.0.0.0:8850
      --advertise node-2:8850 --public-url http://127.0.0.1:8751 --join node-1:8850 --join node-3:8850
    ports: ["127.0.0.1:8751:8750"]
    volumes: ["keys:/keys:ro", "node-2:/data"]

  node-3:
    <<: *node
    command: >-
      node --data /data/node --http 0.0.0.0:8750 --listen 0.0.0.0:8850
      --advertise node-3:8850 --public-url http://127.0.0.1:8752 --join node-1:8850 --join node-2:8850
    ports: ["127.0.0.1:8752:8750"]
    volumes: ["keys:/keys:ro", "node-3:/data"]

  city:
    <<: *dense
    command: demo --live
    environment:
      DENSE_NODE: http://node-1:8750,http://node-2:8750,http://node-3:8750
    volumes: ["keys:/keys:ro"]
    restart: unless-stopped
    depends_on:
      node-1: {condition: service_healthy}
      node-2: {condition: service_healthy}
      node-3: {condition: service_healthy}

volumes:
  keys:
  node-1:
  node-2:
  node-3:
