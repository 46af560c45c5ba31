# A scheduler runs any code that it is sent. So no port is published, and the network is internal.
name: scalek

x-node: &node
  image: scalek:${SCALEK_TARGET:-cpu}
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: ${SCALEK_TARGET:-cpu}
  init: true
  networks: [cluster]
  volumes:
    - ${SCALEK_DATA:-./data}:/data
x-address: &address ${SCALEK_SCHEDULER:-tcp://scheduler:8786}

services:
  scheduler:
    <<: *node
    command: [dask, scheduler, --host, *address, --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  worker:
    <<: *node
    command: [dask, worker, *address, --interface, "${SCALEK_INTERFACE:-eth0}", --nthreads, "2", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [scheduler]
    deploy:
      replicas: ${SCALEK_WORKERS:-2}

  gpu-worker:
    <<: *node
    profiles: [gpu]
    command: [dask, cuda, worker, *address, --no-dashboard]
    depends_on: [scheduler]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  job:
    <<: *node
    command: [scalek, choose-k, "${SCALEK_FILE:-sample:digits}", --scheduler, *address, --backend, "${SCALEK_BACKEND:-dask}", --json]
    depends_on: [worker]

networks:
  cluster:
    internal: true
