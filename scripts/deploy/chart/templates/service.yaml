{{- if eq .Values.role "gateway" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "towline.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type | quote }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Otherwise every client would have a node's address, and pass as private.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "towline.labels" . | nindent 4 }}
  ports:
    - {name: agents, port: 7443}
    {{- range .Values.ports }}
    {{- if not (regexMatch "^[0-9]+$" (toString .)) }}{{ fail (printf "a gateway's ports must be plain TCP ports, and %v is not" .) }}{{ end }}
    - {name: tcp-{{ . }}, port: {{ . }}}
    {{- end }}
{{- end }}
