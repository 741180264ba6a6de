# Frees hardware while Dagster is down. It is safe beside the reaper sensor.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: guanaco-reaper
spec:
  schedule: "*/2 * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 900
      template:
        metadata:
          labels:
            app.kubernetes.io/name: guanaco-reaper
            guanaco/reaches-predictors: "true" # It restarts endpoints that do not answer.
        spec:
          serviceAccountName: guanaco-reaper
          restartPolicy: Never
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: reaper
              image: guanaco
              command: [guanaco, reap]
              envFrom:
                - configMapRef: {name: guanaco-settings}
                - secretRef: {name: guanaco-secrets}
                - secretRef: {name: guanaco-s3}
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {cpu: "1", memory: 1Gi}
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
