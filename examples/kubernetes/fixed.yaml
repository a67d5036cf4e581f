# A job of four ranks. If one is lost, all start again. docs/how-to/kubernetes.md explains it, and makes the Secret.

# This gives each pod a name, such as digits-0.digits, at which the others find it.
apiVersion: v1
kind: Service
metadata: {name: digits}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: digits}
---
apiVersion: batch/v1
kind: Job
metadata: {name: digits}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 12 # each loss restarts every rank, and each restart counts
  podReplacementPolicy: Failed # no two pods have one rank
  template:
    spec:
      subdomain: digits
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: rank
          image: example.com/kolo-examples
          command: [digits, -epochs=60]
          env:
            - {name: WORLD_SIZE, value: "4"}
            - {name: KOLO_SECRET, valueFrom: {secretKeyRef: {name: kolo, key: secret}}}
          resources:
            requests: {cpu: "1", memory: 128Mi}
