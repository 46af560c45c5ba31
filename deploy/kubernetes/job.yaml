# A job for the cluster of cluster.yaml. Its result is in its log.
apiVersion: batch/v1
kind: Job
metadata:
  name: scalek-choose-k
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: job
          image: scalek:cpu
          args: [scalek, choose-k, "sample:digits", --scheduler, "tcp://scalek-scheduler:8786", --json]
