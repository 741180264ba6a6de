apiVersion: apps/v1
kind: Deployment
metadata:
  name: guanaco-api
spec:
  replicas: 1
  # An old Pod goes only once a new one has been ready for a while.
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: guanaco-api}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: guanaco-api
        guanaco/reaches-predictors: "true"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      serviceAccountName: guanaco-api
      terminationGracePeriodSeconds: 330 # More than the preStop pause and the drain together.
      enableServiceLinks: false # They would be variables named GUANACO_API_*.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: guanaco
          command: [guanaco, serve, --host, 0.0.0.0, --port, "8000", --drain-seconds, "300"]
          lifecycle:
            # Nodes and ingresses learn a moment late that a Pod is going, and send it new connections until then.
            preStop:
              exec: {command: [sleep, "10"]}
          envFrom:
            - configMapRef: {name: guanaco-settings}
            - secretRef: {name: guanaco-secrets}
          ports:
            - {name: http, containerPort: 8000}
          # Not /health, which fails with the database: a restart would not mend that, and with a full disk the
          # pages are still served, so the Pod must stay behind its Service.
          startupProbe:
            # The port opens before the registry is migrated, and only an answer shows that the server serves.
            httpGet: {path: /static/icon.svg, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            tcpSocket: {port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 30
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/guanaco}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: guanaco-api
spec:
  selector: {app.kubernetes.io/name: guanaco-api}
  ports:
    - {name: http, port: 80, targetPort: http}
