# Serves the counters of every pod on each node: kubectl apply -f daemonset.yaml
# The image is packaging/Dockerfile, of the same release as the jobs'. Scrape it with honor_labels.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: railyard-stats
spec:
  selector:
    matchLabels: { app: railyard-stats }
  template:
    metadata:
      labels: { app: railyard-stats }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7247"
    spec:
      hostPID: true # It finds the jobs in /proc.
      automountServiceAccountToken: false
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: stats
          image: pytorch-railyard
          command: [railyard, stats, --listen, "$(POD_IP)"]
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: NVIDIA_VISIBLE_DEVICES, value: void }
          ports:
            - { name: metrics, containerPort: 7247 }
          readinessProbe:
            httpGet: { path: /, port: metrics }
          resources:
            requests: { cpu: 20m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH] # to open other users' counters
