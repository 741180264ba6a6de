# Read by the API, the reaper, Dagster's code location and its runs. docs/settings.md lists every setting.
# After a change, restart the API and the code location: see docs/kubernetes.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: guanaco-settings
data:
  GUANACO_SERVING: kubernetes # Or kserve.
  GUANACO_IMAGE: set by kustomization.yaml
  GUANACO_NAMESPACE: set by kustomization.yaml
  GUANACO_WEIGHTS_URI: s3://my-bucket/guanaco/
  GUANACO_WORKER_SECRET: guanaco-s3
  GUANACO_WORKER_SERVICE_ACCOUNT: guanaco-worker
  # GUANACO_DEFINITIONS: my_project.definitions
  # Quantize Jobs and measurements at one time.
  GUANACO_MAX_TEMPORARY: "4"
  GUANACO_HARDWARE: cpu
  # GUANACO_JUDGE_HARDWARE: cpu
  GUANACO_HARDWARE_PROFILES: |
    {
      "cpu": {"cpus": 2}
    }
