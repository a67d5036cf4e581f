# A job that goes on while pods come and go. docs/how-to/kubernetes.md explains it, and makes the Secret.

apiVersion: v1
kind: Service
metadata: {name: coordinator}
spec:
  clusterIP: None
  selector: {batch.kubernetes.io/job-name: coordinator}
---
# It is a Job so that it stays away once training is done. A new one would let late workers start from nothing.
apiVersion: batch/v1
kind: Job
metadata: {name: coordinator}
spec:
  backoffLimit: 10
  podReplacementPolicy: Failed
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: coordinator
          image: example.com/kolo-examples
          command: [kolo, coordinator, --listen, ":29400", --min-np, "2", --max-np, "8"]
          env:
            - {name: KOLO_SECRET, valueFrom: {secretKeyRef: {name: kolo, key: secret}}}
          readinessProbe: {tcpSocket: {port: 29400}, periodSeconds: 1}
          livenessProbe: {tcpSocket: {port: 29400}, periodSeconds: 10}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
# Without completions, a Job replaces pods until one succeeds, and is complete when the rest have ended too.
apiVersion: batch/v1
kind: Job
metadata: {name: workers}
spec:
  parallelism: 2 # change it at any time
  backoffLimit: 20 # keep it well above parallelism, as a pod that starts after the end fails
  podFailurePolicy:
    rules: # a pod that was deleted, preempted or evicted does not count against that limit
      - {action: Ignore, onExitCodes: {operator: In, values: [143]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30 # longer than the time between two commits
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: worker
          image: example.com/kolo-examples
          # A worker that leaves on SIGTERM exits with 0, which would count as the Job's success. The shell makes that 143.
          command: [sh, -c, 'trap "kill \$!; wait; exit 143" TERM; "$@" & wait $!', sh]
          args: [elastic, -epochs=8, -pause=50ms]
          env:
            - {name: KOLO_COORDINATOR, value: "coordinator:29400"}
            - {name: KOLO_SECRET, valueFrom: {secretKeyRef: {name: kolo, key: secret}}}
            - {name: KOLO_START_TIMEOUT, value: 1m}
          resources:
            requests: {cpu: "1", memory: 128Mi}
