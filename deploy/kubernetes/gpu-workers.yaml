# One worker for each GPU, added to the cluster of cluster.yaml.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: scalek-gpu
spec:
  cluster: scalek
  worker:
    replicas: 1
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: worker
          image: scalek:cuda
          args: [dask, cuda, worker, --name, $(DASK_WORKER_NAME), --no-dashboard]
          resources:
            limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: "1" }
