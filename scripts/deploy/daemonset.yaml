# Relays on every node's own address. Set `to` and `image`; a nodeSelector keeps it off nodes that use these ports.
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline
data:
  towline.toml: |
    metrics = ":9464"

    [[route]]
    to = "172.29.77.2"
    preset = "kubeadm"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: towline
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: towline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towline}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      containers:
        - name: towline
          image: localhost/towline:latest
          imagePullPolicy: IfNotPresent
          args: [run, /etc/towline/towline.toml]
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/towline, readOnly: true}
      volumes:
        - name: config
          configMap: {name: towline}
