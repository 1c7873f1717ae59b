# Runs ddp.py over Railyard on two nodes: kubectl apply -f job.yaml
# The image is packaging/Dockerfile on top of one with PyTorch.
apiVersion: v1
kind: Service
metadata:
  name: ddp
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: ddp
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ddp
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: ddp
      restartPolicy: Never
      containers:
        - name: ddp
          image: pytorch-railyard
          command: [sh, -ec]
          args:
            - |
              # If a node is unfit, all pods end here, and the first one's log names it.
              RANK=$JOB_COMPLETION_INDEX WORLD_SIZE=2 MASTER_ADDR=ddp-0.ddp \
                railyard doctor --job --name "$NODE_NAME" --timeout 10m
              exec torchrun --nnodes 2 --node-rank "$JOB_COMPLETION_INDEX" --nproc-per-node gpu \
                --master-addr ddp-0.ddp --master-port 29500 \
                /opt/railyard/share/doc/railyard/examples/ddp.py
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: NCCL_NET, value: Railyard }
            - { name: NCCL_DEBUG, value: WARN }
          resources:
            limits:
              nvidia.com/gpu: 8 # Ask for the fabric's NICs here too.
          securityContext:
            capabilities:
              add: [IPC_LOCK] # RDMA pins memory.
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - { name: shm, emptyDir: { medium: Memory } }
