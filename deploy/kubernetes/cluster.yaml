# A scheduler and CPU workers. The service is a ClusterIP: a scheduler runs any code that it is
# sent, so it must never be a NodePort or a LoadBalancer.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: scalek
spec:
  scheduler:
    spec:
      securityContext: &unprivileged
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: scheduler
          image: scalek:cpu
          args: [dask, scheduler, --no-dashboard]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: scalek
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        # The operator asks here which workers to retire.
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 2
    spec:
      securityContext: *unprivileged
      containers:
        - name: worker
          image: scalek:cpu
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 7GiB, --no-dashboard]
          resources:
            limits: { cpu: "4", memory: 8Gi }
