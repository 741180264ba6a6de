# Everything but Dagster, which its own Helm chart installs with dagster-values.yaml. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: guanaco
resources:
  - settings.yaml
  - rbac.yaml
  - api.yaml
  - reaper.yaml
  - network-policy.yaml
images:
  - name: guanaco
    newName: registry.example.com/guanaco
    newTag: "0.2.0"
# Workers run the same image.
replacements:
  - source: {kind: Deployment, name: guanaco-api, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: ConfigMap, name: guanaco-settings}
        fieldPaths: [data.GUANACO_IMAGE]
  - source: {kind: Deployment, name: guanaco-api, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ConfigMap, name: guanaco-settings}
        fieldPaths: [data.GUANACO_NAMESPACE]
