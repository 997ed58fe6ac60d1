# One ttft on each node, tracing the LLM servers of every pod there. See docs/how-to/containers.md.
apiVersion: v1
kind: Namespace
metadata:
  name: ttft
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ttft
  namespace: ttft
  labels:
    app.kubernetes.io/name: ttft
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ttft
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ttft
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # ttft finds the servers and their network namespaces through the node's /proc.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: kubernetes.io/arch
                    operator: In
                    values: [amd64, arm64]
      # On the node, so that a recording outlasts its pod.
      volumes:
        - name: captures
          hostPath:
            path: /var/lib/ttft
            type: DirectoryOrCreate
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: ttft
          # No image is published. Build deploy/Dockerfile for both architectures, push it,
          # and name it here.
          image: registry.example/ttft:0.1.0
          args:
            - attach
            - --all
            - --quiet
            - --prometheus=:9464
            - --write=/var/lib/ttft/recording.ttft
            - --keep-when=ttft_ms>2000
            - --keep-when=max_itl_ms>5000
            - --max-disk=1G
          volumeMounts:
            - name: captures
              mountPath: /var/lib/ttft
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # For --otlp. The pod's own host name is not the node's.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME)
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            tcpSocket:
              port: metrics
          # No CPU limit: a throttled ttft loses events.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
