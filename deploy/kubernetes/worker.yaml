apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamsel-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: streamsel-worker }
  template:
    metadata:
      labels: { app: streamsel-worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Service links would add STREAMSEL_* environment variables.
      terminationGracePeriodSeconds: 75
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: worker
          image: streamsel-worker
          args: [worker]
          envFrom:
            - configMapRef: { name: streamsel }
            - secretRef: { name: streamsel, optional: true } # For STREAMSEL_SASL_PASSWORD.
          ports: [{ name: metrics, containerPort: 9464 }]
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            failureThreshold: 12
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /home/streamsel/.cache, subPath: cache }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
      volumes: [{ name: scratch, emptyDir: {} }]
