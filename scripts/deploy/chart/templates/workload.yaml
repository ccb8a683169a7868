{{- $relay := eq .Values.role "relay" }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $relay }}
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "towline.labels" . | nindent 4 }}
spec:
  {{- if not $relay }}
  # Two processes must never have the same key.
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "towline.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "towline.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $relay }}
      hostNetwork: true
      dnsPolicy: Default
      {{- else }}
      # With the default policy, each start would open the keys to the group.
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default .Release.Name | quote }}}
        {{- if eq .Values.role "agent" }}
        - name: token
          secret:
            secretName: {{ required "an agent needs tokenSecret, the name of a Secret with its token" .Values.tokenSecret | quote }}
            defaultMode: 0440
        {{- end }}
      {{- end }}
      containers:
        - name: towline
          image: {{ .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          args: {{ include "towline.args" . }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          {{- if $relay }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
          {{- else }}
          # The metrics port would refuse a kubelet with a public address. A gateway has no readiness probe, since its
          # Service must let the first agent in.
          livenessProbe:
            exec: {command: [/towline, log-level]}
            timeoutSeconds: 5
          env:
            - {name: XDG_STATE_HOME, value: /state}
          volumeMounts:
            - {name: state, mountPath: /state}
            {{- if eq .Values.role "agent" }}
            - {name: token, mountPath: /token, readOnly: true}
            {{- end }}
          {{- end }}
