{{- define "towline.labels" -}}
app.kubernetes.io/name: towline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* The container's arguments, as a JSON list. */}}
{{- define "towline.args" -}}
{{- $role := .Values.role }}
{{- $command := get (dict "relay" "forward" "gateway" "gateway" "agent" "agent") $role }}
{{- if not $command }}{{ fail "role must be relay, gateway or agent" }}{{ end }}
{{- range list "to" "ports" "allow" "extraArgs" }}
  {{- if not (kindIs "slice" (get $.Values .)) }}{{ fail (printf "%s must be a list, as in --set '%s={A,B}'" . .) }}{{ end }}
{{- end }}
{{- $to := .Values.to }}
{{- $ports := .Values.ports }}
{{- if and (eq $role "relay") (not $to) }}{{ fail "a relay needs a target, as in --set 'to={172.29.77.2}'" }}{{ end }}
{{- if and (eq $role "agent") (not $to) }}
  {{- if ne (len $ports) 1 }}{{ fail "an agent without `to` offers only the API, so give it one port, or set to" }}{{ end }}
  {{- /* The kubelet fills these in. */}}
  {{- $to = list "$(KUBERNETES_SERVICE_HOST)" }}
  {{- $ports = list (printf "%v:$(KUBERNETES_SERVICE_PORT)" (first $ports)) }}
{{- end }}
{{- $args := concat (list $command) $to (list (printf "--metrics=:%v" .Values.metricsPort)) }}
{{- range $ports }}{{ $args = append $args (printf "--port=%v" .) }}{{ end }}
{{- range .Values.allow }}{{ $args = append $args (printf "--allow=%v" .) }}{{ end }}
{{- if eq $role "agent" }}{{ $args = append $args "--token-file=/token/token" }}{{ end }}
{{- concat $args .Values.extraArgs | toStrings | toJson }}
{{- end }}
