# hopguard as a replicated gateway behind an ingress that ends TLS. The network
# policies close the way around it for every pod labelled `hopguard: agent`.
#
# Needs an image built from the Dockerfile, a network plugin that enforces
# NetworkPolicy, and a secret named hopguard with DATABASE_URL, HOPGUARD_SECRET
# and TRAVEL_KEY.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hopguard
data:
  hopguard.yaml: |
    listen: :8700
    admin: :8701
    public_url: https://agents.example.com
    tls: {terminated: true}
    database: ${DATABASE_URL}
    secret: ${HOPGUARD_SECRET}
    issuers:
      - url: https://id.example.com
    agents:
      travel:
        url: http://travel:9999
        allow_http: true
        side_effects: false
        identity: {api_key: "${TRAVEL_KEY}"}
        may_call: [expense]
      expense:
        url: http://expense:9999
        allow_http: true
        side_effects: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hopguard
spec:
  replicas: 3
  selector:
    matchLabels: {app: hopguard}
  template:
    metadata:
      labels: {app: hopguard}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 50 # the pause below, limits.drain, and some to spare
      containers:
        - name: hopguard
          image: registry.example.com/hopguard:1
          args: [serve, --json]
          envFrom:
            - secretRef: {name: hopguard}
          env:
            - {name: GOMEMLIMIT, value: 1800MiB}
          ports:
            - {name: a2a, containerPort: 8700}
            - {name: admin, containerPort: 8701}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the ingress has stopped sending calls
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/hopguard, readOnly: true}
      volumes:
        - name: config
          configMap: {name: hopguard}
---
apiVersion: v1
kind: Service
metadata:
  name: hopguard
spec:
  selector: {app: hopguard}
  ports:
    - {name: a2a, port: 80, targetPort: a2a}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hopguard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hopguard}
---
# Agents take calls from hopguard alone, and so not from each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-only-through-hopguard
spec:
  podSelector:
    matchLabels: {hopguard: agent}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: hopguard}
---
# hopguard takes calls from the ingress, and admin requests from monitoring.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hopguard
spec:
  podSelector:
    matchLabels: {app: hopguard}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ingress}
      ports: [{port: a2a}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: admin}]
