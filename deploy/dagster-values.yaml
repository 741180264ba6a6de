# Values for Dagster's own Helm chart, at the version of dagster in constraints.txt. See docs/kubernetes.md.
global:
  serviceAccountName: guanaco
  postgresqlSecretName: guanaco-postgresql

# rbac.yaml has the account, with fewer rights than the chart would give it.
rbacEnabled: false
serviceAccount:
  create: false

# The database of GUANACO_DATABASE_URL: commands and the reaper look for Dagster's runs there.
generatePostgresqlPasswordSecret: false
postgresql:
  enabled: false
  postgresqlHost: postgres.example.com
  postgresqlUsername: guanaco
  postgresqlDatabase: guanaco
  postgresqlScheme: postgresql+psycopg2
  service:
    port: 5432

dagster-user-deployments:
  enabled: true
  enableSubchart: true
  rbacEnabled: false # The subchart has a switch of its own.
  serviceAccount:
    create: false
  deployments:
    - name: guanaco # `guanaco reap` knows its runs by this name.
      image: &image
        repository: registry.example.com/guanaco
        tag: "0.2.0"
        pullPolicy: IfNotPresent
      # With assets of your own, name your module here and in GUANACO_DEFINITIONS.
      dagsterApiGrpcArgs: [--module-name, guanaco_assets.definitions]
      port: 3030
      includeConfigInLaunchedRuns:
        enabled: true
      envConfigMaps:
        - name: guanaco-settings
      envSecrets:
        - name: guanaco-secrets
        - name: guanaco-s3
      labels: &labels
        guanaco/reaches-predictors: "true"
      podSecurityContext: &pod-security
        runAsNonRoot: true
        # The chart's init containers are of postgres and busybox, whose images would run as root.
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      securityContext: &container-security
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      # Each run's Pod gets the same. A ResourceQuota refuses a Pod with a container that lacks these.
      resources:
        requests: {cpu: 250m, memory: 1Gi}
        limits: {cpu: "2", memory: 4Gi}

dagsterWebserver:
  image: *image
  service:
    port: 3000 # The image's user is not root.
  readinessProbe:
    httpGet: {path: /server_info, port: 3000}
  podSecurityContext: *pod-security
  securityContext: *container-security
  resources: &server-resources
    requests: {cpu: 100m, memory: 512Mi}
    limits: {cpu: "2", memory: 2Gi}
  initContainerResources: &init-resources
    requests: {cpu: 50m, memory: 64Mi}
    limits: {cpu: 500m, memory: 128Mi}

dagsterDaemon:
  image: *image
  podSecurityContext: *pod-security
  securityContext: *container-security
  resources: *server-resources
  initContainerResources: *init-resources
  runCoordinator:
    config:
      queuedRunCoordinator:
        dequeueIntervalSeconds: 1
  runMonitoring:
    enabled: true
    startTimeoutSeconds: 600
    maxResumeRunAttempts: 0 # The sensors take up lost work.

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      runK8sConfig:
        jobSpecConfig:
          ttlSecondsAfterFinished: 300
        podTemplateSpecMetadata:
          labels: *labels
          annotations: # Autoscalers would otherwise end a run to pack their nodes.
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        podSpecConfig:
          enableServiceLinks: false
          securityContext: *pod-security
          terminationGracePeriodSeconds: 90 # A run that is ended first removes its endpoints.
        containerConfig:
          securityContext: *container-security

concurrency:
  enabled: true
  pools:
    granularity: run # The reaper sizes the `measurement` pool by GUANACO_MAX_TEMPORARY.
  runs:
    # No overall limit, so that nothing that waits can keep a teardown or a deployment in the queue.
    maxConcurrentRuns: -1
    # The places that backfills may take. Keep it under GUANACO_MAX_TEMPORARY, or a backfill that waits for scarce
    # hardware holds up new models.
    tagConcurrencyLimits:
      - key: dagster/backfill
        limit: 1

retention:
  enabled: true
  sensor:
    purgeAfterDays: {skipped: 1, success: 30, failure: 30}

telemetry:
  enabled: false
