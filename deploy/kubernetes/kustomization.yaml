# Set `images` to your registry and STREAMSEL_BOOTSTRAP to your brokers, then: kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, ranker.yaml]
images:
  - { name: streamsel-worker, newTag: 0.3.0 }
  - { name: streamsel-ranker, newTag: 0.3.0 }
configMapGenerator:
  - name: streamsel
    literals:
      - STREAMSEL_BOOTSTRAP=kafka:9092
      - STREAMSEL_LOG_FORMAT=json
      - STREAMSEL_METRICS_HOST=0.0.0.0
