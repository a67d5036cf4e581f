apiVersion: v1
kind: Service
metadata: {name: service}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: test}}
---
apiVersion: v1
kind: Pod
metadata: {name: pod, labels: {app: test}}
spec:
  hostname: host
  subdomain: service
  automountServiceAccountToken: false
  securityContext: {runAsUser: 1000}
  containers:
    - name: shell
      image: empty
      command:
        - sh
        - -c
        - |
          trap 'echo terminated; exit 3' TERM
          echo "process $$$$ of user `id -u` on `hostname` has $TEXT," '$$(WORD) and $(UNSET)'
          until getent hosts host.service; do sleep 0.1; done
          sleep infinity & wait
      env:
        - {name: WORD, valueFrom: {secretKeyRef: {name: words, key: first}}}
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: TEXT, value: $(WORD) from $(NAME)}
      readinessProbe: {tcpSocket: {port: 80}}
      livenessProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 4}
