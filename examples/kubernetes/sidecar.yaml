# hopguard as a sidecar. The agent listens on 127.0.0.1 only, so the way in is
# through hopguard, and it calls others at its own listener with no credential.
#
# Needs an image built from the Dockerfile, and a TLS secret named travel-tls.
apiVersion: v1
kind: ConfigMap
metadata:
  name: travel-hopguard
data:
  hopguard.yaml: |
    listen: :8700
    admin: :8701
    public_url: https://travel.example.com
    tls: {cert: /etc/tls/tls.crt, key: /etc/tls/tls.key}
    data: /var/lib/hopguard/data
    issuers:
      - url: https://id.example.com
    agents:
      travel:
        url: http://127.0.0.1:9999
        side_effects: false
        identity: {listener: 127.0.0.1:8710}
        may_call: [hotels]
      hotels:
        url: https://hotels.example.net
        side_effects: false
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: travel
spec:
  serviceName: travel
  replicas: 1 # SQLite serves one process; for more, see gateway.yaml
  selector:
    matchLabels: {app: travel}
  template:
    metadata:
      labels: {app: travel}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: agent
          image: registry.example.com/travel-agent:1
          env:
            - {name: HOST, value: 127.0.0.1}
            - {name: HOTELS_URL, value: "http://127.0.0.1:8710/agents/hotels/"}
        - name: hopguard
          image: registry.example.com/hopguard:1
          args: [serve, --json]
          ports:
            - {name: a2a, containerPort: 8700}
            - {name: admin, containerPort: 8701}
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/hopguard, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: data, mountPath: /var/lib/hopguard}
      volumes:
        - name: config
          configMap: {name: travel-hopguard}
        - name: tls
          secret: {secretName: travel-tls}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: travel
spec:
  selector: {app: travel}
  ports:
    - {name: a2a, port: 443, targetPort: a2a}
