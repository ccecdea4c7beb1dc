apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamsel-ranker
spec:
  replicas: 1
  selector:
    matchLabels: { app: streamsel-ranker }
  template:
    metadata:
      labels: { app: streamsel-ranker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9465" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Service links would add STREAMSEL_* environment variables.
      terminationGracePeriodSeconds: 75
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: ranker
          image: streamsel-ranker
          args: [ranker]
          envFrom:
            - configMapRef: { name: streamsel }
            - secretRef: { name: streamsel, optional: true } # For STREAMSEL_SASL_PASSWORD.
          ports: [{ name: metrics, containerPort: 9465 }]
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            failureThreshold: 12
          resources:
            requests: { cpu: "1", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /home/streamsel/.cache, subPath: cache }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
      volumes: [{ name: scratch, emptyDir: {} }]
